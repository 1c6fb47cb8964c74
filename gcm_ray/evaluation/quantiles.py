"""Estimates the distribution of the margins that new images of the seen classes will get."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

_LEVELS = np.linspace(0, 1, 101)
_LOWEST_LEVEL = 0.001  # Stands for percentile 0, which would be infinite.


def get_class_weights(labels: NDArray[Any]) -> NDArray[np.float64]:
    """Returns a weight for each image, such that all classes weigh the same and the sum is 1."""
    classes, indices, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return np.asarray(1 / (len(classes) * sizes[indices]))


def get_percentiles(
    margins: NDArray[Any], weights: NDArray[Any] | None = None, groups: NDArray[Any] | None = None
) -> list[float]:
    """Returns the thresholds below which 0%, 1%, …, 100% of new margins are expected.

    These are conformal quantiles: a new margin falls below the i-th lowest of n with probability
    i / (n + 1). Levels under 1 / (n + 1) are extrapolated along Student's prediction interval.

    Args:
        margins: Out-of-fold margins, of shape (image_count,).
        weights: Each image's weight. By default they are equal.
        groups: Each image's group. The images of one group count as one observation.
    """
    margins = np.asarray(margins, np.float64)
    weights = np.ones(len(margins)) if weights is None else weights
    weights = weights / weights.sum()
    group_weights = weights
    if groups is not None:
        group_weights = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    new_weight = np.square(group_weights).sum()  # 1 / n, for n observations of equal weight.
    order = np.argsort(margins, kind="stable")
    midpoints = weights[order].cumsum() - weights[order] / 2
    positions = (midpoints + new_weight / 2) / (1 + new_weight)
    percentiles = np.interp(_LEVELS, positions, margins[order])

    std = np.sqrt(weights @ np.square(margins - weights @ margins))
    degrees_of_freedom = max(1 / new_weight - 1, 1)
    tail = stdtrit(degrees_of_freedom, np.clip(_LEVELS, _LOWEST_LEVEL, positions[0]))
    percentiles += std * (tail - stdtrit(degrees_of_freedom, positions[0]))
    return [*map(float, percentiles)]
