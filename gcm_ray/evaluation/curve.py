"""Computes the metrics at every ω from one sort of the margins."""

import numpy as np
from numpy.typing import NDArray

from gcm_ray.evaluation.outcomes import Outcomes

Floats = NDArray[np.float64]
Weights = Floats | NDArray[np.bool_]


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)


def _harmonic_mean(first: Floats, second: Floats) -> Floats:
    return _ratio(2 * first * second, first + second)


def _harmonic_influence(first: Floats, second: Floats, values: tuple[float, float]) -> Floats:
    a, b = values
    return 2 * (b**2 * first + a**2 * second) / ((a + b) ** 2 or 1)


class Curve:
    """Holds each metric at each point. Point i calls the i lowest distinct margins unseen."""

    metrics: dict[str, Floats]  # A value per point.
    target: str  # The metric that ω is chosen for.

    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes
        self.margins, self._rank = np.unique(outcomes.margin, return_inverse=True)
        unseen, seen = outcomes.unseen, ~outcomes.unseen
        self.has_unseen_images = bool(unseen.any())
        unseen_count = max(unseen.sum(), 1)
        self._shares = 100 * seen / seen.sum(), 100 * unseen / unseen_count  # Of each image's side.
        self.kept = 100 * self._called_seen(seen) / seen.sum()  # Seen images called seen.
        self._caught = 100 * self._called_unseen(unseen) / unseen_count
        self.areas: dict[str, float] = {}  # The metrics that do not depend on ω.
        self.chance: dict[str, float] = {}  # What guessing would give.
        if self.has_unseen_images:
            self.areas["AUROC"] = float(np.trapezoid(self.kept, self._caught)) / 100
            self.chance["AUROC"] = 50.0

    def _called_unseen(self, weight: Weights) -> Floats:
        return np.append(0.0, np.bincount(self._rank, weight).cumsum())

    def _called_seen(self, weight: Weights) -> Floats:
        # Summed from the top, so that the last point is exactly 0.
        return np.append(np.bincount(self._rank, weight)[::-1].cumsum()[::-1], 0.0)

    def point(self, omega: Floats | float) -> NDArray[np.intp]:
        return np.asarray(np.searchsorted(self.margins, omega, side="right"))

    def point_keeping(self, percent: float) -> int:
        """Returns the highest point that calls at least this share of the seen images seen."""
        return int((self.kept >= percent - 1e-9).sum()) - 1

    def at(self, omega: float) -> dict[str, float]:
        point = self.point(omega)
        return {name: float(values[point]) for name, values in self.metrics.items()}

    def influences(self, omega: float) -> dict[str, Floats]:
        """Returns each image's term in each metric, to first order and up to a constant per class.

        Their spread within the classes gives the metric's sampling error.
        """
        return {"AUROC": self._area_influence(*self._shares)} if self.has_unseen_images else {}

    def _area_influence(self, seen: Floats, unseen: Floats) -> Floats:
        """An area sums the weights' product over each seen image and each unseen one below it."""
        above, below = self._called_seen(seen), self._called_unseen(unseen)
        above, below = ((each[:-1] + each[1:])[self._rank] / 2 for each in (above, below))
        return (seen * below + unseen * above) / 100


class ZeroShotCurve(Curve):
    """Gives U, S, H and CVb as means over classes, and the areas AUSUC and AUROC."""

    target = "H"

    def __init__(self, outcomes: Outcomes) -> None:
        super().__init__(outcomes)
        _, classes, sizes = np.unique(outcomes.label, return_inverse=True, return_counts=True)
        weights = (side / sizes[classes] for side in (~outcomes.unseen, outcomes.unseen))
        self._weights = seen, unseen = [100 * weight / weight.sum() for weight in weights]
        self._right_seen = seen * (outcomes.seen_class == outcomes.label)
        self._right_unseen = unseen * (outcomes.unseen_class == outcomes.label)
        u, s = self._called_unseen(self._right_unseen), self._called_seen(self._right_seen)
        gate_unseen, gate_seen = self._called_unseen(unseen), self._called_seen(seen)
        imbalance = 100 * _ratio(np.abs(gate_seen - gate_unseen), gate_seen + gate_unseen)
        self.metrics = {"U": u, "S": s, "H": _harmonic_mean(s, u), "CVb": imbalance}
        self.areas = {"AUSUC": float(np.trapezoid(s, u)) / 100, "T1": float(u[-1])} | self.areas
        self.chance["T1"] = 100 / len(np.unique(classes[outcomes.unseen]))

    def influences(self, omega: float) -> dict[str, Floats]:
        is_kept = self.outcomes.margin > omega
        u, s = self._right_unseen * ~is_kept, self._right_seen * is_kept
        kept, caught = self._weights[0] * is_kept, self._weights[1] * ~is_kept
        a, b = kept.sum(), caught.sum()
        return super().influences(omega) | {
            "U": u,
            "S": s,
            "H": _harmonic_influence(u, s, (u.sum(), s.sum())),
            "CVb": np.copysign(200, a - b) * (b * kept - a * caught) / ((a + b) ** 2 or 1),
            "AUSUC": self._area_influence(self._right_seen, self._right_unseen),
            "T1": self._right_unseen,
        }


