"""Groups vectors by k-means, with no random numbers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gcm_ray.models.prototypes import squared_distances

ROUNDS = 10


def k_means(x: Tensor, count: int) -> Tensor:
    """Lloyd's rounds from evenly spaced rows. An empty cluster keeps its centre."""
    centres = x[torch.linspace(0, len(x) - 1, count).long()]
    for _ in range(ROUNDS):
        centres = cluster_means(x, squared_distances(x, centres).argmin(1), centres)
    return centres


def cluster_means(x: Tensor, clusters: Tensor, if_empty: Tensor) -> Tensor:
    members = F.one_hot(clusters, len(if_empty)).T.to(x.dtype)
    sizes = members.sum(1, keepdim=True)
    return torch.where(sizes > 0, members @ x / sizes, if_empty)
