"""Finds the cause of a job that ended without a report."""

import errno
import os
import re
from dataclasses import dataclass
from typing import Self

from gcm_ray.errors import UserError
from gcm_ray.training.job import CAUSE_MARK

_DIED = "its worker process died"
_PREEMPTED = "its node was preempted"
_OUT_OF_MEMORY = re.compile("MemoryError|can't allocate memory|out of memory|_ALLOC(ATION)?_FAILED")
_DEATH = re.compile(
    "ActorDiedError|actor died|ActorUnavailable|health check failed|OwnerDiedError|ObjectLostError"
)
_PREEMPTION = re.compile("interrupted by node preemption")
# A DDP worker whose peer has died sees only a broken connection, which torch reports.
_PEER_GONE = re.compile(r"(RuntimeError|torch\.[\w.]+): .*(by peer|Broken pipe|ncclRemoteError)")
_WRAPPER = re.compile(r"ray\.|RuntimeError: Training failed")
_USERS_MISTAKE = f"{UserError.__module__}.{UserError.__name__}: "
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Crash:
    """Holds a crash's cause in one line, and says how often to try again."""

    cause: str
    trace: str = ""

    @classmethod
    def of(cls, trace: str) -> Self:
        """Reads Ray's account of it, which is text since it may have crossed processes."""
        if re.search("low on memory", trace):
            return cls("OutOfMemoryError: its node ran low on memory", trace)
        if _PREEMPTION.search(trace):
            return cls(_PREEMPTED, trace)
        errors = re.findall(f"^{CAUSE_MARK}(.*)", trace, re.MULTILINE)
        errors = errors or re.findall(r"^[\w.]*(?:Error|Exception)\b.*", trace, re.MULTILINE)
        is_death = _DEATH.search(trace) or any(map(_PEER_GONE.match, errors))
        others = (_PEER_GONE.match, _WRAPPER.match, _DEATH.search)
        own = [line for line in errors if not any(is_other(line) for is_other in others)]
        if is_death and not own:
            return cls(_DIED, trace)
        return cls((own or errors or trace.strip().splitlines())[-1], trace)

    @property
    def is_out_of_memory(self) -> bool:
        return bool(_OUT_OF_MEMORY.search(self.cause))

    @property
    def tries(self) -> int:
        """How often a job may crash without progress. A death is more often the machine's fault."""
        return 10 if self.cause in (_DIED, _PREEMPTED) else 3

    def raise_if_fatal(self) -> None:
        """Every other job would meet the same, so the sweep stops."""
        if self.cause.startswith(_USERS_MISTAKE):
            raise UserError(self.cause.removeprefix(_USERS_MISTAKE))
        for number in _FULL_DISK:
            if f"[Errno {number}]" in self.cause:
                raise OSError(number, os.strerror(number))
