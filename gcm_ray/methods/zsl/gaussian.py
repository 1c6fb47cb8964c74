"""Implements `gaussian`, the closed-form yardstick: a GCM whose generator is linear.

logit(x, c) = −(x − μ_c)ᵀ Σ⁻¹ (x − μ_c), with one shrunk within-class covariance Σ, and unseen
means regressed from attributes.
"""

from typing import ClassVar

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from gcm_ray.methods.base import Method, Verdict
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.methods.zsl import recipes
from gcm_ray.methods.zsl.anchoring import (
    PromptTerm,
    PrototypeParams,
    check_has_means,
    class_prototypes,
    with_features,
)
from gcm_ray.methods.zsl.base import FeatureParams
from gcm_ray.models.features import Projection, Scaler, class_means
from gcm_ray.models.prototypes import Doubt, squared_distances
from gcm_ray.models.unlabelled import MeanShift, sample_rows


class GaussianParams(FeatureParams, PrototypeParams):
    """Holds the parameters of the scaling and of the prototypes."""

    components: NonNegativeInt
    """The whitened components to keep, or 0 for all."""

    after_training: ClassVar = frozenset(PrototypeParams.model_fields)


class Gaussian(Method[GaussianParams]):
    """Classifies by the Mahalanobis distance to each class's prototype. It has no epochs."""

    name = "gaussian"
    version = 2
    params_type = GaussianParams
    stages = ("mahalanobis", "mahalanobis")
    recipe_table, recipe_datasets = recipes.GAUSSIAN, recipes.DATASETS
    takes_new_classes = True
    min_folds = 4  # They cost little, and the best prototypes of one fold seldom suit the others.
    default_space: ClassVar = {
        "shrinkage": {"low": 0.1, "high": 10, "log": True},
        "ridge": {"low": 0.01, "high": 1, "log": True},
        "kernel_gamma": {"low": 0.03, "high": 3, "log": True},
        "pooling": {"low": 0, "high": 0.6},
        "extrapolation": {"low": 0.9, "high": 1.5},
        "doubt": {"low": 0, "high": 1},
        "prompt_weight": {"low": 0.03, "high": 3, "log": True},
    }

    means: Tensor
    seen_means: Tensor  # Before pooling. With `attributes`, they place a class that is added later.
    attributes: Tensor

    def __init__(self, params: GaussianParams, shape: Shape) -> None:
        super().__init__(params, shape)
        size = min(params.components or shape.features, shape.features)
        self.scaler = Scaler(shape.features, params.scaling)
        self.whitener = Projection(shape.features, size)
        self.doubt = Doubt(size, shape.seen, params.doubt)
        self.shift = MeanShift(shape.unseen)
        self.prompt = PromptTerm(params.prompt_weight) if params.prompted else None
        self.register_buffer("means", torch.zeros(shape.classes, size))
        self.register_buffer("seen_means", torch.zeros(shape.seen, size))
        self.register_buffer("attributes", torch.zeros(shape.classes, shape.attributes))

    def prepare(self, train: TrainingSet) -> None:
        self.scaler.fit(train.features)
        train.whiten(self.whitener, self.params.scaling, self.params.shrinkage)
        x, seen = self.embedded(train.features), self.shape.seen
        self.seen_means.copy_(
            self.once(x, "means", lambda: self.whitener(class_means(x, train.labels, seen)))
        )
        self.attributes.copy_(train.attributes)
        means, errors = class_prototypes(self.params, self.seen_means, self.attributes)
        self.means.copy_(means)
        self.doubt.fit(errors)
        rows = sample_rows(train.labels)
        sampled = self.once(x, "sample", lambda: self.whitener(x[rows]))
        self.shift.fit(sampled - self.seen_means[train.labels[rows]], errors)
        if self.prompt is not None:
            self.prompt.fit(self.seen_means, train)

    def place_classes(self, added: Tensor, generator: torch.Generator) -> None:
        check_has_means(self.seen_means)
        self.attributes[-len(added) :] = added
        means, _ = class_prototypes(self.params, self.seen_means, self.attributes)
        self.means[-len(added) :] = means[-len(added) :]

    def use_unlabelled(self, x: Tensor) -> None:
        check_has_means(self.seen_means)
        self.means[self.shape.seen :] += self.shift(*self._parts(x), self.means, self.doubt)

    def embed(self, features: Tensor) -> Tensor:
        return self.scaler.forward(features)

    def for_judging(self, features: Tensor) -> Tensor:
        return with_features(self, features) if self.prompt else self.embedded(features)

    def _parts(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns the whitened features, and what the prompt adds to each class's score."""
        size = self.shape.features
        whitened = self.once(x, "whitened", lambda: self.whitener(x[:, :size]))
        return whitened, self.prompt(x[:, size:], self.attributes) if self.prompt else None

    def judge(self, x: Tensor) -> Verdict:
        (whitened, bonus), seen = self._parts(x), self.shape.seen
        logits = -squared_distances(whitened, self.means)
        doubted = squared_distances(self.doubt(whitened), self.doubt(self.means[seen:]))
        logits[:, seen:] += (1 - self.shift.certainty) * doubted
        return self.verdict_from(logits if bonus is None else logits + bonus)
