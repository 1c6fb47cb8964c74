"""Finds what a container or a batch scheduler lets a local Ray use."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import joblib

MAX_TEMP_BYTES = 36  # A socket's path may have 107, and Ray adds up to 71 of its own.
_SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


@contextmanager
def environment(**values: str) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def some_home() -> Iterator[None]:
    """A container's user may have no home, without which Ray Tune cannot even be imported."""
    with ExitStack() as stack:
        try:
            Path.home()
        except RuntimeError:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="gcm-ray-"))
            stack.enter_context(environment(HOME=scratch))
        yield


def usable_cores() -> int:
    """Counts the cores within the affinity mask, the cgroup's quota and a Slurm job's share."""
    cores: int = joblib.cpu_count()
    allocated = os.environ.get("SLURM_CPUS_ON_NODE", "")
    return min(cores, int(allocated)) if allocated.isdecimal() else cores


def ray_temp_settings() -> dict[str, str]:
    """A short folder for Ray's sockets and logs, if the one that it would take is too long."""
    default = os.environ.get("TMPDIR", "") if sys.platform == "linux" else ""
    if len(os.fsencode(os.environ.get("RAY_TMPDIR", default))) <= MAX_TEMP_BYTES:
        return {}
    writable = (folder for folder in _SHORT_FOLDERS if os.access(folder, os.W_OK))
    return {"RAY_TMPDIR": folder} if (folder := next(writable, None)) else {}
