"""Compute a paired 95% interval for the difference between two methods, over images and refits.

Both are tested on the same images, so each image's influence on one is paired with its influence on
the other. That is the delta method, which a bootstrap over images approximates at far more cost.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from gcm_ray.evaluation.curve import Curve, Floats
from gcm_ray.evaluation.outcomes import Outcomes

# In benchmarks/intervals.py, coverage is lower below these sample sizes.
MIN_IMAGE_COUNT = 20  # Of seen test images, and of unseen ones.
MIN_CLASS_SIZE = 3  # Of the median seen class, for `_NONLINEAR_METRICS`.
_NONLINEAR_METRICS = ("F1", "F1_PR")  # Far from linear in the counts of a small class.
_MIN_WIDTH = 1e-9  # In percentage points. A narrower interval is zero up to rounding error.
_UPPER = 0.975
_NORMAL = ndtri(_UPPER)


class Measurement(NamedTuple):
    """Holds one refit's value of a metric, and each image's term in its sampling error."""

    value: float
    errors: Floats


class Interval(NamedTuple):
    """Holds a difference of means with its bounds."""

    difference: float
    low: float
    high: float

    @property
    def is_degenerate(self) -> bool:
        """Whether its width is zero: the sample gave no estimate of the variance."""
        return self.high - self.low < _MIN_WIDTH

    def negated(self) -> "Interval":
        return Interval(-self.difference, -self.high, -self.low)


def image_keys(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Identify each image by its class and its index within it, as every class split does."""
    order = np.argsort(labels, kind="stable")
    indices = np.empty_like(order)
    indices[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return np.asarray(labels * 2**32 + indices)


def explain_small_sample(metric: str, split_outcomes: Sequence[Outcomes]) -> str:
    """Return why the test images are too few for an interval of `metric`, or "" if they suffice.

    `split_outcomes` has one refit's outcomes for each class split. An image counts once.
    """
    keys = np.concatenate([image_keys(outcomes.label) for outcomes in split_outcomes])
    labels = np.concatenate([outcomes.label for outcomes in split_outcomes])
    is_unseen = np.concatenate([outcomes.unseen for outcomes in split_outcomes])
    for partition, mask in (("unseen", is_unseen), ("seen", ~is_unseen)):
        image_count = len(np.unique(keys[mask]))
        if 0 < image_count < MIN_IMAGE_COUNT:  # With none, no metric depends on the partition.
            return (
                f"an interval needs {MIN_IMAGE_COUNT} test images of {partition} classes, "
                f"and the test set has {image_count}"
            )
    if metric not in _NONLINEAR_METRICS:
        return ""
    _, first_indices = np.unique(keys[~is_unseen], return_index=True)
    _, class_sizes = np.unique(labels[~is_unseen][first_indices], return_counts=True)
    median_size = np.median(class_sizes)
    if median_size < MIN_CLASS_SIZE:
        return (
            f"an interval needs {MIN_CLASS_SIZE} test images per seen class, "
            f"and the median is {median_size:g}"
        )
    return ""


def measure(curve: Curve, omega: float, images: NDArray[np.int64]) -> dict[str, Measurement]:
    """Return each metric at threshold `omega`, with one error term for each of `images`.

    `images` holds the sorted keys of all test images, of which `curve` may lack some.
    """
    labels = curve.outcomes.label
    values = curve.at(omega) | curve.areas
    _, classes, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    indices = np.searchsorted(images, image_keys(labels))
    bessel_factors = np.sqrt(class_sizes / np.maximum(class_sizes - 1, 1))
    measurements = {}
    for metric, terms in curve.influences(omega).items():
        # Centring would give a class of one image zero variance. Uncentred, its squared paired
        # difference is unbiased for equal methods, and conservative for others.
        class_means = np.where(class_sizes > 1, np.bincount(classes, terms) / class_sizes, 0)
        errors = np.zeros(len(images))
        errors[indices] = (terms - class_means[classes]) * bessel_factors[classes]
        measurements[metric] = Measurement(values[metric], errors)
    return measurements


def paired_interval(pairs: Sequence[tuple[Measurement, Measurement]]) -> Interval:
    """With one pair, the interval covers the images only."""
    differences = np.array([first.value - second.value for first, second in pairs])
    errors, count = np.stack([first.errors - second.errors for first, second in pairs]), len(pairs)
    of_images, of_refits, widening = np.square(errors.mean(0)).sum(), 0.0, 0.0
    if freedom := count - 1:
        # The noise that differs between refits is part of their spread, and is not counted twice.
        of_images = max(of_images - errors.var(0, ddof=1).sum() / count, 0)
        of_refits = differences.var(ddof=1) / count
        # Student's quantile for all their spread covers too often, and Welch's too seldom. The
        # exempt part is fitted to keep 95% in a normal model, whatever the two true variances.
        exempt = (1 / 2 - 3 / (8 * freedom)) * of_images
        widening = (stdtrit(freedom, _UPPER) ** 2 - _NORMAL**2) * max(of_refits - exempt, 0)
    mean = float(differences.mean())
    half = float(np.sqrt(_NORMAL**2 * (of_images + of_refits) + widening))
    return Interval(mean, mean - half, mean + half)
