"""Decides which of a user's classes are seen, and which images are for testing."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcm_ray.data.dataset import Floats, Ints
from gcm_ray.data.folds import MIN_CLASSES, MIN_SEEN
from gcm_ray.data.groups import count_groups_by_class, hold_out_groups
from gcm_ray.data.names import join, some
from gcm_ray.data.user.class_list import ClassList
from gcm_ray.data.user.grouping import find_groups, remove_copies
from gcm_ray.data.user.items import Items, part_of
from gcm_ray.errors import UserError, suggest

TEST_SHARE = 1 / 5
UNSEEN_SHARE = 0.25
MIN_IMAGES = 3  # Of a seen class: to train on, to hold out and to test.
ENOUGH_UNSEEN_IMAGES = 30

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Choices:
    """Holds the user's options for the split."""

    unseen: Sequence[str]
    unseen_share: float | None
    seed: int
    is_zero_shot: bool = False  # Then validation and the test both need unseen classes.

    def __post_init__(self) -> None:
        if self.unseen_share is not None and not 0 <= self.unseen_share < 1:
            raise UserError(f"--unseen-share must be in [0, 1), got {self.unseen_share}.")
        if self.unseen_share is not None and self.unseen:
            raise UserError("--unseen names the classes that --unseen-share would draw. Drop one.")
        if not 0 <= self.seed < 2**31:
            raise UserError("--seed: give a whole number from 0 to below 2³¹.")


@dataclass(frozen=True)
class Split:
    """Lists the images that are kept, with each one's class, group and partition."""

    rows: Ints  # Among those given.
    labels: Ints
    groups: Ints
    is_train: Mask
    is_test: Mask  # An image of an unseen class may be in neither partition.
    seen: Ints
    is_drawn: bool  # The unseen classes were drawn, and only serve to evaluate.
    notes: list[str]

    @property
    def has_groups(self) -> bool:
        return len(np.unique(self.groups)) < len(self.groups)

    def compute_id(self, x: NDArray[Any]) -> str:
        """Returns a digest that identifies this split of the samples `x`."""
        digest = hashlib.sha256()
        for array in (x, self.labels, self.is_train, self.is_test):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


def split_items(
    items: Items,
    names: list[str],
    labels: Ints,
    choices: Choices,
    contents: Iterable[bytes],
    vectors: Floats | None = None,
) -> Split:
    """Splits `items` into seen and unseen classes, and into training and test images.

    Args:
        items: The input.
        names: The class names, by class number.
        labels: Each item's class number.
        choices: The user's options.
        contents: Each item's bytes, by which exact copies are found.
        vectors: Each item's features, by which near duplicates are found.
    """
    own_test, notes = _own_split(items)
    rows, copy_notes = remove_copies(items, contents, own_test)
    labels = labels[rows]
    groups, group_notes = find_groups(items, rows, labels, vectors)
    notes += [*copy_notes, *group_notes]
    random = np.random.RandomState(choices.seed)
    present = np.unique(labels)
    if own_test is None:
        sizes = count_groups_by_class(labels, groups, len(names))
        test_only = present[:0]
    else:
        sizes = np.bincount(labels, minlength=len(names))
        test_only = np.setdiff1d(labels, labels[~own_test[rows]])

    is_drawn = not choices.unseen and (not len(test_only) or choices.unseen_share is not None)
    if is_drawn:
        unseen = _draw_unseen_classes(present, sizes, choices.unseen_share, random)
    else:
        unseen = _named(items, names, labels, rows, choices.unseen)
    seen = np.setdiff1d(present, np.union1d(unseen, test_only))
    _check_seen_classes(items, names, seen, sizes, choices)
    if is_drawn:
        notes.append(_describe_draw(names, present, seen))

    is_seen = np.isin(labels, seen)
    if own_test is None:
        is_train = is_seen & ~_draw_test_images(labels, groups, seen, choices.seed, random)
        is_test = ~np.isin(groups, groups[is_train])
    else:
        is_test = own_test[rows]
        is_train = is_seen & ~is_test
        is_test |= ~is_seen & ~np.isin(labels, labels[is_test])
    if unused_count := np.count_nonzero(~is_train & ~is_test):
        reason = "you set them aside to train" if own_test is not None else "their groups train"
        notes.append(f"Left {unused_count:,} images of unseen classes out of the test: {reason}.")
    untested = np.setdiff1d(seen, labels[is_test])
    if len(untested):
        problem = f"the class {names[untested[0]]!r} has no test images"
        raise UserError(f"{items.path}: {problem}. Add some, or name it with --unseen.")
    return Split(rows, labels, groups, is_train, is_test, seen, is_drawn, notes)


