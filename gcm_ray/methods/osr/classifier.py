"""Trains the plain classifier that the open-set baselines on pixels share."""

from typing import ClassVar, TypeVar

import torch.nn.functional as F
from torch import Tensor, nn

from gcm_ray.methods.base import Learner, Phase, Updater
from gcm_ray.methods.osr.base import STEP, ImageMethod, ImageParams
from gcm_ray.methods.osr.scoring import Scored, ScoreParams
from gcm_ray.methods.training_set import Shape
from gcm_ray.models.draws import Draws
from gcm_ray.models.ladder import Upward


class ClassifierParams(ScoreParams, ImageParams):
    """Holds what every score of the classifier has."""


P = TypeVar("P", bound=ClassifierParams)


class ImageClassifier(Scored[P], ImageMethod[P]):
    """Trains the ladder's encoder and a linear layer by cross-entropy. A subclass gives `score`."""

    trained_as = "classifier"
    default_space: ClassVar = {
        "lr": {"low": 2e-4, "high": 1e-2, "log": True},
        "by_class": [True, False],
    }

    def __init__(self, params: P, shape: Shape) -> None:
        super().__init__(params, shape)
        self.upward = Upward(shape.features, params.levels(), pooled=params.is_pooled)
        self.size = self.upward.size
        self.classifier = nn.Linear(self.size, shape.seen)

    def classify(self, chunk: Tensor) -> tuple[Tensor, Tensor]:
        features = self.upward.features(self.upward(chunk))
        return features, self.classifier(features)

    def logits(self, pixels: Tensor) -> Tensor:
        return self.classify(pixels)[1]

    def learners(self) -> dict[str, Learner]:
        return {"classifier": self.learner(nn.ModuleList([self.upward, self.classifier]))}

    def phases(self) -> dict[str, Phase]:
        return {STEP: Phase(("classifier",), self._terms)}

    def _terms(self, pixels: Tensor, labels: Tensor) -> dict[str, Tensor]:
        return {"loss": F.cross_entropy(self.logits(pixels), labels)}

    def learn(self, pixels: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        updater.update(STEP, pixels, labels)
