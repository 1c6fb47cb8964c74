"""Provides what CGDL and open-set GCM-CF share: a ladder VAE whose top latent y has a class."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from gcm_ray.methods.osr.base import ImageParams
from gcm_ray.methods.osr.rejection import Described, RejectionParams
from gcm_ray.methods.training_set import Shape
from gcm_ray.models import losses
from gcm_ray.models.draws import Draws
from gcm_ray.models.ladder import Gaussian, Ladder

# From pixels, their top latent and their rungs, to how badly the model explains each image.
Distance = Callable[[Tensor, Gaussian, list[Gaussian]], Tensor]


class LadderParams(RejectionParams, ImageParams):
    """Holds the parameters of the ladder."""

    decoder_width: PositiveInt
    """The channels of the downward path's first level."""
    rungs: NonNegativeInt
    """How many levels below the top connect sideways."""
    kl_warmup: NonNegativeInt
    """The steps over which every KL term rises from 0."""

    idle_when: ClassVar = ImageParams.idle_when | RejectionParams.idle_when

    def kl_weight(self, steps_taken: Tensor) -> Tensor:
        return (steps_taken / max(self.kl_warmup, 1)).clamp(max=1)


class Noise(NamedTuple):
    """Holds a batch's draws for each rung's latent and for the top one."""

    rungs: list[Tensor]
    top: Tensor


class Pass(NamedTuple):
    """Holds what one pass up and down the ladder gives: latents, pixels and CGDL's three terms."""

    top: Gaussian
    rungs: list[Gaussian]
    logits: Tensor  # Of the pixels.
    reconstruction: Tensor
    kl: Tensor  # Of y from its class's prior, and of each rung from the path above it.
    classification: Tensor


class ClassLadder(Ladder):
    """Adds to the ladder each class's prior mean of y, and the classifier that reads y."""

    def __init__(self, params: LadderParams, shape: Shape, z_size: int) -> None:
        levels, self.y_size, self.z_size = (
            params.levels(params.decoder_width),
            params.class_size,
            z_size,
        )
        super().__init__(
            shape.features, levels, self.y_size, z_size, params.rungs, pooled=params.is_pooled
        )
        self.prior_means = nn.Parameter(torch.randn(shape.seen, self.y_size))
        self.classifier = nn.Linear(self.y_size, shape.seen)

    def draw_noise(self, draws: Draws) -> Noise:
        rungs = [draws.normal(*shape) for shape in self.rung_shapes]
        return Noise(rungs, draws.normal(self.y_size + self.z_size))

    def forward(self, pixels: Tensor, labels: Tensor, noise: Noise) -> Pass:
        (top, rungs), size = self.encode(pixels), self.y_size
        latent = top.sample(noise.top)
        logits, merged = self.decode(latent, rungs, noise.rungs)
        prior_means = F.embedding(labels, self.prior_means)
        kl = losses.kl_between(top.mean[:, :size], top.variance[:, :size], prior_means, 1.0)
        for posterior, prior in merged:
            kl = kl + losses.kl_between(*posterior, *prior)
        classification = F.cross_entropy(self.classifier(latent[:, :size]), labels)
        reconstruction = losses.reconstruction(logits, pixels, bounded=True)
        return Pass(top, rungs, logits, reconstruction, kl, classification)

    def describe(self, pixels: Tensor, distance: Distance | None) -> Described:
        maps = self.upward(pixels)
        top, rungs = self.posterior(maps)
        y, features = top.mean[:, : self.y_size], F.normalize(self.upward.features(maps))
        far = distance(pixels, top, rungs) if distance else y[:, :0]
        return Described(y, features, self.classifier(y), far)


def squared_error(pixels: Tensor, logits: Tensor) -> Tensor:
    return (logits.sigmoid() - pixels).square().sum((1, 2, 3))