def _draw_unseen_classes(
    present: Ints, sizes: Ints, fraction: float | None, random: np.random.RandomState
) -> Ints:
    """Returns the classes too small to be seen, and `fraction` of the others.

    More are drawn while they have too few images to measure by, as only small classes would.
    """
    order = random.permutation(present)
    too_small = order[sizes[order] < MIN_IMAGES]
    order = order[sizes[order] >= MIN_IMAGES]
    if fraction == 0 or not len(order):
        return np.asarray(too_small)
    max_count = max(len(order) - MIN_SEEN, 0)
    count = max(1, round((fraction or UNSEEN_SHARE) * len(order)))
    if fraction is None:
        count = min(count, max_count)
    min_images = min(ENOUGH_UNSEEN_IMAGES, count * np.median(sizes[order]) / 2)
    while count < max_count and sizes[order[:count]].sum() < min_images:
        count += 1
    return np.concatenate([too_small, order[:count]])


def _check_seen_classes(
    items: Items, names: list[str], seen: Ints, sizes: Ints, choices: Choices
) -> None:
    class_count = np.count_nonzero(sizes)
    problem = f"{items.path}: of {class_count} classes with images, {len(seen)} would be seen"
    unit = "distinct images (related ones count as one)"
    if len(seen) < MIN_CLASSES:
        raise UserError(
            f"{problem}. At least {MIN_CLASSES} must be, each with {MIN_IMAGES} {unit}."
        )
    if choices.is_zero_shot and not MIN_SEEN <= len(seen) < class_count:
        raise UserError(
            f"{problem}. Zero-shot recognition needs {MIN_SEEN} seen classes and one unseen class "
            "with images. Without --attributes and --from-names, fewer give a classifier."
        )
    too_small = seen[sizes[seen] < MIN_IMAGES]
    if len(too_small):
        label = too_small[0]
        raise UserError(
            f"{items.path}: the class {names[label]!r} has {sizes[label]} {unit}. "
            f"Give it {MIN_IMAGES}, or name it with --unseen."
        )


def _describe_draw(names: list[str], present: Ints, seen: Ints) -> str:
    note = (
        f"The checkpoints in summary/best will learn all {len(present):,} classes, from all images."
    )
    if unseen_names := [names[label] for label in np.setdiff1d(present, seen)]:
        return f"Held out as unseen, only for the tables: {some(unseen_names)}. {note}"
    return note


def _draw_test_images(
    labels: Ints, groups: Ints, seen: Ints, seed: int, random: np.random.RandomState
) -> Mask:
    """Returns a mask with `TEST_SHARE` of each seen class's images, in whole groups."""
    if groups.max() + 1 < len(groups):
        return hold_out_groups(labels, groups, TEST_SHARE, seed)
    is_test = np.zeros(len(labels), bool)
    rows_by_class = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum())
    for label in seen:
        members = random.permutation(rows_by_class[label])
        is_test[members[: max(1, round(TEST_SHARE * len(members)))]] = True
    return is_test


def _own_split(items: Items) -> tuple[NDArray[np.bool_] | None, list[str]]:
    """Which images the user set aside for testing. Without a test part, that is the val part."""
    kinds = {name: part_of(name) for name in dict.fromkeys(items.parts)}
    tested = "test" if "test" in kinds.values() else "val"
    test = [name for name, kind in kinds.items() if kind == tested]
    train = [name for name in kinds if name not in test]
    if not (train and test):
        return None, []
    note = f"Kept your split: {', '.join(train)} to train and validate, {', '.join(test)} to test."
    return np.isin(items.parts, test), [note]


def _named(items: Items, names: list[str], labels: Ints, rows: Ints, given: Sequence[str]) -> Ints:
    """Each of `given` is a class, a file that lists classes, or a part of the user's split."""
    numbers, wanted = {name: number for number, name in enumerate(names)}, []
    known = join(given, names)
    for name in given:
        if name not in known and Path(name).is_file():
            wanted += ClassList.read(Path(name)).names
        elif name not in known and name in items.parts:
            wanted += [names[c] for c in np.unique(labels[np.array(items.parts)[rows] == name])]
        else:
            wanted.append(name)
    pairs = join(wanted, names)
    for name in (name for name in wanted if name not in pairs):
        raise UserError(f"--unseen: there is no class or file {name!r}: {suggest(name, names)}")
    return np.array([numbers[pairs[name]] for name in wanted], np.int64)
