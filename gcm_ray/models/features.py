"""Scales and whitens features, by statistics of the training images."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Scaling = Literal["minmax", "root", "unit", "none"]


class Scaler(nn.Module):
    """Scales to [0, 1]. `root` then clamps at 0, takes square roots and scales to unit length.

    `unit` only scales to unit length, and `none` changes nothing.
    """

    low: Tensor
    span: Tensor

    def __init__(self, features: int, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling
        self.register_buffer("low", torch.zeros(features))
        self.register_buffer("span", torch.ones(features))

    def fit(self, x: Tensor) -> None:
        low, high = x.amin(0), x.amax(0)  # `aminmax` is several times slower down columns.
        self.low.copy_(low)
        self.span.copy_(torch.where(high > low, high - low, 1.0))

    def forward(self, x: Tensor) -> Tensor:
        if self.scaling in ("unit", "none"):
            return F.normalize(x, dim=-1) if self.scaling == "unit" else x
        scaled = (x - self.low).div_(self.span)
        if self.scaling == "root":
            return F.normalize(scaled.clamp_(min=0).sqrt_(), dim=-1)
        return scaled


class Projection(nn.Module):
    """Centres features and multiplies them by a fitted matrix."""

    centre: Tensor
    matrix: Tensor

    def __init__(self, features: int, components: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("matrix", torch.zeros(features, components))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.centre) @ self.matrix


def rows_by_class(labels: Tensor) -> list[Tensor]:
    return list(labels.argsort(stable=True).split(labels.bincount().tolist()))


def class_means(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    # Sums in float64: CUDA adds in no fixed order, and float32 would show it.
    sums = x.new_zeros(classes, x.shape[1], dtype=torch.float64)
    for rows, of in zip(x.split(4096), labels.split(4096), strict=True):
        sums.index_add_(0, of, rows.double())
    return (sums / labels.bincount(minlength=classes)[:, None]).to(x.dtype)


def within_class_covariance(x: Tensor, labels: Tensor, classes: int) -> Tensor:
    residuals = x - class_means(x, labels, classes)[labels]
    return residuals.T @ residuals / len(x)


def whitening_matrix(covariance: Tensor, shrinkage: float) -> Tensor:
    """W for which ‖dW‖² is d's Mahalanobis² under covariance + shrinkage·(mean variance)·I."""
    identity = torch.eye(len(covariance), dtype=covariance.dtype, device=covariance.device)
    variance = covariance.diagonal().mean().clamp(min=1e-12)
    factor = torch.linalg.cholesky(covariance + shrinkage * variance * identity, upper=True)
    inverse: Tensor = torch.linalg.solve_triangular(factor, identity, upper=True)
    return inverse


def principal_axes(centred: Tensor, count: int) -> Tensor:
    """The `count` directions of most variance, as columns."""
    axes: Tensor = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -count:]
    # An eigenvector's sign is the library's whim. Fixing it lets CPU and CUDA agree.
    return axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
