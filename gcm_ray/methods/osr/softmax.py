"""Implements the baselines that score an image by the classifier's logits l alone."""

from typing import ClassVar, TypeVar

from pydantic import PositiveFloat
from torch import Tensor

from gcm_ray.methods.osr.base import log_odds
from gcm_ray.methods.osr.classifier import ClassifierParams, ImageClassifier
from gcm_ray.methods.osr.scoring import Scored, ScoreParams


class EnergyScoreParams(ScoreParams):
    """Holds the energy's temperature."""

    energy_temperature: PositiveFloat
    """T, which divides the logits in the energy."""

    after_training: ClassVar = ScoreParams.after_training | {"energy_temperature"}


P = TypeVar("P", bound=ScoreParams)
E = TypeVar("E", bound=EnergyScoreParams)


class ConfidenceScore(Scored[P]):
    """Scores by the log odds of the best class (Hendrycks and Gimpel, ICLR 2017)."""

    name = "softmax"
    stages = ("confidence", "softmax")

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        return log_odds(logits, logits.argmax(1))


class MaxLogitScore(Scored[P]):
    """Scores by max l (Vaze et al., ICLR 2022)."""

    name = "max-logit"
    stages = ("max-logit", "softmax")

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        return logits.amax(1)


class EnergyScore(Scored[E]):
    """Scores by T·log Σ exp(l / T) (Liu et al., NeurIPS 2020)."""

    name = "energy"
    stages = ("energy", "softmax")
    score_space: ClassVar = {"energy_temperature": {"low": 0.25, "high": 16, "log": True}}

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        temperature = self.params.energy_temperature
        return temperature * (logits / temperature).logsumexp(1)


class SoftmaxConfidence(ConfidenceScore[ClassifierParams], ImageClassifier[ClassifierParams]):
    """Is `softmax` on pixels."""

    version = 3
    params_type = ClassifierParams


class MaxLogit(MaxLogitScore[ClassifierParams], ImageClassifier[ClassifierParams]):
    """Is `max-logit` on pixels."""

    params_type = ClassifierParams


class EnergyParams(EnergyScoreParams, ClassifierParams):
    """Holds the parameters of `energy` on pixels."""


class Energy(EnergyScore[EnergyParams], ImageClassifier[EnergyParams]):
    """Is `energy` on pixels."""

    params_type = EnergyParams
    default_space: ClassVar = ImageClassifier.default_space | EnergyScore.score_space