class OpenSetCurve(Curve):
    """Gives F1 as a macro average over "unknown" and the seen classes that have images.

    Without unknown images, the metrics that need them are omitted.
    """

    target = "F1"

    def __init__(self, outcomes: Outcomes) -> None:
        super().__init__(outcomes)
        unseen = outcomes.unseen
        sums = _scores(
            self._called_unseen(unseen), self._called_unseen(unseen | True), max(unseen.sum(), 1)
        )
        classes, sizes = np.unique(outcomes.label[~unseen], return_counts=True)
        # As ω falls, an image that is newly called seen changes only its predicted class's scores.
        rows = np.flatnonzero(np.isin(outcomes.seen_class, classes))
        rows = rows[np.lexsort((-self._rank[rows], outcomes.seen_class[rows]))]
        named = outcomes.seen_class[rows]
        first, actual = np.searchsorted(named, named), sizes[np.searchsorted(classes, named)]
        is_right = 1.0 * (outcomes.label[rows] == named)
        right, predicted = is_right.cumsum(), np.arange(1.0, len(rows) + 1) - first
        right -= (right - is_right)[first]
        changes = np.zeros((3, len(unseen)))
        changes[:, rows] = _scores(right, predicted, actual)
        changes[:, rows] -= _scores(right - is_right, predicted - 1, actual)
        sums += [self._called_seen(change) for change in changes]
        f1, precision, recall = 100 * sums / (len(classes) + self.has_unseen_images)
        self.metrics = {
            "F1": f1,
            "F1_PR": _harmonic_mean(precision, recall),
            "rejected": 100 - self.kept,
        }
        self._right = self._shares[0] * (outcomes.seen_class == outcomes.label)
        self.areas["accuracy"] = float(self._right.sum())
        if self.has_unseen_images:
            self.metrics["accepted"] = 100 - self._caught
            self.areas["FPR95"] = self._passed(95)
            correct_rates = self._called_seen(self._right)
            self.areas["OSCR"] = float(np.trapezoid(correct_rates, self._caught)) / 100

    def _passed(self, kept: float) -> float:
        """Returns the share of unknown images called seen, where that share of known ones is."""
        return float(100 - self._caught[self.point_keeping(kept)])

    def influences(self, omega: float) -> dict[str, Floats]:
        o, (seen, unseen) = self.outcomes, self._shares
        # Numbered from 1, since 0 is "unknown".
        truth = np.where(o.unseen, 0, o.label + 1)
        named = np.where(o.margin > omega, o.seen_class + 1, 0)
        is_right, count = 1.0 * (named == truth), max(truth.max(), named.max()) + 1
        actual, predicted = (np.bincount(each, minlength=count) for each in (truth, named))
        right, weight = np.bincount(named, is_right, count), 100 * (actual > 0) / (actual > 0).sum()
        both, predicted, actual = (
            (each + 1.0 * (each == 0)) for each in (actual + predicted, predicted, actual)
        )
        f1 = (2 * weight / both)[named] * (is_right - (right / both)[named])
        precision = (weight / predicted)[named] * (is_right - (right / predicted)[named])
        recall = (weight / actual)[named] * is_right
        means = weight @ (right / predicted), recall.sum()
        is_passed, slope = (
            self._rank >= self.point_keeping(95),
            (self._passed(97) - self._passed(93)) / 4,
        )
        influences = super().influences(omega) | {
            "F1": f1,
            "F1_PR": _harmonic_influence(precision, recall, means),
            "rejected": seen * (o.margin <= omega),
            "accuracy": self._right,
        }
        if self.has_unseen_images:
            influences["accepted"] = unseen * (o.margin > omega)
            influences["FPR95"] = (unseen - slope * seen) * is_passed
            influences["OSCR"] = self._area_influence(self._right, unseen)
        return influences


def _scores(right: Floats, predicted: Floats, actual: NDArray[np.int64] | int) -> Floats:
    """Returns a class's F1, precision and recall."""
    return np.stack([2 * right / (predicted + actual), _ratio(right, predicted), right / actual])
