"""Saves what a job need not train again: an unfinished state, or networks that jobs share."""

import json
import time
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import safetensors.torch
import torch

from gcm_ray.inference.model import serialised
from gcm_ray.store.folder import Folder
from gcm_ray.training import ranks

FILE = "state.safetensors"
MAX_SHARE_OF_TIME = 0.05
_PROGRESS, _OUTCOMES, _CHECKSUM = "progress.json", "outcomes.parquet", "checksum.crc32"
_FILE_PREFIX = "file:"


class Saved(NamedTuple):
    """Holds tensors, JSON values, and the outcomes and the files of any earlier folds."""

    tensors: dict[str, torch.Tensor]
    progress: dict[str, Any]
    outcomes: bytes = b""
    files: Mapping[str, bytes] = {}


def _as_tensor(content: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _checksum(tensors: dict[str, torch.Tensor]) -> bytes:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].cpu().reshape(-1).view(torch.uint8).numpy().data, total)
    return total.to_bytes(4)


def save(folder: Folder, saved: Saved) -> None:
    # As tensors, because safetensors does not give back metadata when it loads from bytes.
    texts = {_PROGRESS: json.dumps(saved.progress).encode(), _OUTCOMES: saved.outcomes}
    texts |= {_FILE_PREFIX + name: content for name, content in saved.files.items()}
    tensors = saved.tensors | {name: _as_tensor(text) for name, text in texts.items() if text}
    folder.write(FILE, serialised(tensors | {_CHECKSUM: _as_tensor(_checksum(tensors))}))


def load(folder: Folder) -> Saved | None:
    """Returns None if the file is absent or damaged, since training again gives the same."""
    try:
        tensors = safetensors.torch.load(folder.read(FILE))
        if bytes(tensors.pop(_CHECKSUM).numpy()) != _checksum(tensors):
            return None
        progress, outcomes = (
            tensors.pop(name).numpy().tobytes() if name in tensors else b""
            for name in (_PROGRESS, _OUTCOMES)
        )
        names = [name for name in tensors if name.startswith(_FILE_PREFIX)]
        files = {n.removeprefix(_FILE_PREFIX): tensors.pop(n).numpy().tobytes() for n in names}
        return Saved(tensors, json.loads(progress), outcomes, files)
    except (FileNotFoundError, safetensors.SafetensorError, KeyError, ValueError):
        return None


class SavingTimer:
    """Says when a job's state is due to be saved: after `interval`, or later if saving is slow."""

    def __init__(self, interval: float) -> None:
        self._interval, self._due = interval, time.monotonic() + interval

    def save_if_due(self, folder: Folder, state: Callable[[], Saved]) -> None:
        """Every rank calls it, and the first one decides and writes."""
        started = time.monotonic()
        if ranks.gathered(started >= self._due)[0]:
            saved = state()
            if ranks.rank() == 0:
                save(folder, saved)
            cost = time.monotonic() - started
            self._due = started + max(self._interval, cost / MAX_SHARE_OF_TIME)
