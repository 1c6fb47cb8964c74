"""Divides a refit's training images into the folds that calibrate its threshold.

A fold's model stands in for the refit, so it must differ from it as little as possible: each fold
holds out a tenth of the images or fewer, however small the classes are. The images are taken from
the classes in turn, so a small class is scored whole before a large one is.
"""

from dataclasses import replace

import numpy as np

from gcm_ray.data.dataset import Development, Ints
from gcm_ray.data.folds import Fold, places_in_class
from gcm_ray.data.groups import count_groups_by_class

TARGET_SCORE_COUNT = 300  # The effective sample size after which no more folds are added.
MAX_FOLDS = 10  # A fold holds out from half of one such part of the images to a whole one.
MAX_CLASS_FRACTION = 1 / 10  # Of a class's groups in one fold, if that is more than one.
_NO_FOLD = -1


def create_calibration_folds(
    data: Development, refit: Fold, seed: int, max_fold_count: int
) -> list[Fold]:
    """Returns the fewest folds that give enough out-of-fold scores, up to `max_fold_count`.

    Each has the classes of `refit`, and scores some of its images in place of training on them.
    No image is scored twice, and no group is divided.
    """
    labels = data.samples.labels[refit.train]
    groups = data.samples.get_groups()[refit.train]
    units = groups if data.pools is None else data.pools[refit.train]
    _, first_rows, units = np.unique(units, return_index=True, return_inverse=True)
    unit_count = len(first_rows)
    part_size = max(unit_count / MAX_FOLDS, 1)
    fold_size = np.clip(TARGET_SCORE_COUNT, part_size / 2, part_size)
    for fold_count in range(1, min(max_fold_count, unit_count) + 1):
        selected_count = round(fold_count * fold_size)
        assignment = _assign_folds(labels[first_rows], fold_count, selected_count, seed)[units]
        is_scored = assignment != _NO_FOLD
        if _get_effective_size(labels[is_scored], groups[is_scored]) >= TARGET_SCORE_COUNT:
            break
    folds = []
    for index in range(fold_count):
        is_held_out = assignment == index
        emptied_classes = np.setdiff1d(refit.seen, labels[~is_held_out])
        is_held_out &= ~np.isin(units, units[np.isin(labels, emptied_classes)])
        if is_held_out.any():
            rows = refit.train[is_held_out]
            train = refit.train[~is_held_out]
            folds.append(
                replace(refit, train=train, held_out=rows, scored=rows, is_calibration=True)
            )
    return folds


def _assign_folds(labels: Ints, fold_count: int, selected_count: int, seed: int) -> Ints:
    """Returns the fold index, or `_NO_FOLD`, of each unit, given each unit's class."""
    random = np.random.RandomState(seed)
    order = random.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    ranks = places_in_class(labels[order])
    class_sizes = np.bincount(labels)[labels[order]]
    limits = fold_count * np.maximum(np.floor(MAX_CLASS_FRACTION * class_sizes), 1)
    candidates = random.permutation(np.flatnonzero(ranks < limits))
    candidates = candidates[np.argsort(ranks[candidates], kind="stable")]
    selected = order[np.sort(candidates[:selected_count])]
    assignment = np.full(len(labels), _NO_FOLD)
    assignment[selected] = np.arange(len(selected)) % fold_count
    return assignment


def _get_effective_size(labels: Ints, groups: Ints) -> float:
    """Returns Kish's effective sample size, when every class has the same total weight."""
    counts = count_groups_by_class(labels, groups, labels.max() + 1)
    counts = counts[counts > 0]
    return float(len(counts) ** 2 / (1 / counts).sum())
