"""Stops poor trials early, by asynchronous successive halving (Li et al., MLSys 2020)."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from gcm_ray.methods.base import Schedule

MIN_RIVALS = 2
KEPT_AT_AN_EPOCH, KEPT_AT_A_FOLD = 1 / 2, 1 / 3  # A whole fold says more than a part of one.


def applies(setting: str, trials: int) -> bool:
    return setting == "asha" and trials > MIN_RIVALS


def pruning_epochs(schedule: Schedule) -> tuple[int, ...]:
    """Returns the epochs at a quarter and a half of the way, or later after a long warm-up."""
    first = max(math.ceil(schedule.epochs / 4), schedule.warmup + 1)
    second = round(math.sqrt(first * schedule.epochs))
    return tuple(epoch for epoch in sorted({first, second}) if first <= epoch < schedule.epochs)


def pruning_folds(folds: int) -> tuple[int, ...]:
    """Returns 1, 2, 4 and so on: the numbers of folds after which a trial may stop."""
    return tuple(2**power for power in range((folds - 1).bit_length()))


def expected_folds(folds: int, min_folds: int) -> float:
    """Returns how many folds a pruned search gives a trial on average."""
    stops = [stop for stop in pruning_folds(folds) if stop >= min_folds]
    return sum(KEPT_AT_A_FOLD ** sum(stop <= done for stop in stops) for done in range(folds))


def survives(
    scores: Sequence[float], others: Iterable[Sequence[float]], sign: int, kept: float
) -> bool:
    """Says whether the latest of `scores` is among the best `kept` there. A tie survives."""
    latest = len(scores) - 1
    rivals = [sign * other[latest] for other in others if len(other) > latest]
    return len(rivals) < MIN_RIVALS or bool(sign * scores[latest] >= np.quantile(rivals, 1 - kept))
