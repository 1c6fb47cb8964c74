"""Measures whether a model's counterfactuals are real, as docs/protocol.md defines it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcm_ray.data.dataset import Development, Ints
from gcm_ray.data.folds import Fold, places_in_class
from gcm_ray.devices import fast_matmul
from gcm_ray.methods.base import Explanation, Method
from gcm_ray.models.features import class_means, whitening_matrix, within_class_covariance
from gcm_ray.models.prototypes import squared_distances

# Caps that keep this a small part of a short trial.
MAX_CLASSES = 100
HELD_OUT_IMAGES = 200
PROBE_IMAGES = 2000
PROBE_SHRINKAGE = 0.01
CHUNK = 250


@torch.no_grad()
@fast_matmul(enabled=False)
def diagnose(method: Method[Any], data: Development, fold: Fold) -> dict[str, float]:
    """Returns the three figures, or none for a method without a sample attribute z."""
    classes = fold.seen[:MAX_CLASSES]

    def spread(rows: Ints, count: int) -> Ints:
        """Up to `count` of them, with the classes taking turns."""
        rows = rows[np.isin(data.samples.labels[rows], classes)]
        rows = rows[np.argsort(data.samples.labels[rows], kind="stable")]
        turn = places_in_class(data.samples.labels[rows])
        return rows[np.argsort(turn, kind="stable")[:count]]

    def labels_of(rows: Ints) -> Tensor:
        labels = np.searchsorted(classes, data.samples.labels[rows])
        return torch.from_numpy(labels).to(method.device)

    def explain(rows: Ints, compared: int) -> Explanation | None:
        x = method.embed(torch.from_numpy(data.samples.features[rows]).to(method.device))
        return method.explain(x, labels_of(rows), compared)

    held_out = spread(fold.held_out, HELD_OUT_IMAGES)
    if not len(held_out) or (held := explain(held_out, len(classes))) is None:
        return {}
    train = spread(fold.train, PROBE_IMAGES)
    chunks = (explain(rows, 0) for rows in np.split(train, range(CHUNK, len(train), CHUNK)))
    z = torch.cat([chunk.z for chunk in chunks if chunk])
    probed = _discriminant(z.double(), labels_of(train), len(classes), held.z.double())
    truth = labels_of(held_out)
    return {
        "kl": float(held.kl),
        "probe": 100 * float((probed == truth).float().mean()),
        "consistency": 100 * float((held.distances.argmin(1) == truth).float().mean()),
    }


def _discriminant(z: Tensor, labels: Tensor, classes: int, wanted: Tensor) -> Tensor:
    """The classes of `wanted`, by linear discriminant analysis."""
    matrix = whitening_matrix(within_class_covariance(z, labels, classes), PROBE_SHRINKAGE)
    return squared_distances(wanted @ matrix, class_means(z, labels, classes) @ matrix).argmin(1)
