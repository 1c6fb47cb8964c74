"""Puts the data sets in Ray's object store, where a node's workers share one copy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import ray
import torch

from gcm_ray.data.dataset import Dataset
from gcm_ray.devices import check_reserved_gpu, default_device
from gcm_ray.sweeping.on_ray.resources import Allocation
from gcm_ray.training.epoch_loop import JobData, JobRunner


@dataclass(frozen=True)
class DataReferences:
    """Lets a worker fetch each data set's development data, and apart from that its test data."""

    development: dict[str, Any]  # Object references, by data set.
    test: dict[str, Any]

    @classmethod
    def of(cls, datasets: Mapping[str, Dataset]) -> Self:
        return cls(
            {name: ray.put(dataset.development) for name, dataset in datasets.items()},
            {name: ray.put(dataset.test) for name, dataset in datasets.items()},
        )

    def job_runner(self, allocation: Allocation) -> JobRunner:
        """Set this worker up to train on what `allocation` reserves for it."""
        torch.set_num_threads(allocation.cpus)
        if allocation.gpus:
            check_reserved_gpu()
        job_data = JobData(
            lambda name: ray.get(self.development[name]), lambda name: ray.get(self.test[name])
        )
        return JobRunner(job_data, default_device(bool(allocation.gpus)))
