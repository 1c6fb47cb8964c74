"""Implements `cgdl` (Sun et al., CVPR 2020), a ladder VAE with a Gaussian for each class.

An image is seen if it is reconstructed well and the classifier has evidence for some class.
"""

from typing import ClassVar

import torch
from torch import Tensor

from gcm_ray.methods.base import Learner, Phase, Updater, Verdict
from gcm_ray.methods.osr.base import STEP, ImageMethod
from gcm_ray.methods.osr.class_ladder import ClassLadder, LadderParams, Noise, squared_error
from gcm_ray.methods.osr.classifier import ImageClassifier
from gcm_ray.methods.osr.rejection import SPACE, Rejection, Source
from gcm_ray.methods.training_set import Shape
from gcm_ray.models import losses
from gcm_ray.models.draws import Draws
from gcm_ray.models.ladder import Gaussian


class Cgdl(ImageMethod[LadderParams]):
    """Trains the ladder by reconstruction + KL + classification, and rejects by its error."""

    name = "cgdl"
    version = 2
    params_type = LadderParams
    default_space: ClassVar = ImageClassifier.default_space | SPACE

    def __init__(self, params: LadderParams, shape: Shape) -> None:
        super().__init__(params, shape)
        self.ladder = ClassLadder(params, shape, z_size=0)
        self.rejection = Rejection(params, shape.seen, self.ladder.upward.size)

    def loss(self, pixels: Tensor, labels: Tensor, noise: Noise) -> dict[str, Tensor]:
        p, (*_, reconstruction, kl, classification) = (
            self.params,
            self.ladder(pixels, labels, noise),
        )
        loss = (
            reconstruction
            + p.kl_weight(self.steps_taken) * kl
            + p.classifier_weight * classification
        )
        return losses.logged(
            loss, reconstruction=reconstruction, kl_ladder=kl, classification=classification
        )

    def reconstruction_error(self, pixels: Tensor, top: Gaussian, rungs: list[Gaussian]) -> Tensor:
        return squared_error(pixels, self.ladder.decode(top.mean, rungs)[0])

    def judge(self, x: Tensor) -> Verdict:
        margins = self.rejection.forward(self._source, x)
        return self.open_verdict(margins.combined, margins.logits)

    @property
    def _source(self) -> Source:
        return Source(self, self.ladder.describe, self.reconstruction_error)

    @property
    def stages(self) -> tuple[str, str]:
        return f"{self.params.combine}(reconstruction, {self.params.evidence})", "softmax"

    def learners(self) -> dict[str, Learner]:
        return {"ladder": self.learner(self.ladder)}

    def phases(self) -> dict[str, Phase]:
        return {STEP: Phase(("ladder",), self.loss)}

    def learn(self, pixels: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        updater.update(STEP, pixels, labels, self.ladder.draw_noise(draws))

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        self.rejection.fit(self._source, *self.sampled(x, labels, generator))
