"""Implements the baselines that score an image by its features' distance from the training set."""

from typing import ClassVar, TypeVar

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor

from gcm_ray.methods.osr.base import CHUNK, well_classified
from gcm_ray.methods.osr.class_statistics import fit_gaussians, nearest_gaussian
from gcm_ray.methods.osr.classifier import ClassifierParams, ImageClassifier
from gcm_ray.methods.osr.scoring import Scored, ScoreParams
from gcm_ray.methods.training_set import Shape


class DistanceParams(ScoreParams):
    """Holds what every distance has."""

    unit_features: bool
    """Whether features are scaled to unit length first."""

    after_training: ClassVar = ScoreParams.after_training | {"unit_features"}


P = TypeVar("P", bound=DistanceParams)


class FeatureDistance(Scored[P]):
    """Gives a distance the features in the form that it measures."""

    score_space: ClassVar = {"unit_features": [True, False]}

    def vectors(self, features: Tensor) -> Tensor:
        if not self.params.unit_features:
            return features
        return self.once(features, "unit", lambda: F.normalize(features))


class MahalanobisParams(DistanceParams, ClassifierParams):
    """Holds the parameters of the classes' Gaussians."""

    shared_covariance: bool
    """Whether the classes have one covariance, or each its own."""
    shrinkage: float = Field(ge=1e-6)
    """Times the mean variance, added to a covariance."""

    after_training: ClassVar = DistanceParams.after_training | {"shared_covariance", "shrinkage"}


class Mahalanobis(FeatureDistance[MahalanobisParams], ImageClassifier[MahalanobisParams]):
    """Scores by the Mahalanobis distance to the nearest class (Lee et al., NeurIPS 2018)."""

    name = "mahalanobis"
    params_type = MahalanobisParams
    stages = ("mahalanobis", "softmax")
    default_space: ClassVar = {
        **ImageClassifier.default_space,
        **FeatureDistance.score_space,
        "shared_covariance": [True, False],
    }

    centres: Tensor
    whitening: Tensor

    def __init__(self, params: MahalanobisParams, shape: Shape) -> None:
        super().__init__(params, shape)
        size, count = self.size, 1 if params.shared_covariance else shape.seen
        self._setting = params.shared_covariance, params.shrinkage
        self.register_buffer("centres", torch.zeros(shape.seen, size))
        self.register_buffer("whitening", torch.zeros(count, size, size))

    def fit_score(self, features: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        vectors, by_class = self.vectors(features), list(well_classified(logits, labels))
        is_shared, shrinkage = self._setting
        self.centres, self.whitening = self.once(
            vectors,
            ("fit", self._setting),
            lambda: fit_gaussians(vectors, by_class, shrinkage, is_shared=is_shared),
        )
        return self.score(features, logits)

    def squared_distance(self, features: Tensor) -> Tensor:
        vectors, gaussians = self.vectors(features), (self.centres, self.whitening)
        return self.once(vectors, self._setting, lambda: nearest_gaussian(vectors, *gaussians))

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        return -self.squared_distance(features).sqrt()


class RelativeMahalanobis(Mahalanobis):
    """Scores by its square, less that under one Gaussian of all classes (Ren et al., 2021)."""

    name = "relative-mahalanobis"
    stages = ("relative-mahalanobis", "softmax")

    common_centre: Tensor
    common_whitening: Tensor

    def __init__(self, params: MahalanobisParams, shape: Shape) -> None:
        super().__init__(params, shape)
        self.register_buffer("common_centre", torch.zeros_like(self.centres[:1]))
        self.register_buffer("common_whitening", torch.zeros_like(self.whitening[:1]))

    def fit_score(self, features: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        vectors, shrinkage = self.vectors(features), self.params.shrinkage
        every = [torch.arange(len(vectors), device=vectors.device)]
        self.common_centre, self.common_whitening = self.once(
            vectors, ("common", shrinkage), lambda: fit_gaussians(vectors, every, shrinkage)
        )
        return super().fit_score(features, logits, labels)

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        common = nearest_gaussian(self.vectors(features), self.common_centre, self.common_whitening)
        return common - self.squared_distance(features)


class NeighbourParams(DistanceParams):
    """Holds the number of neighbours."""

    neighbours: PositiveInt
    """k: the distance is to the k-th nearest training image."""

    after_training: ClassVar = DistanceParams.after_training | {"neighbours"}


K = TypeVar("K", bound=NeighbourParams)


class KnnScore(FeatureDistance[K]):
    """Scores by the distance to the k-th nearest sampled training image (Sun et al., ICML 2022)."""

    name = "knn"
    score_space: ClassVar = FeatureDistance.score_space | {"neighbours": [1, 5, 25]}

    bank: Tensor
    count: Tensor  # Of the bank's rows that are filled. Small classes leave some empty.

    def __init__(self, params: K, shape: Shape) -> None:
        super().__init__(params, shape)
        rows = min(shape.images, self.fit_quota * shape.seen)
        self.register_buffer("bank", torch.zeros(rows, self.size))
        self.register_buffer("count", torch.tensor(0))

    def _distance(self, features: Tensor, place: int) -> Tensor:
        vectors, bank = self.vectors(features), self.bank[: int(self.count)]
        chunks = (torch.cdist(rows, bank) for rows in vectors.split(CHUNK))
        distances = (each.kthvalue(min(place, len(bank))).values for each in chunks)
        return self.once(vectors, ("neighbour", place), lambda: torch.cat([*distances]))

    def fit_score(self, features: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        self.bank[: len(features)] = self.vectors(features)
        self.count.fill_(len(features))
        return -self._distance(features, self.params.neighbours + 1)  # The nearest is itself.

    def score(self, features: Tensor, logits: Tensor) -> Tensor:
        return -self._distance(features, self.params.neighbours)


class KnnParams(NeighbourParams, ClassifierParams):
    """Holds the parameters of `knn` on pixels."""


class Knn(KnnScore[KnnParams], ImageClassifier[KnnParams]):
    """Is `knn` on pixels."""

    params_type = KnnParams
    stages = ("knn", "softmax")
    default_space: ClassVar = ImageClassifier.default_space | KnnScore.score_space
