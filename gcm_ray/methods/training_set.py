"""Keeps a fold's training images on a device, with the statistics that its trials share."""

import math
import weakref
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gcm_ray.data.dataset import Development
from gcm_ray.data.folds import UNKNOWN, Fold
from gcm_ray.models import features
from gcm_ray.models.features import Projection, Scaler, Scaling

# Of the features' variance. Less, as with one image a class, would whiten them to any size.
MIN_WITHIN_SHARE = 1e-3


@dataclass(frozen=True)
class Shape:
    """Gives the sizes that a method needs to build its networks."""

    images: int
    features: int  # For pictures, their channels.
    attributes: int
    classes: int
    seen: int
    withheld: int = 0  # By a calibration fold, which still takes as many steps as its refit.

    def count_steps(self, batch_size: int) -> int:
        """Returns the number of batches in an epoch."""
        return math.ceil((self.images + self.withheld) / batch_size)

    @property
    def unseen(self) -> int:
        return self.classes - self.seen


class TrainingSet:
    """Holds a fold's features, labels and attributes as tensors, with the seen classes first."""

    def __init__(self, data: Development, fold: Fold, device: torch.device) -> None:
        self.device = device
        self.features = torch.from_numpy(data.samples.features[fold.train]).to(device)
        labels = np.searchsorted(fold.seen, data.samples.labels[fold.train])
        self.labels = torch.from_numpy(labels).to(device)
        self.attributes = torch.from_numpy(data.attributes[fold.classes]).to(device)
        if UNKNOWN in fold.unseen:  # The placeholder class is the average seen class.
            self.attributes[-1] = F.normalize(self.attributes[:-1].mean(0), dim=0)
        classes, attributes = self.attributes.shape
        withheld = len(fold.scored) if fold.is_calibration else 0
        feature_count = self.features.shape[1]
        self.shape = Shape(
            len(labels), feature_count, attributes, classes, len(fold.seen), withheld
        )
        # These cost more than the rest of a short trial. Through a proxy, since a cycle would keep
        # a dropped set's memory until the next collection.
        own = weakref.proxy(self)
        self._covariance = lru_cache(2)(partial(TrainingSet._fit_covariance, own))
        self._whitening = lru_cache(3)(partial(TrainingSet._fit_whitening, own))

    @property
    def nbytes(self) -> int:
        """Its memory, at most, with the statistics that it holds."""
        matrices = sum(cache.cache_info().currsize for cache in (self._covariance, self._whitening))
        return (
            self.features.nbytes + matrices * self.shape.features**2 * self.features.element_size()
        )

    def whiten(self, into: Projection, scaling: Scaling, shrinkage: float) -> None:
        """Fit `into` to whiten scaled features, keeping as many leading components as it holds."""
        centre, matrix = self._whitening(scaling, shrinkage, into.matrix.shape[1])
        into.centre.copy_(centre)
        into.matrix.copy_(matrix)

    def _scaled(self, scaling: Scaling) -> Tensor:
        scaler = Scaler(self.shape.features, scaling).to(self.device)
        scaler.fit(self.features)
        return scaler.forward(self.features)

    def _fit_covariance(self, scaling: Scaling) -> tuple[Tensor, Tensor]:
        x = self._scaled(scaling)
        covariance = features.within_class_covariance(x, self.labels, self.shape.seen)
        variance = x.var(0, correction=0).mean()
        if covariance.diagonal().mean() < MIN_WITHIN_SHARE * variance:
            covariance.diagonal().add_(variance)
        return x.mean(0), covariance

    def _fit_whitening(
        self, scaling: Scaling, shrinkage: float, size: int
    ) -> tuple[Tensor, Tensor]:
        centre, covariance = self._covariance(scaling)
        matrix = features.whitening_matrix(covariance, shrinkage)
        if size < self.shape.features:
            whitened = (self._scaled(scaling) - centre) @ matrix
            matrix = matrix @ features.principal_axes(whitened, size)
        return centre, matrix
