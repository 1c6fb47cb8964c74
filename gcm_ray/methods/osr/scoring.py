"""Turns a classifier's features and logits into a margin, on pixels and on features alike."""

from abc import abstractmethod
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from gcm_ray.errors import DivergedError
from gcm_ray.methods.base import Params, Verdict
from gcm_ray.methods.osr.base import OpenSetMethod, well_classified
from gcm_ray.methods.osr.class_statistics import convert_to_units, scales_by_class, standardised
from gcm_ray.methods.training_set import Shape


class ScoreParams(Params):
    """Holds what every open-set score has."""

    by_class: bool
    """Whether tests are standardised on the predicted class, so that no hard class is rejected."""

    after_training: ClassVar = frozenset({"by_class"})


P = TypeVar("P", bound=ScoreParams)


class Scored(OpenSetMethod[P]):
    """Standardises a score. One subclass gives the classifier, and another gives `score`."""

    score_space: ClassVar[dict[str, Any]] = {}  # The score's part of a `default_space`.
    tests: ClassVar[tuple[int, ...]] = ()  # The shape of one image's score.

    size: int  # Of the features.
    score_scales: Tensor  # By class, the score's mean and standard deviation.

    def __init__(self, params: P, shape: Shape) -> None:
        super().__init__(params, shape)
        ones = torch.ones(shape.seen, *self.tests)
        self.register_buffer("score_scales", torch.stack([0 * ones, ones], dim=1))

    @abstractmethod
    def classify(self, chunk: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the features and the logits."""

    @abstractmethod
    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        """Returns each image's score, which is higher for seen."""

    def fit_score(self, features: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        """Fits what `score` needs to some training images, and returns their scores."""
        return self.score(features, logits)

    def get_score_units(self) -> Tensor | None:
        """Returns each test's fixed unit, or None to standardise on the training images."""
        return None

    def named_by(self, logits: Tensor) -> Tensor:
        """Returns the logits whose highest names the class."""
        return logits

    def describe(self, x: Tensor) -> list[Tensor]:
        return self.measure(x, "described", self.classify)

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        x, labels = self.sampled(x, labels, generator)
        features, logits = self.describe(x)
        if not logits.isfinite().all():
            raise DivergedError("the logits were not finite")
        scores, rows = self.fit_score(features, logits, labels), well_classified(logits, labels)
        scales = scales_by_class(scores, rows, by_class=self.params.by_class)
        if (units := self.get_score_units()) is not None:
            scales = convert_to_units(scales, scores, units)
        self.score_scales.copy_(scales)

    def standard_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns it with the logits."""
        features, logits = self.describe(x)
        return standardised(self.score(features, logits), self.score_scales, logits), logits

    def judge(self, x: Tensor) -> Verdict:
        margin, logits = self.standard_score(x)
        return self.open_verdict(margin, self.named_by(logits))
