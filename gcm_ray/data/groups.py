"""Holds out whole groups of related images, such as the frames of one camera burst."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gcm_ray.data.dataset import Ints
from gcm_ray.errors import UserError


def number_groups(names: Sequence[str], image_count: int, path: Path) -> Ints | None:
    """Returns each image's group number from the `image_groups` of `path`, or None without any.

    An image with an empty name is a group of its own.
    """
    if not names:
        return None
    if len(names) != image_count:
        problem = f"`image_groups` has {len(names):,} values for {image_count:,} images"
        raise UserError(f"{path}: {problem}. Give one each.")
    numbers: dict[str | int, int] = {}
    keys = (name or index for index, name in enumerate(names))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def count_groups_by_class(labels: Ints, groups: Ints, class_count: int) -> Ints:
    """Returns the number of groups that have an image of each class, of shape (class_count,)."""
    pairs = np.unique(groups * class_count + labels)
    return np.bincount(pairs % class_count, minlength=class_count)


def hold_out_groups(
    labels: Ints, groups: Ints, fraction: float, seed: int, min_remaining: int = 1
) -> NDArray[np.bool_]:
    """Selects whole groups that hold about `fraction` of each class's images.

    Args:
        labels: The class of each image, of shape (image_count,).
        groups: The group of each image, of the same shape. A group may span several classes.
        fraction: The fraction of each class's images to select.
        seed: Seeds the order in which groups are considered.
        min_remaining: The number of groups of each class that must stay unselected.

    Returns:
        A mask of the selected images, of shape (image_count,).
    """
    members: dict[int, Counter[int]] = defaultdict(Counter)
    for group, label in zip(groups.tolist(), labels.tolist(), strict=True):
        members[group][label] += 1
    class_sizes = np.bincount(labels)
    quotas = np.maximum(fraction * class_sizes, 1).tolist()
    remaining = count_groups_by_class(labels, groups, len(class_sizes)).tolist()
    selected_counts = [0] * len(class_sizes)
    selected: set[int] = set()

    def is_closer_to_quotas(counts: Counter[int]) -> bool:
        change = 0.0
        for label, count in counts.items():
            excess = selected_counts[label] - quotas[label]
            change += abs(excess + count) - abs(excess)
        return change < 0

    def adds_class(counts: Counter[int]) -> bool:
        return any(selected_counts[label] == 0 for label in counts)

    order = np.random.RandomState(seed).permutation(sorted(members)).tolist()
    for is_needed in (is_closer_to_quotas, adds_class):
        for group in order:
            counts = members[group]
            if group in selected or not is_needed(counts):
                continue
            if all(remaining[label] > min_remaining for label in counts):
                selected.add(group)
                for label, count in counts.items():
                    selected_counts[label] += count
                    remaining[label] -= 1
    return np.isin(groups, list(selected))
