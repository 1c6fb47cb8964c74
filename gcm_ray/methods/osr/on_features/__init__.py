"""Lists the open-set methods that work on feature vectors. Each has a namesake on pixels."""

from typing import Any

from gcm_ray.methods.base import Method
from gcm_ray.methods.osr.on_features.cgdl import FeatureCgdl
from gcm_ray.methods.osr.on_features.distances import Knn, Mahalanobis, RelativeMahalanobis
from gcm_ray.methods.osr.on_features.gcm_cf import FeatureGcmCf
from gcm_ray.methods.osr.on_features.probe import Confidence, Energy, MaxLogit, OpenMax

_ALL: list[type[Method[Any]]] = [FeatureGcmCf, FeatureCgdl, Confidence, OpenMax]
_ALL += [MaxLogit, Energy, Mahalanobis, RelativeMahalanobis, Knn]
METHODS = {method.name: method for method in _ALL}
