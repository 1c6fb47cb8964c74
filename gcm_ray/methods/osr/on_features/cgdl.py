"""Implements `cgdl` on features (Sun et al., CVPR 2020): a VAE with a Gaussian for each class."""

from collections.abc import Callable
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from gcm_ray.methods.base import Learner, Phase, Updater, Verdict
from gcm_ray.methods.osr.on_features.base import OnFeatures, WhitenedParams
from gcm_ray.methods.osr.on_features.probe import Probe
from gcm_ray.methods.osr.rejection import SPACE, Described, Rejection, RejectionParams, Source
from gcm_ray.methods.training_set import Shape
from gcm_ray.methods.zsl.base import STEP, TrainingParams
from gcm_ray.models import losses
from gcm_ray.models.draws import Draws
from gcm_ray.models.gcm import sample
from gcm_ray.models.networks import perceptron


class FeatureCgdlParams(RejectionParams, WhitenedParams, TrainingParams):
    """Adds the width of the VAE."""

    hidden_size: PositiveInt
    """The width of the networks."""


class FeatureCgdl(OnFeatures[FeatureCgdlParams]):
    """Trains by reconstruction + KL + classification, and rejects by its error and evidence."""

    name = "cgdl"
    params_type = FeatureCgdlParams
    default_space: ClassVar = Probe.default_space | SPACE

    def __init__(self, params: FeatureCgdlParams, shape: Shape) -> None:
        super().__init__(params, shape)
        self.encoder = perceptron(self.size, params.hidden_size, 2 * params.class_size)
        self.decoder = perceptron(params.class_size, params.hidden_size, self.size)
        self.prior_means = nn.Embedding(shape.seen, params.class_size)
        self.classifier = nn.Linear(params.class_size, shape.seen)
        self.rejection = Rejection(params, shape.seen, self.size, is_shared=True)

    def loss(self, x: Tensor, labels: Tensor, noise: Tensor) -> dict[str, Tensor]:
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        y = sample(mean, log_variance, noise)
        reconstruction = losses.reconstruction(self.decoder(y), x, bounded=False)
        kl = losses.kl_from_prior(mean - self.prior_means(labels), log_variance)
        classification = F.cross_entropy(self.classifier(y), labels)
        loss = reconstruction + kl + self.params.classifier_weight * classification
        return losses.logged(
            loss, reconstruction=reconstruction, kl=kl, classification=classification
        )

    def reconstruction_error(self, x: Tensor, y: Tensor) -> Tensor:
        return F.mse_loss(self.decoder(y), x, reduction="none").sum(1)

    def _describe(self, x: Tensor, distance: Callable[..., Tensor] | None) -> Described:
        y = self.encoder(x)[:, : self.params.class_size]
        far = distance(x, y) if distance else y[:, :0]
        return Described(y, F.normalize(x), self.classifier(y), far)

    @property
    def _source(self) -> Source:
        return Source(self, self._describe, self.reconstruction_error)

    def judge(self, x: Tensor) -> Verdict:
        margins = self.rejection.forward(self._source, x)
        return self.open_verdict(margins.combined, margins.logits)

    @property
    def stages(self) -> tuple[str, str]:
        return f"{self.params.combine}(reconstruction, {self.params.evidence})", "softmax"

    def learners(self) -> dict[str, Learner]:
        networks = nn.ModuleList([self.encoder, self.decoder, self.prior_means, self.classifier])
        return {"vae": Learner(networks, self.params.lr, 0.9)}

    def phases(self) -> dict[str, Phase]:
        return {STEP: Phase(("vae",), self.loss)}

    def step(self, kind: str, x: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        rows = draws.rows(len(x))
        updater.update(STEP, x[rows], labels[rows], draws.normal(self.params.class_size))

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        self.rejection.fit(self._source, *self.sampled(x, labels, generator))
