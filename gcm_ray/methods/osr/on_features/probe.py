"""Implements the baselines that score a linear classifier's logits."""

from typing import ClassVar, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from gcm_ray.methods.base import Learner, Phase, Updater
from gcm_ray.methods.osr.on_features import recipes
from gcm_ray.methods.osr.on_features.base import OnFeatures, WhitenedParams
from gcm_ray.methods.osr.openmax import OpenMaxScore, TailParams
from gcm_ray.methods.osr.scoring import Scored, ScoreParams
from gcm_ray.methods.osr.softmax import (
    ConfidenceScore,
    EnergyScore,
    EnergyScoreParams,
    MaxLogitScore,
)
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.methods.zsl.base import STEP, TrainingParams
from gcm_ray.models.draws import Draws
from gcm_ray.models.networks import Dense


class ProbeParams(ScoreParams, WhitenedParams, TrainingParams):
    """Holds what every score of the linear classifier has."""


P = TypeVar("P", bound=ProbeParams)


class Probe(Scored[P], OnFeatures[P]):
    """Trains a linear layer by class-balanced cross-entropy. A subclass gives `score`."""

    version = 2
    trained_as = "probe"
    default_space: ClassVar = OnFeatures.default_space | {
        "lr": {"low": 1e-4, "high": 3e-2, "log": True}
    }

    def __init__(self, params: P, shape: Shape) -> None:
        super().__init__(params, shape)
        self.classifier = Dense(self.size, shape.seen)

    def prepare(self, train: TrainingSet) -> None:
        super().prepare(train)
        self._class_weights = len(train.labels) / (self.shape.seen * train.labels.bincount())

    def get_score_units(self) -> Tensor:
        return torch.ones((), device=self.device)

    def classify(self, chunk: Tensor) -> tuple[Tensor, Tensor]:
        return chunk, self.classifier(chunk)

    def learners(self) -> dict[str, Learner]:
        return {"classifier": Learner(self.classifier, self.params.lr, 0.9)}

    def phases(self) -> dict[str, Phase]:
        return {STEP: Phase(("classifier",), self._terms)}

    def _terms(self, x: Tensor, labels: Tensor) -> dict[str, Tensor]:
        losses = F.cross_entropy(self.classifier(x), labels, reduction="none")
        return {"loss": (self._class_weights[labels] * losses).mean()}

    def step(self, kind: str, x: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        rows = draws.rows(len(x))
        updater.update(STEP, x[rows], labels[rows])


class Confidence(ConfidenceScore[ProbeParams], Probe[ProbeParams]):
    """Is `softmax` on features."""

    params_type = ProbeParams


class MaxLogit(MaxLogitScore[ProbeParams], Probe[ProbeParams]):
    """Is `max-logit` on features."""

    params_type = ProbeParams


class EnergyParams(EnergyScoreParams, ProbeParams):
    """Holds the parameters of `energy` on features."""


class Energy(EnergyScore[EnergyParams], Probe[EnergyParams]):
    """Is `energy` on features."""

    params_type = EnergyParams
    default_space: ClassVar = Probe.default_space | EnergyScore.score_space


class OpenMaxParams(TailParams, ProbeParams):
    """Holds the parameters of `openmax` on features."""


class OpenMax(OpenMaxScore[OpenMaxParams], Probe[OpenMaxParams]):
    """Is `openmax` on features."""

    params_type = OpenMaxParams
    recipe_table = recipes.OPENMAX
    default_space: ClassVar = Probe.default_space | OpenMaxScore.score_space
