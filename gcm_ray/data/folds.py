"""Decides which images train, and which are scored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gcm_ray.data.dataset import Development, Ints, Samples
from gcm_ray.data.groups import hold_out_groups
from gcm_ray.errors import UserError

UNKNOWN = -1  # The one unseen class of a model that rejects images without naming them.
MIN_CLASSES = 2  # Of a classifier.
MIN_SEEN = MIN_CLASSES + 1  # For validation to hold out one as unseen.
VALIDATION_HOLDOUT = 1 / 5
DRAWN_VALIDATION_SHARE = 1 / 3


class ClassSplit(NamedTuple):
    """Names the classes that a model learns, and those that its test takes as unknown."""

    seen: tuple[int, ...]
    unknown: tuple[int, ...] | None = None  # None for every other class of the test set.


@dataclass(frozen=True)
class Fold:
    """Lists the rows of a `Development` for each purpose, and the classes that compete."""

    train: Ints
    held_out: Ints  # The seen images among those scored.
    scored: Ints  # Both are empty for a refit, which is scored on the test images.
    seen: Ints
    unseen: Ints
    is_calibration: bool = False  # It stands in for a refit that trains on `scored` too.

    @property
    def classes(self) -> Ints:
        """The order in which a model numbers the classes: the seen ones first."""
        return np.concatenate([self.seen, self.unseen])


def take(samples: Samples, rows: Ints) -> Samples:
    groups = None if samples.groups is None else samples.groups[rows]
    return Samples(samples.features[rows], samples.labels[rows], groups)


def places_in_class(sorted_labels: Ints) -> Ints:
    """0 for each class's first row, 1 for its second, and so on."""
    return np.arange(len(sorted_labels)) - np.searchsorted(sorted_labels, sorted_labels)


def draw_validation_classes(classes: Ints, seed: int) -> Ints:
    count = max(1, round(len(classes) * DRAWN_VALIDATION_SHARE))
    return np.sort(np.random.RandomState(seed).permutation(classes)[:count])


def with_fold_classes(
    data: Development, seed: int, only: Sequence[int], number: int, parts: int
) -> Development:
    """Returns the data with one fold's validation classes.

    The classes are dealt into `parts`, which play unseen in turn, and are then dealt again.
    """
    classes = np.array(sorted(only)) if only else data.seen_classes
    parts = min(parts, len(classes) // 2) if len(classes) >= 6 else len(classes)
    deal, turn = divmod(number, parts)
    dealt = np.array_split(np.random.RandomState([seed, deal]).permutation(classes), parts)
    return replace(data, validation_classes=np.sort(dealt[turn]))


def validation_fold(
    data: Development, seed: int, only: Sequence[int] = (), *, requires_unseen: bool = True
) -> Fold:
    """The validation classes play unseen, and a fifth of the other images play seen.

    With `only`, no image of any other class is used. Without `requires_unseen`, two classes are
    enough, and neither plays unseen.
    """
    classes = np.array(sorted(only)) if only else data.seen_classes
    unseen = data.validation_classes
    if unseen is None:
        unseen = draw_validation_classes(classes, seed)
    if len(classes) < MIN_SEEN and not requires_unseen:
        unseen = unseen[:0]
    seen = np.setdiff1d(classes, unseen)
    if len(seen) < MIN_CLASSES:
        raise UserError(
            f"only {len(seen)} seen class is left to train on once the validation classes are "
            "set aside. At least 2 must be left."
        )
    is_seen, is_unseen = (np.isin(data.samples.labels, side) for side in (seen, unseen))
    if data.samples.groups is None:
        held = hold_out(data, is_seen, VALIDATION_HOLDOUT, seed)
        scored = held if data.pools is not None else held | is_unseen
    else:
        held = hold_out(data, is_seen | is_unseen, VALIDATION_HOLDOUT, seed)
        is_trained_on = np.isin(data.samples.groups, data.samples.groups[is_seen & ~held])
        scored = (is_seen | is_unseen) & ~is_trained_on
        if len(unseen) and not (scored & is_unseen).any():
            name = data.class_names[unseen[0]]
            raise UserError(
                f"the class {name!r} cannot be held out for validation, since all its groups are "
                "needed to train other classes. Give it images of more groups."
            )
    train, held_out = np.flatnonzero(is_seen & ~held), np.flatnonzero(is_seen & held)
    return Fold(train, held_out, np.flatnonzero(scored), seen, with_placeholder(unseen))


def refit_fold(data: Development, only: Sequence[int] = ()) -> Fold:
    """Every image of every seen class trains."""
    seen = np.array(sorted(only)) if only else data.seen_classes
    train, nothing = np.flatnonzero(np.isin(data.samples.labels, seen)), np.empty(0, np.int64)
    return Fold(train, nothing, nothing, seen, with_placeholder(data.unseen_classes))


def with_placeholder(unseen: Ints) -> Ints:
    """Returns `unseen`, or `UNKNOWN` if it is empty: a method needs a class on each side."""
    return unseen if len(unseen) else np.array([UNKNOWN])


def hold_out(
    data: Development, eligible: NDArray[np.bool_], share: float, seed: int, at_least: int = 2
) -> NDArray[np.bool_]:
    """Returns a mask of about `share` of each class's `eligible` images. Each class keeps one.

    Pools and groups are never divided.
    """
    if data.pools is not None:
        # In turn, not at random: among so few, two seeds would often draw the same.
        pools = np.roll(np.unique(data.pools), seed)
        return np.isin(data.pools, pools[: max(1, round(share * len(pools)))])
    held = np.zeros(len(eligible), dtype=bool)
    if data.samples.groups is not None:
        labels = data.samples.labels[eligible]
        held[eligible] = hold_out_groups(labels, data.samples.groups[eligible], share, seed)
    else:
        rows = np.random.RandomState(seed).permutation(np.flatnonzero(eligible))
        rows = rows[np.argsort(data.samples.labels[rows], kind="stable")]
        labels = data.samples.labels[rows]
        _, sizes = np.unique(labels, return_counts=True)
        quota = np.minimum(np.maximum(np.round(share * sizes), 1), sizes - 1)
        held[rows[places_in_class(labels) < np.repeat(quota, sizes)]] = True
    if held.sum() < at_least:
        raise UserError(
            "there are too few training images to hold any out. Give every seen class at least 2."
        )
    return held
