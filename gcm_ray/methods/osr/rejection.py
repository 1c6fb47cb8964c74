"""Turns a VAE's distance and its classifier's evidence into one margin.

CGDL's rule takes the smaller of two standardised tests. The weighted sum, the scales by class and
every kind of evidence but `gaussian` are ours.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from gcm_ray.errors import DivergedError
from gcm_ray.methods.osr.base import OpenSetMethod, log_odds, well_classified
from gcm_ray.methods.osr.class_statistics import (
    fit_gaussians,
    nearest_gaussian,
    scales_by_class,
    standardised,
)
from gcm_ray.methods.osr.scoring import ScoreParams

LATENT_SHRINKAGE = 0.01
FEATURE_SHRINKAGE = 0.1


class RejectionParams(ScoreParams):
    """Holds the parameters of y and of the tests that reject unknown images."""

    class_size: PositiveInt
    """The size of y."""
    classifier_weight: PositiveFloat
    """The weight of the cross-entropy of the classifier that reads y."""
    evidence: Literal["gaussian", "features", "softmax", "logit", "features+logit"]
    """The classifier's test: Mahalanobis on y or on `features`, log odds, or the top `logit`."""
    combine: Literal["min", "sum"]
    """Whether the margin is the smaller of distance and evidence, or their weighted sum."""
    distance_weight: float = Field(ge=0, le=1)
    """The distance's share of that sum."""

    idle_when: ClassVar = {"distance_weight": {"combine": "min"}}
    after_training: ClassVar = frozenset({"evidence", "by_class", "combine", "distance_weight"})


# The part of a `default_space` that is theirs.
SPACE = {
    "evidence": ["gaussian", "features", "softmax", "logit", "features+logit"],
    "combine": ["min", "sum"],
    "distance_weight": {"low": 0, "high": 1},
}


class Described(NamedTuple):
    """Holds what the tests read of some images."""

    y: Tensor
    features: Tensor  # Those that y is read from, at unit length.
    logits: Tensor
    distance: Tensor  # How badly the model explains each image.


class Source(NamedTuple):
    """Gives the tests their method, and what its model makes of a chunk of images."""

    method: OpenSetMethod[Any]
    describe: Callable[[Tensor, Any], Described]  # It is given `distance`, or None to skip that.
    distance: Callable[..., Tensor]
    setting: Hashable = None  # What `distance` reads of the parameters that follow training.


class Margins(NamedTuple):
    """Holds the two standardised tests, higher for seen, with their combination and the logits."""

    combined: Tensor
    logits: Tensor
    nearness: Tensor
    evidence: Tensor


class Rejection(nn.Module):
    """Keeps each class's Gaussian and each test's scale, as fitted on training images."""

    class_means: Tensor  # Of y.
    centres: Tensor  # With `whitening`, each class's Gaussian over y or over the features.
    whitening: Tensor
    test_scales: Tensor  # By class, each test's mean and standard deviation.

    def __init__(
        self, params: RejectionParams, seen: int, features: int, *, is_shared: bool = False
    ) -> None:
        """With `is_shared`, the classes have one covariance."""
        super().__init__()
        self._is_shared = is_shared
        self.params, self._kinds = params, params.evidence.split("+")
        # y keeps only what tells the seen classes apart. The map below it keeps more.
        self._on_features = "features" in self._kinds
        y_size = params.class_size
        size = features if self._on_features else y_size
        self.register_buffer("class_means", torch.zeros(seen, y_size))
        self.register_buffer("centres", torch.zeros(seen, size))
        self.register_buffer("whitening", torch.zeros(1 if is_shared else seen, size, size))
        self.register_buffer("test_scales", torch.ones(seen, 2, 1 + len(self._kinds)))

    def _tests(self, source: Source, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the distance and each kind of evidence, higher for seen, and the logits."""
        method, passed = source.method, lambda chunk: source.describe(chunk, source.distance)
        y, features, logits, distance = method.measure(x, ("tests", source.setting), passed)
        described = features if self._on_features else y

        def evidence(kind: str) -> Tensor:
            if kind == "logit":
                return logits.amax(1)
            if kind == "softmax":
                return log_odds(logits, logits.argmax(1))
            gaussians = self.centres, self.whitening
            return -method.once(x, kind, lambda: nearest_gaussian(described, *gaussians)).sqrt()

        return torch.stack([-distance, *map(evidence, self._kinds)], dim=1), logits

    def fit(self, source: Source, x: Tensor, labels: Tensor) -> None:
        method = source.method
        y, features, logits, _ = method.measure(x, "described", lambda c: source.describe(c, None))
        if not y.isfinite().all():
            raise DivergedError("the latents were not finite")
        by_class = list(well_classified(logits, labels))
        self.class_means.copy_(torch.stack([y[rows].double().mean(0) for rows in by_class]))
        vectors = features if self._on_features else y
        shrinkage = FEATURE_SHRINKAGE if self._on_features else LATENT_SHRINKAGE
        fitted = partial(fit_gaussians, vectors, by_class, shrinkage, is_shared=self._is_shared)
        self.centres, self.whitening = method.once(vectors, "fit", fitted)
        tests, _ = self._tests(source, x)
        self.test_scales.copy_(scales_by_class(tests, by_class, by_class=self.params.by_class))

    def forward(self, source: Source, x: Tensor) -> Margins:
        tests, logits = self._tests(source, x)
        tests = standardised(tests, self.test_scales, logits)
        nearness, evidence = tests[:, 0], tests[:, 1:].mean(1)
        if self.params.combine == "min":
            combined = torch.minimum(nearness, evidence)
        else:
            combined = torch.lerp(evidence, nearness, self.params.distance_weight)
        return Margins(combined, logits, nearness, evidence)
