"""Lists the open-set methods, which work on pixels."""

from typing import Any

from gcm_ray.methods.base import Method
from gcm_ray.methods.osr.cgdl import Cgdl
from gcm_ray.methods.osr.distances import Knn, Mahalanobis, RelativeMahalanobis
from gcm_ray.methods.osr.gcm_cf import ImageGcmCf
from gcm_ray.methods.osr.openmax import OpenMax
from gcm_ray.methods.osr.softmax import Energy, MaxLogit, SoftmaxConfidence

_ALL: list[type[Method[Any]]] = [ImageGcmCf, Cgdl, SoftmaxConfidence, OpenMax]
_ALL += [MaxLogit, Energy, Mahalanobis, RelativeMahalanobis, Knn]
METHODS = {method.name: method for method in _ALL}
