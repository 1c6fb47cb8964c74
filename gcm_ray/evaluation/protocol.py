"""Turns outcomes into a choice of ω and a set of results."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean, mean
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d

from gcm_ray.evaluation.curve import Curve, Floats, ZeroShotCurve
from gcm_ray.evaluation.openness import levels
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.evaluation.quantiles import get_class_weights

OMEGA_GRID = (-2.0, -1.5, -1.0, -0.5, 0.0, 0.5)
DEFAULT_KEEP_SEEN = 0.95
_STEP = 0.01
_POOLED_OMEGAS = np.arange(-12, 6, _STEP)
_SMOOTHING = 0.2  # In ω. The mean curve's top is flat and jagged, and its very peak is luck.


@dataclass(frozen=True)
class Assessment:
    """Holds the mean results of some folds, at its ω and at every ω and openness asked for."""

    omega: float
    metrics: dict[str, float]  # At that ω and full openness.
    evaluations: list[dict[str, Any]]
    seen_classes: int
    fold_scores: list[float]  # The objective in each.
    chance: dict[str, float]

    @property
    def record_fields(self) -> dict[str, Any]:
        return {"omega": self.omega, "metrics": self.metrics, "seen_classes": self.seen_classes}

    @property
    def trial_fields(self) -> dict[str, Any]:
        scores = self.fold_scores
        return self.record_fields | {
            "score": fmean(scores),
            "fold_scores": scores,
            "chance": self.chance,
        }


@dataclass(frozen=True)
class Protocol:
    """Holds a spec's rules for choosing ω and measuring results."""

    curve: type[Curve] = ZeroShotCurve
    objective: str = "AUSUC"
    omega_choices: tuple[float, ...] = ()
    omega_low: float = -math.inf
    omega_high: float = math.inf
    keep_seen: float | None = None  # The share of seen images that ω is to call seen.
    openness: tuple[float, ...] | None = None
    seed: int = 0
    class_draws: int = 1  # Averaged at each openness level.

    def choose_omega(self, *curves: Curve) -> float:
        """Returns the allowed ω with the folds' best H or F1, the lowest on a tie.

        With `keep_seen`, it is the one that keeps that fraction of their seen images, in the mean
        over classes. Folds without unseen images have no best ω, and use `DEFAULT_KEEP_SEEN`.
        """
        if self.keep_seen is not None:
            return _find_omega_keeping(curves, self.keep_seen)
        if not (self.omega_choices or any(curve.has_unseen_images for curve in curves)):
            omega = _find_omega_keeping(curves, DEFAULT_KEEP_SEEN)
            return float(np.clip(omega, self.omega_low, self.omega_high))
        if self.omega_choices:
            candidates = np.sort(self.omega_choices)
            return float(candidates[_mean_target(curves, candidates).argmax()])
        is_one = len(curves) == 1
        points = _between(curves[0].margins) if is_one else _POOLED_OMEGAS
        candidates = np.clip(points, self.omega_low, self.omega_high)
        if is_one:
            return float(candidates[_mean_target(curves, candidates).argmax()])
        smooth = gaussian_filter1d(_mean_target(curves, points), _SMOOTHING / _STEP, mode="nearest")
        return float(candidates[np.interp(candidates, points, smooth).argmax()])

    def fold_scores(self, curves: Sequence[Curve]) -> list[float]:
        """Returns each fold's objective, at the ω that they choose together."""
        if self.objective in curves[0].areas:
            return [curve.areas[self.objective] for curve in curves]
        omega = self.choose_omega(*curves)
        return [curve.at(omega)[self.objective] for curve in curves]

    def assess(
        self, folds: Sequence[Outcomes], seen: int, omega: float | None = None
    ) -> Assessment:
        """Returns the means over folds of `seen` classes. A test set is one fold.

        Without `omega`, the outcomes choose it: validation only.
        """
        curves = [*map(self.curve, folds)]
        if omega is None:
            omega = self.choose_omega(*curves)
        grid = dict.fromkeys((omega, *(self.omega_choices or OMEGA_GRID)))
        # By a level's place from the top, since folds may differ by a class.
        opennesses: dict[int, list[float]] = defaultdict(list)
        drawn: dict[tuple[int, float, str], list[float]] = defaultdict(list)
        for full, draw in product(curves, range(self.class_draws)):
            found = list(levels(full.outcomes, self.openness, seen, [self.seed, draw]))
            for place, (level, kept) in enumerate(found, -len(found)):
                opennesses[place].append(level)
                curve = full if place == -1 else self.curve(kept)
                for at in grid:
                    results = curve.at(at) | (curve.areas if at == omega else {})
                    for metric, value in results.items():
                        drawn[place, at, metric].append(value)
        level_at = {place: mean(values) for place, values in opennesses.items()}
        evaluations = [
            {"omega": at, "chosen": at == omega, "openness": level_at[place]}
            | {"metric": metric, "value": fmean(values)}
            for (place, at, metric), values in drawn.items()
        ]
        by_fold = [curve.at(omega) | curve.areas for curve in curves]
        metrics = {name: fmean(fold[name] for fold in by_fold) for name in by_fold[0]}
        chance = {name: fmean(curve.chance[name] for curve in curves) for name in curves[0].chance}
        # A test set without unknown classes may lack the objective.
        scores = [fold[self.objective] for fold in by_fold if self.objective in fold]
        return Assessment(omega, metrics, evaluations, seen, scores, chance)


def _find_omega_keeping(curves: Sequence[Curve], fraction: float) -> float:
    """Returns the highest ω that calls `fraction` of the seen images seen, by class weights."""
    pooled = Outcomes.joined([curve.outcomes for curve in curves])
    seen = pooled[~pooled.unseen]
    margins = np.unique(pooled.margin)
    indices = np.searchsorted(margins, seen.margin)
    rejected = np.bincount(indices, get_class_weights(seen.label), len(margins)).cumsum()
    return float(_between(margins)[np.count_nonzero(rejected <= 1 - fraction + 1e-9)])


def _between(margins: Floats) -> Floats:
    """Returns an ω for each point of a curve."""
    edges = np.r_[margins[0] - 1, margins, margins[-1] + 1]
    return np.asarray((edges[:-1] + edges[1:]) / 2)


def _mean_target(curves: Sequence[Curve], omegas: Floats) -> Floats:
    return np.asarray(np.mean([c.metrics[c.target][c.point(omegas)] for c in curves], axis=0))
