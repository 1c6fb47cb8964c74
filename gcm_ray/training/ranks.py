"""Lets the ranks of a process group agree and share work. A lone process is a group of one."""

import math
import time
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parameter import is_lazy

from gcm_ray.inference.judging import Columns, judge_chunks, work_groups
from gcm_ray.methods.base import Method

PROBE_BYTES = 2**24

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def gathered(own: T) -> list[T]:
    """Returns every rank's value, in their order."""
    every: list[Any] = [own] * count()
    if count() > 1:
        dist.all_gather_object(every, own)
    return every


def gathered_on_first(own: T) -> list[T]:
    """As `gathered`, for large values. The other ranks get an empty list."""
    every: list[Any] = [own] * count() * (rank() == 0)
    if count() > 1:
        dist.gather_object(own, every or None)
    return every


@torch.no_grad()
def copy_from_first(tensors: Iterable[Tensor]) -> None:
    for tensor in (tensor for tensor in tensors if count() > 1 and not is_lazy(tensor)):
        dist.broadcast(dense := tensor.contiguous(), src=0)
        tensor.copy_(dense)


@torch.no_grad()
def average(weights: Sequence[Tensor]) -> None:
    """In place. torch's `average_parameters` moves them, which a graph would not follow."""
    dist.all_reduce(flat := torch.cat([weight.flatten() for weight in weights]).div_(count()))
    for weight, mean in zip(weights, flat.split([w.numel() for w in weights]), strict=True):
        weight.copy_(mean.view(weight.shape))


def averaging_steps(steps: int, every: int) -> set[int]:
    """Spreads the averagings evenly over an epoch, so that the last follows its last step."""
    rounds = math.ceil(steps / every)
    return {steps * (done + 1) // rounds - 1 for done in range(rounds)}


def bytes_sent(reduced: float, workers: int) -> float:
    """Returns what each worker sends in a ring, to sum a tensor of so many bytes."""
    return 2 * reduced * (workers - 1) / workers


@cache
def link_speed(device: torch.device) -> float:
    """Returns the bytes a second that each rank sends while they sum a large tensor."""
    probe, seconds = torch.zeros(PROBE_BYTES, dtype=torch.uint8, device=device), math.inf
    for _ in range(3):  # The first also opens the connections.
        started = time.perf_counter()
        dist.all_reduce(probe.view(torch.float32))
        probe[0].item()  # Waits for the device.
        seconds = min(seconds, time.perf_counter() - started)
    return bytes_sent(PROBE_BYTES, count()) / seconds


def judge_together(method: Method[Any], chunks: Iterable[Tensor], *, also_without: bool) -> Columns:
    """As `judge_chunks`. Each rank judges a share of the images, and all get every verdict."""
    chunks = list(chunks)
    turns = gathered(work_groups(method, chunks) if rank() == 0 else np.empty(0))[0] % count()
    is_mine, mine = np.split(turns == rank(), np.cumsum([*map(len, chunks)])[:-1]), []
    for chunk, rows in zip(chunks, is_mine, strict=True):
        if rows.any():  # The same tensor for each scoring, so that they share their passes.
            mine.append(method.once(chunk, rows.tobytes(), partial(chunk.__getitem__, rows)))
    own = judge_chunks(method, mine, also_without=also_without) if mine else {}
    parts, order = [part for part in gathered(own) if part], turns.argsort(kind="stable").argsort()
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
