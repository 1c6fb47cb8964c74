"""Guesses every class's mean in closed form, and how far to trust each guess."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SPREAD_FLOOR = 0.15  # Of the mean spread, so that a nearly constant attribute is not magnified.


class Prototypes(NamedTuple):
    """Holds a mean for every class, and the errors that guessing the seen ones would make."""

    means: Tensor
    errors: Tensor  # Each seen class's mean, less what the other classes predict for it.


def three_views(attributes: Tensor, seen: int) -> Tensor:
    """The attributes as they are, square-rooted and standardised: each centred, of one length."""
    spread = attributes[:seen].std(0)
    standardised = attributes / (spread + SPREAD_FLOOR * spread.mean()).clamp(min=1e-12)
    views = (attributes, attributes.sign() * attributes.abs().sqrt(), standardised)
    return torch.cat([F.normalize(view - view[:seen].mean(0)) for view in views], dim=1) / 3**0.5


def prototypes(
    seen_means: Tensor,
    attributes: Tensor,
    *,
    ridge: float,
    kernel_gamma: float,
    pooling: float,
    extrapolation: float = 1.0,
) -> Prototypes:
    """Kernel ridge regression from attributes to centred means, with kernel exp(−γ‖a − b‖²).

    The seen classes come first. Each keeps its own mean, moved by `pooling` of the way toward
    what the other classes predict for it. Regression pulls the unseen ones toward the centre, and
    `extrapolation` multiplies their distance from it.
    """
    seen = len(seen_means)
    means, attributes = seen_means.double(), attributes.double()
    kernel = torch.exp(-kernel_gamma * squared_distances(attributes, attributes[:seen]))
    inverse = torch.linalg.inv(kernel[:seen] + ridge * torch.eye(seen, device=kernel.device))
    weights = inverse @ (means - means.mean(0))
    errors = weights / inverse.diagonal()[:, None]
    unseen_means = extrapolation * kernel[seen:] @ weights + means.mean(0)
    every = torch.cat([means - pooling * errors, unseen_means])
    return Prototypes(every.to(seen_means.dtype), errors.to(seen_means.dtype))


class Doubt(nn.Module):
    """Widens unseen classes along the directions in which the seen classes' guessed means err.

    So its whitened covariance is I + weight·C, for C the covariance of those errors.
    ‖d‖² − ‖forward(d)‖² is d's Mahalanobis² under it.
    """

    directions: Tensor

    def __init__(self, features: int, seen: int, weight: float) -> None:
        super().__init__()
        self.weight = weight
        rank = min(features, seen) if weight else 0
        self.register_buffer("directions", torch.zeros(features, rank))

    def fit(self, errors: Tensor) -> None:
        if self.weight:
            _, lengths, axes = torch.linalg.svd(errors, full_matrices=False)
            variances = self.weight * lengths.square() / len(errors)
            self.directions.copy_(axes.T * (variances / (1 + variances)).sqrt())

    def forward(self, whitened: Tensor) -> Tensor:
        return whitened @ self.directions


def squared_distances(x: Tensor, centres: Tensor) -> Tensor:
    return x.square().sum(1, keepdim=True) - 2 * x @ centres.T + centres.square().sum(1)
