"""Runs a method on images in chunks, and gathers its verdicts as columns."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gcm_ray.devices import fast_matmul
from gcm_ray.inference.ranking import Top
from gcm_ray.methods.base import Method, Verdict
from gcm_ray.models.randomness import seeded_layers

CHUNK = 512

Columns = dict[str, NDArray[Any]]


def judge(method: Method[Any], features: NDArray[Any], top: Top | None = None) -> Columns:
    """Raw margins and the classes of each stage, in the method's own numbering."""
    return judge_chunks(method, chunks_of(features, method.device), top=top)


def chunks_of(features: NDArray[Any], device: torch.device) -> Iterator[torch.Tensor]:
    for start in range(0, len(features), CHUNK):
        yield torch.tensor(features[start : start + CHUNK], device=device)


@torch.no_grad()
@fast_matmul(enabled=False)
def judge_chunks(
    method: Method[Any],
    chunks: Iterable[torch.Tensor],
    *,
    also_without: bool = False,
    top: Top | None = None,
) -> Columns:
    """As `judge`. `also_without` adds the verdict without counterfactuals."""
    parts = []
    for chunk in chunks:
        sharing = _sharing_work(method) if also_without else nullcontext()
        # A method may draw even when it is not training.
        with seeded_layers(0, method.device), sharing:
            x = method.for_judging(chunk)
            verdict = method.judge(x)
            seen, unseen = method.second_stage(x) or (verdict.seen_class, verdict.unseen_class)
            without = _columns(method.without_counterfactuals(x)) if also_without else {}
            ranked = top.of(method, x, verdict) if top else {}
        part = _columns(verdict) | {"stage_two_seen": seen, "stage_two_unseen": unseen} | ranked
        parts.append(part | {f"{name}_without": column for name, column in without.items()})
    names = [name for name, column in parts[0].items() if column is not None]
    return {name: torch.cat([part[name] for part in parts]).cpu().numpy() for name in names}


@torch.no_grad()
@fast_matmul(enabled=False)
def work_groups(method: Method[Any], chunks: list[torch.Tensor]) -> NDArray[np.intp]:
    """Numbers the images from 0. Those whose verdicts share costly work get the same number."""
    groups = []
    for chunk in chunks:
        if (found := method.work_groups(chunk)) is None:
            return np.arange(sum(map(len, chunks)))
        groups.append(found)
    return np.unique(torch.cat(groups).cpu().numpy(), return_inverse=True)[1]


def _columns(verdict: Verdict) -> dict[str, Any]:
    return verdict._replace(scores=None)._asdict()


@contextmanager
def _sharing_work(method: Method[Any]) -> Iterator[None]:
    """Lets a chunk's verdicts share one pass through the networks."""
    before = method.memo
    method.memo = {} if before is None else before
    try:
        yield
    finally:
        method.memo = before
