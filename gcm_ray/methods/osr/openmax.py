"""Implements `openmax` (Bendale and Boult, CVPR 2016).

A Weibull is fitted to each class's largest distances from its mean logit vector. An image's
highest logits are lowered by how far into that tail it lies, and what they lose goes to "unknown".
The margin is the log odds of the best seen class after that.
"""

from typing import ClassVar, TypeVar

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from gcm_ray.methods.osr.base import log_odds, well_classified
from gcm_ray.methods.osr.classifier import ClassifierParams, ImageClassifier
from gcm_ray.methods.osr.scoring import Scored, ScoreParams
from gcm_ray.methods.training_set import Shape


class TailParams(ScoreParams):
    """Holds the parameters of OpenMax's Weibull tails."""

    tail_size: int = Field(ge=2)
    """How many of a class's largest distances its Weibull is fitted to."""
    revised_classes: PositiveInt
    """How many of an image's highest logits are revised."""

    after_training: ClassVar = ScoreParams.after_training | {"tail_size", "revised_classes"}


P = TypeVar("P", bound=TailParams)


class OpenMaxScore(Scored[P]):
    """Moves part of an outlying image's highest logits to "unknown"."""

    name = "openmax"
    stages = ("weibull", "softmax")
    score_space: ClassVar = {
        "tail_size": {"low": 5, "high": 500, "log": True},
        "revised_classes": [1, 2, 3, 10],
    }

    means: Tensor
    weibulls: Tensor  # Shape and scale, by class.

    def __init__(self, params: P, shape: Shape) -> None:
        super().__init__(params, shape)
        self.register_buffer("means", torch.zeros(shape.seen, shape.seen))
        self.register_buffer("weibulls", torch.ones(shape.seen, 2))

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        # The tail is the class's most extreme images, so a sample of them would not do.
        (logits,) = self.measure(x, "logits", lambda chunk: self.classify(chunk)[1:])
        if logits.isfinite().all():
            self._fit_tails(logits, labels)
        super().fit(x, labels, generator)

    def _fit_tails(self, logits: Tensor, labels: Tensor) -> None:
        from scipy.stats import weibull_min  # A second to import, which other methods are spared.

        for label, rows in enumerate(well_classified(logits, labels)):
            members = logits[rows]
            self.means[label] = members.mean(0)
            distances = (members - self.means[label]).norm(dim=1).clamp(min=1e-6)
            tail = distances.topk(min(self.params.tail_size, len(members))).values.double().cpu()
            shape, scale = 1.0, 1.0  # Equal distances give a Weibull nothing to fit.
            if tail[0] > 1.001 * tail[-1]:
                shape, _, scale = weibull_min.fit((tail / tail[0]).numpy(), floc=0)
            self.weibulls[label] = torch.tensor([shape, scale * float(tail[0])])

    def named_by(self, logits: Tensor) -> Tensor:
        shape, scale = self.weibulls.unbind(1)
        distances = torch.cdist(logits, self.means, compute_mode="donot_use_mm_for_euclid_dist")
        outlying = 1 - torch.exp(-((distances / scale) ** shape))
        revised = min(self.params.revised_classes, self.shape.seen)
        rank = logits.argsort(dim=1, descending=True).argsort(dim=1)
        return logits - logits * outlying * (1 - rank / revised).clamp(min=0)

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        kept = self.named_by(logits)
        with_unknown = torch.cat([kept, (logits - kept).sum(1, keepdim=True)], dim=1)
        return log_odds(with_unknown, kept.argmax(1))


class OpenMaxParams(TailParams, ClassifierParams):
    """Holds the parameters of `openmax` on pixels."""


class OpenMax(OpenMaxScore[OpenMaxParams], ImageClassifier[OpenMaxParams]):
    """Is `openmax` on pixels."""

    version = 3
    params_type = OpenMaxParams
    default_space: ClassVar = ImageClassifier.default_space | OpenMaxScore.score_space
