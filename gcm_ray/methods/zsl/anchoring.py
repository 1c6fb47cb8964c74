"""Guesses every class's mean in closed form. This is ours, and not in the paper.

`gaussian` classifies by these prototypes, and an `anchored` GCM-CF adds them to its generator's
output. Doubt widens an unseen class's Gaussian along the directions in which such guesses err.
With text vectors, each class's score also gains a multiple of the prompt's cosine.
"""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from gcm_ray.errors import UserError
from gcm_ray.methods.base import Method, Params
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.models.features import class_means
from gcm_ray.models.prototypes import Prototypes, prototypes, three_views


class PrototypeParams(Params):
    """Holds the parameters of the regression from attributes to class means."""

    ridge: PositiveFloat
    """The ridge of the kernel regression from attributes to class means."""
    kernel_gamma: PositiveFloat
    """γ in that regression's kernel, exp(−γ‖a − b‖²)."""
    pooling: float = Field(ge=0, le=1)
    """How far a seen mean moves toward what the other classes predict for it."""
    attribute_views: bool
    """Whether the kernel also reads the attributes square-rooted and standardised."""
    extrapolation: PositiveFloat
    """Multiplies an unseen mean's distance from the centre, toward which regression pulls it."""
    doubt: NonNegativeFloat
    """Times the covariance of the seen means' leave-one-out errors, added to an unseen class's."""
    prompted: bool
    """Whether scores gain the prompt's cosine. A data set from class names has it on."""
    prompt_weight: NonNegativeFloat
    """The cosine's weight. At 1, it sets the seen classes as far apart as their distances do."""

    idle_when: ClassVar = {"prompt_weight": {"prompted": False}}

    @property
    def needs_texts(self) -> bool:
        return self.prompted


def class_prototypes(p: PrototypeParams, seen_means: Tensor, attributes: Tensor) -> Prototypes:
    seen = len(seen_means)
    return prototypes(
        seen_means,
        three_views(attributes, seen) if p.attribute_views else attributes,
        ridge=p.ridge,
        kernel_gamma=p.kernel_gamma,
        pooling=p.pooling,
        extrapolation=p.extrapolation,
    )


def check_has_means(seen_means: Tensor) -> None:
    if not seen_means.any():
        raise UserError("a checkpoint of 0.1.0 does not hold the seen classes' means. Sweep again")


def prompt_cosines(features: Tensor, attributes: Tensor) -> Tensor:
    """Returns each image's cosine to each class's text vector, in which its attributes end."""
    return F.normalize(features) @ F.normalize(attributes[:, -features.shape[1] :]).T


def with_features(method: Method[Any], features: Tensor) -> Tensor:
    """Returns the embedded features, followed by the raw ones that the prompt reads."""
    x = method.embedded(features)
    return method.once(x, "with features", lambda: torch.cat([x, features], dim=1))


class PromptTerm(nn.Module):
    """Puts the prompt's cosines in the units of squared whitened distances."""

    scale: Tensor

    def __init__(self, weight: float) -> None:
        super().__init__()
        self.weight = weight
        self.register_buffer("scale", torch.tensor(0.0))

    def fit(self, whitened_means: Tensor, train: TrainingSet) -> None:
        seen = train.shape.seen
        cosines = class_means(
            prompt_cosines(train.features, train.attributes[:seen]), train.labels, seen
        )
        of_distances = _interaction(2 * whitened_means @ whitened_means.T)
        self.scale.copy_(self.weight * of_distances / _interaction(cosines).clamp(min=1e-6))

    def forward(self, features: Tensor, attributes: Tensor) -> Tensor:
        return self.scale * prompt_cosines(features, attributes)


def _interaction(scores: Tensor) -> Tensor:
    """Returns their spread, without what a whole row or column shares."""
    centred = scores - scores.mean(0)
    return (centred - centred.mean(1, keepdim=True)).std()
