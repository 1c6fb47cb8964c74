"""Keeps the folds that a worker has used on its device, within a budget of memory."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch

from gcm_ray.data.calibration_folds import create_calibration_folds
from gcm_ray.data.dataset import Development, Samples
from gcm_ray.data.folds import Fold
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.training.job import Job

MAX_BYTES = 2**30


class LoadedFold(NamedTuple):
    """Holds a fold with its data, and its training images on the device."""

    data: Development
    rows: Fold
    train: TrainingSet


class FoldCache:
    """Loads a job's folds. Those used longest ago go first, and the last always stays."""

    def __init__(
        self,
        development: Callable[[str], Development],
        test: Callable[[str], Samples],
        device: torch.device,
    ) -> None:
        self._development = development
        self._test = test
        self._device = device
        self._held: dict[Hashable, LoadedFold] = {}

    def get(self, job: Job, number: int) -> LoadedFold:
        which: Hashable = job.seed, number, job.folds > 1
        if job.is_refit:
            calibration = job.protocol.seed, job.max_calibration_folds
            which = job.is_final(number), calibration, job.get_calibration_index(number)
        key = job.task, job.dataset, job.seen, which
        fold = self._held.pop(key, None)
        while sum(each.train.nbytes for each in self._held.values()) > MAX_BYTES:
            del self._held[next(iter(self._held))]
        self._held[key] = fold = fold or self._load(job, number)
        return fold

    def _load(self, job: Job, number: int) -> LoadedFold:
        data = self._development(job.dataset)
        if job.is_final(number):
            data = data.merge_splits(self._test(job.dataset))
            rows = job.task.refit_fold(data, ())
        elif job.is_refit:
            rows = job.task.refit_fold(data, job.seen)
        else:
            rows = job.task.nth_fold(data, job.seed, job.seen, number, job.folds)
        if (index := job.get_calibration_index(number)) is not None:
            seed = job.protocol.seed
            rows = create_calibration_folds(data, rows, seed, job.max_calibration_folds)[index]
        return LoadedFold(data, rows, TrainingSet(data, rows, self._device))
