"""Allows one driver per run. A bucket has no locks, so the driver keeps rewriting a file."""

import contextlib
import hashlib
import json
import socket
import tempfile
import threading
import time
import uuid
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from gcm_ray.errors import UserError
from gcm_ray.store.folder import Folder

FILE = "lease.json"
BEAT_SECONDS = 5.0
EXPIRY_SECONDS = 40.0
# A read from a bucket asks for the size and then the bytes, and a beat may land between the two.
FILE_BYTES = 1024


def _read(folder: Folder) -> dict[str, Any] | None:
    """Returns the lease, None if there is none, or {} if it is damaged, as no live one is."""
    try:
        lease = json.loads(folder.read(FILE))
    except FileNotFoundError:
        return None
    except ValueError:
        return {}
    return lease if isinstance(lease, dict) else {}


def live_host(folder: Folder) -> str | None:
    """The machine whose driver was alive a moment ago, going by this machine's clock."""
    lease = _read(folder)
    return lease["host"] if lease and time.time() - lease["time"] < EXPIRY_SECONDS else None


def _machine(locks: Path) -> str:
    """Names the set of processes that share `locks`. Host names are not unique enough."""
    with FileLock(locks / "machine.lock"):
        if not (locks / "machine").exists():
            Folder.at(locks).write("machine", uuid.uuid4().hex.encode())
    return f"{(locks / 'machine').read_text()}@{socket.gethostname()}"


class Lease:
    """Claims a run while it is entered. On one machine, a file lock shows a dead holder at once."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._id = folder, uuid.uuid4().hex
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Self:
        self._scratch = contextlib.ExitStack()
        try:
            locks = user_cache_path("gcm-ray").expanduser() / "locks"
            locks.mkdir(parents=True, exist_ok=True)
            self._machine = _machine(locks)
        except (OSError, RuntimeError):  # With no home, every other driver counts as remote.
            locks = Path(self._scratch.enter_context(tempfile.TemporaryDirectory()))
            self._machine = _machine(locks)
        name = hashlib.sha256(f"{socket.gethostname()}:{self._folder.path}".encode()).hexdigest()
        self._lock = FileLock(locks / name)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise self._taken("this machine") from None
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._lock.release)
            try:
                self._outwait_other_machines()
                self._beat()
            except OSError as error:
                reason = error.strerror or error
                raise UserError(f"Cannot write to {self._folder}: {reason}. Check --out.") from None
            on_failure.pop_all()
        self._heart.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._released.set()
        self._heart.join()
        with contextlib.suppress(OSError, UserError):  # Then it expires, or is no longer ours.
            self.check()
            self._folder.delete_file(FILE)
        self._lock.release()
        self._scratch.close()

    def check(self) -> None:
        """Call before each write: a driver that was suspended may have been replaced."""
        lease = _read(self._folder)
        if lease is None or lease.get("id", self._id) != self._id:
            raise UserError(
                f"Another sweep took over {self._folder} while this one was out of touch, so this "
                "one has stopped. Nothing is lost."
            )

    def _taken(self, host: str) -> UserError:
        return UserError(
            f"Another sweep on {host} is writing to {self._folder}. Wait for it, or use "
            "another --out."
        )

    def _outwait_other_machines(self) -> None:
        """Watching for a change needs no agreement between clocks."""
        first = _read(self._folder)
        if not first or first["machine"] == self._machine:
            return
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 5)
            latest = _read(self._folder)
            if not latest:
                return
            if latest != first:
                raise self._taken(latest["host"])

    def _beat(self) -> None:
        lease = {"id": self._id, "machine": self._machine, "host": socket.gethostname()}
        self._folder.write(
            FILE, json.dumps(lease | {"time": time.time()}).encode().ljust(FILE_BYTES)
        )

    def _keep_beating(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            try:
                self.check()
                self._beat()
            except UserError:
                return
            except OSError:
                continue  # The next beat may get through, and a record's write reports the cause.
