"""Fits each seen class's Gaussian and its scale of scores, for our methods and baselines alike."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from gcm_ray.models.features import whitening_matrix
from gcm_ray.models.prototypes import squared_distances

POOLED_IMAGES = 20  # A class with this many images has scales halfway to those of all classes.


def fit_gaussians(
    vectors: Tensor, by_class: Sequence[Tensor], shrinkage: float, *, is_shared: bool = False
) -> tuple[Tensor, Tensor]:
    """Returns each class's centre, and a whitening matrix for each or one for all."""
    members = [vectors[rows].double() for rows in by_class]
    centres = [each.mean(0) for each in members]
    residuals = [each - centre for each, centre in zip(members, centres, strict=True)]
    matrices = [
        whitening_matrix(each.T @ each / len(each), shrinkage).to(vectors.dtype)
        for each in ([torch.cat(residuals)] if is_shared else residuals)
    ]
    return torch.stack(centres).to(vectors.dtype), torch.stack(matrices)


def nearest_gaussian(vectors: Tensor, centres: Tensor, whitening: Tensor) -> Tensor:
    """Returns each vector's smallest squared Mahalanobis distance."""
    if len(whitening) == 1:
        origin = centres.mean(0)  # Or the squares' difference would lose its digits.
        whitened = ((each - origin) @ whitening[0] for each in (vectors, centres))
        return squared_distances(*whitened).amin(1).clamp(min=0)
    pairs = zip(centres, whitening, strict=True)
    return torch.stack([((vectors - c) @ matrix).square().sum(1) for c, matrix in pairs]).amin(0)


def scales_by_class(tests: Tensor, rows: Iterable[Tensor], *, by_class: bool) -> Tensor:
    """Returns the tests' means and standard deviations for each class, which has those `rows`.

    They are needed even without `by_class`: a raw score may move with the number of classes, as
    the energy does, and ω must carry over from a fold's classes to a refit's.
    """
    return torch.stack([_scales(tests[own] if by_class else tests, tests) for own in rows])


def convert_to_units(scales: Tensor, tests: Tensor, units: Tensor) -> Tensor:
    """Returns `scales_by_class`'s result, changed so that the tests come out in fixed `units`.

    Only the differences between classes remain of it. The pooled scale of a few training images
    says nothing of new ones, and varies too much between a refit and its calibration folds.
    """
    pooled_mean, pooled_std = _scales(tests, tests)
    mean, std = scales.unbind(1)
    ratio = std / pooled_std
    return torch.stack([mean - pooled_mean * ratio, ratio * units], dim=1)


def standardised(tests: Tensor, scales: Tensor, logits: Tensor) -> Tensor:
    """Returns the tests on the scales of each image's best class."""
    mean, std = scales[logits.argmax(1)].unbind(1)
    return (tests - mean) / std


def _scales(own: Tensor, pooled: Tensor) -> Tensor:
    """Returns the mean and standard deviation of each column of `own`, drawn towards `pooled`'s."""
    trust = len(own) / (len(own) + POOLED_IMAGES)
    mean = torch.lerp(pooled.mean(0), own.mean(0), trust)
    variance = torch.lerp(pooled.var(0, correction=0), own.var(0, correction=0), trust)
    return torch.stack([mean, variance.sqrt().clamp(min=1e-6)])
