"""Runs sweeps for counterfactual zero-shot and open-set recognition (GCM-CF) on Ray."""

from gcm_ray.api.data import build_data, check_data, fetch_data
from gcm_ray.api.models import adapt, predict, score
from gcm_ray.api.sweeps import check_cluster, init, status, summarize, sweep, train
from gcm_ray.errors import UserError

__all__ = [
    "UserError",
    "adapt",
    "build_data",
    "check_cluster",
    "check_data",
    "fetch_data",
    "init",
    "predict",
    "score",
    "status",
    "summarize",
    "sweep",
    "train",
]
