"""Picks the device, and sets it up for speed."""

import ctypes
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from gcm_ray.errors import UserError

_OLDER_BUILD = "install a build of torch for an older CUDA."
_OLD_DRIVER = f"CUDA 13 needs NVIDIA's driver 580. Update the driver, or {_OLDER_BUILD}"
_OLD_GPU = f"Hide it with CUDA_VISIBLE_DEVICES, or {_OLDER_BUILD}"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def gpu_problem() -> str:
    """Says why this torch cannot use the GPUs that it counts, which it does from the driver."""
    if not (count := torch.cuda.device_count()):
        return ""
    build = f"torch {torch.__version__}"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        cause = re.split(r"\.\s", str(error))[0]
        return f"{build} cannot start CUDA {torch.version.cuda} ({cause}). {_OLD_DRIVER}"
    built = re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(map(int, built), default=0)
    for gpu in range(count):
        major, minor = torch.cuda.get_device_capability(gpu)
        if 10 * major + minor < oldest:
            name = torch.cuda.get_device_name(gpu)
            return f"the {name} is sm_{major}{minor}, and {build} needs sm_{oldest}. {_OLD_GPU}"
    return ""


@cache
def usable_gpus() -> int:
    if problem := gpu_problem():
        print(f"This machine's GPUs are not used: {problem}", file=sys.stderr)
    return 0 if problem else torch.cuda.device_count()


def check_reserved_gpu() -> None:
    """A worker that has reserved a GPU must not train on one CPU instead."""
    if problem := gpu_problem():
        raise UserError(f"The node {socket.gethostname()} cannot use its GPU: {problem}")


def default_device(may_use_gpu: bool = True) -> torch.device:
    if may_use_gpu and usable_gpus():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def keep_freed_memory() -> None:
    """glibc would return each step's tensors to the system, and fault their pages in again."""
    if sys.platform == "linux":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # The most that it allows.
        mallopt(_M_TRIM_THRESHOLD, 256 * 2**20)


@contextmanager
def fast_matmul(enabled: bool = True) -> Iterator[None]:
    """TF32 products and convolutions, which are for stochastic gradients only.

    The CPU is unaffected. cuDNN has TF32 on by default, so inference turns it off through this.
    """
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv]  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "tf32" if enabled else "ieee"
    try:
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
