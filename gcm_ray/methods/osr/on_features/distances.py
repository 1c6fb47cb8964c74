"""Implements the baselines that measure distances in whitened space. They train no network."""

from typing import ClassVar, TypeVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat
from torch import Tensor

from gcm_ray.methods.base import Verdict
from gcm_ray.methods.osr.distances import DistanceParams, FeatureDistance, KnnScore, NeighbourParams
from gcm_ray.methods.osr.on_features import recipes
from gcm_ray.methods.osr.on_features.base import OnFeatures, WhitenedParams
from gcm_ray.methods.osr.scoring import Scored, ScoreParams
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.models.class_means import estimate_residual_variance, shrink_means
from gcm_ray.models.features import class_means
from gcm_ray.models.prototypes import squared_distances

# In units of `residual_norm`. On photographs, about 1% of known images are farther than this from
# their class, and all images of other domains are.
FAR_DISTANCE = 1.6


class NearestMeanParams(ScoreParams, WhitenedParams):
    """Holds what every distance in whitened space has."""


P = TypeVar("P", bound=NearestMeanParams)


class NearestMean(Scored[P], OnFeatures[P]):
    """Names the class with the nearest mean. A subclass gives `score`."""

    version = 2

    means: Tensor
    residual_norm: Tensor  # A new image's expected distance from its class. Only `fit` reads it.

    def __init__(self, params: P, shape: Shape) -> None:
        super().__init__(params, shape)
        self.register_buffer("means", torch.zeros(shape.seen, self.size))

    def prepare(self, train: TrainingSet) -> None:
        super().prepare(train)
        means, self.residual_norm = self.estimate_classes(train)
        self.means.copy_(means)

    def estimate_classes(self, train: TrainingSet) -> tuple[Tensor, Tensor]:
        """Returns the class means, corrected for their sizes, and the `residual_norm`."""
        x = self.embedded(train.features)

        def estimate() -> tuple[Tensor, Tensor]:
            means = class_means(x, train.labels, self.shape.seen)
            variance = estimate_residual_variance(x, train.labels, means)
            return shrink_means(means, train.labels.bincount(), variance), variance.sqrt()

        return self.once(x, "means", estimate)

    def classify(self, chunk: Tensor) -> tuple[Tensor, Tensor]:
        return chunk, -squared_distances(chunk, self.means) / 2


class MahalanobisParams(DistanceParams, NearestMeanParams):
    """Holds the parameters of `mahalanobis` on features."""


class Mahalanobis(FeatureDistance[MahalanobisParams], NearestMean[MahalanobisParams]):
    """Scores by the distance to the nearest mean, which with `unit_features` is an angle."""

    name = "mahalanobis"
    params_type = MahalanobisParams
    stages = ("mahalanobis", "nearest mean")
    default_space: ClassVar = OnFeatures.default_space | FeatureDistance.score_space

    def get_score_units(self) -> Tensor:
        norm = self.residual_norm
        return torch.ones_like(norm) if self.params.unit_features else norm

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        means = F.normalize(self.means) if self.params.unit_features else self.means
        return -squared_distances(self.vectors(features), means).amin(1).clamp(min=0).sqrt()


class KnnParams(NeighbourParams, NearestMeanParams):
    """Holds the parameters of `knn` on features."""


class Knn(KnnScore[KnnParams], NearestMean[KnnParams]):
    """Is `knn` on features."""

    params_type = KnnParams
    recipe_table = recipes.KNN
    stages = ("knn", "nearest mean")
    default_space: ClassVar = OnFeatures.default_space | KnnScore.score_space


class RelativeParams(NearestMeanParams):
    """Holds the weight of the plain distance beside the relative one."""

    absolute_weight: NonNegativeFloat
    """Over the number of seen classes, the plain distance's weight beside the relative one's 1."""
    divide_by_norm: bool
    """Whether the relative distance is divided by the norm of the image's whitened features."""

    after_training: ClassVar = ScoreParams.after_training | {"absolute_weight", "divide_by_norm"}


R = TypeVar("R", bound=RelativeParams)


class RelativeDistance(NearestMean[R]):
    """Sets the distance to an image's class against that under one Gaussian of all classes.

    Both are taken in the span of the class means, where the classes differ. With few classes, much
    of an unknown one lies outside that span, so the plain distance is a second test.
    """

    tests: ClassVar[tuple[int, ...]] = (2,)
    score_space: ClassVar = {"absolute_weight": {"low": 0, "high": 25}}

    axes: Tensor  # Of that span.
    spreads: Tensor  # Of all the classes' images along each axis.

    def __init__(self, params: R, shape: Shape) -> None:
        super().__init__(params, shape)
        rank = min(shape.seen - 1, self.size)
        self.register_buffer("axes", torch.zeros(self.size, rank))
        self.register_buffer("spreads", torch.ones(rank))

    def prepare(self, train: TrainingSet) -> None:
        super().prepare(train)
        centred, rank = self.means - self.means.mean(0), len(self.spreads)
        x = self.embedded(train.features)
        _, lengths, axes = self.once(x, "span", lambda: torch.linalg.svd(centred, False))
        self.axes.copy_(axes[:rank].T)
        self.spreads.copy_((1 + lengths[:rank].square() / len(centred)).sqrt())

    def distance_tests(self, x: Tensor, expected: Tensor) -> Tensor:
        """Returns both tests, for images whose class would have them look as `expected`."""
        centred = x - self.means.mean(0)
        gaps = x - expected
        relative = (centred @ self.axes / self.spreads).norm(dim=1) - (gaps @ self.axes).norm(dim=1)
        if self.params.divide_by_norm:
            relative = relative / centred.norm(dim=1).clamp(min=1e-12)
        return torch.stack([relative, -gaps.norm(dim=1)], dim=1)

    def get_score_units(self) -> Tensor:
        norm = self.residual_norm
        return torch.stack([torch.ones_like(norm) if self.params.divide_by_norm else norm, norm])

    def weighted(self, relative: Tensor, absolute: Tensor) -> Tensor:
        weight = self.params.absolute_weight / self.shape.seen
        score = relative + weight * absolute
        if self.params.divide_by_norm:  # That division alone would favour the farthest images.
            score = score - F.relu(-absolute - FAR_DISTANCE)
        return score / (1 + weight)


class RelativeMahalanobis(RelativeDistance[RelativeParams]):
    """Expects an image at its class's mean (after Ren et al., 2021)."""

    name = "relative-mahalanobis"
    params_type = RelativeParams
    stages = ("relative-mahalanobis", "nearest mean")
    default_space: ClassVar = OnFeatures.default_space | RelativeDistance.score_space

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        return self.distance_tests(features, self.means[logits.argmax(1)])

    def judge(self, x: Tensor) -> Verdict:
        tests, logits = self.standard_score(x)
        return self.open_verdict(self.weighted(*tests.unbind(1)), logits)
