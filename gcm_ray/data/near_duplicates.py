"""Finds near duplicates, such as burst frames and resized copies, in about linear time.

Two images are near duplicates if they are much closer than two images of one class usually are.
Candidate pairs come from the leaves of a few random projection trees.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import gammaincinv

from gcm_ray.data.dataset import Floats, Ints

MAX_DISTANCE_RATIO = 0.35  # To the upper quartile of the distances within the class.
CHANCE_FRACTION = 0.01  # Of unrelated images, that may have a neighbour this close by chance.
MIN_SCALE_FRACTION = 0.25  # Of the median class's squared scale: a class may be a single burst.
MIN_PAIRS = 200  # Sampled in each class that has as many.
MAX_PAIRS = 4000
SHAPE_FACTOR = 0.8  # Lowers the fitted shape, since one that is too high groups unrelated images.
LEAF_SIZE = 512
TREE_COUNT = 6


def find_near_duplicates(vectors: Floats, labels: Ints) -> Ints:
    """Returns pairs of row indices, of shape (pair_count, 2), that connect all near duplicates.

    Args:
        vectors: Each image's features, of shape (image_count, size).
        labels: Each image's class. They set the scale: a pair may span two classes.
    """
    random = np.random.RandomState(0)
    thresholds = _estimate_thresholds(vectors, labels, random)[labels]
    pairs = []
    for _ in range(TREE_COUNT if len(vectors) > LEAF_SIZE else 1):
        for rows in _split_into_leaves(vectors, np.arange(len(vectors)), random):
            centred = vectors[rows] - vectors[rows].mean(0)
            norms = np.square(centred).sum(1) * (1 + 1e-6)  # Rounding must not make a pair close.
            distances = norms[:, None] + norms - 2 * centred @ centred.T
            is_close = distances < np.minimum.outer(thresholds[rows], thresholds[rows])
            components = connected_components(coo_array(is_close), directed=False)[1]
            first_rows = rows[np.unique(components, return_index=True)[1][components]]
            pairs.append(np.column_stack([rows, first_rows])[rows != first_rows])
    return np.concatenate(pairs)


def _estimate_thresholds(vectors: Floats, labels: Ints, random: np.random.RandomState) -> Floats:
    """Returns the squared distance under which two images are near duplicates, for each class."""
    class_sizes = np.bincount(labels)
    rows_by_class = np.split(np.argsort(labels, kind="stable"), class_sizes.cumsum()[:-1])
    scales = np.full(len(class_sizes), np.nan)
    relative_distances = []
    for label in np.flatnonzero(class_sizes > 1):
        rows = rows_by_class[label]
        pair_count = min(max(MIN_PAIRS, 4 * len(rows)), len(rows) ** 2, MAX_PAIRS)
        first = random.randint(len(rows), size=pair_count)
        second = (first + random.randint(1, len(rows), size=pair_count)) % len(rows)
        distances = np.square(vectors[rows[first]] - vectors[rows[second]]).sum(1)
        scales[label] = np.quantile(distances, 0.75)
        relative_distances.append(distances / (scales[label] or 1))
    if not relative_distances:
        return np.zeros(len(class_sizes), np.float32)
    median_scale = np.nanmedian(scales)
    scales = np.maximum(np.nan_to_num(scales, nan=median_scale), MIN_SCALE_FRACTION * median_scale)
    chance_ratios = _get_chance_ratios(np.concatenate(relative_distances), class_sizes)
    return np.asarray(scales * np.minimum(MAX_DISTANCE_RATIO**2, chance_ratios), np.float32)


def _get_chance_ratios(relative_distances: Floats, class_sizes: Ints) -> Floats:
    """Returns the relative squared distance that unrelated images of each class rarely reach.

    With few effective dimensions, unrelated images come close, and would chain into one group. So
    the distances are modelled by a gamma distribution. Its shape is fitted to their upper tail,
    which duplicates do not affect.
    """
    shapes = np.geomspace(0.25, 500, 200)
    tail_ratios = gammaincinv(shapes, 0.95) / gammaincinv(shapes, 0.75)
    shape = shapes[np.abs(tail_ratios - np.quantile(relative_distances, 0.95)).argmin()]
    shape *= SHAPE_FACTOR
    probabilities = CHANCE_FRACTION / np.maximum(class_sizes, 1)
    return np.asarray(gammaincinv(shape, probabilities) / gammaincinv(shape, 0.75))


def _split_into_leaves(
    vectors: Floats, rows: Ints, random: np.random.RandomState
) -> Iterator[Ints]:
    """Halves `rows` along the line between two of them, until at most `LEAF_SIZE` remain."""
    if len(rows) <= LEAF_SIZE:
        yield rows
        return
    first, second = vectors[random.choice(rows, 2)]
    blocks = np.array_split(rows, len(rows) // LEAF_SIZE)
    projections = np.concatenate([vectors[block] @ (first - second) for block in blocks])
    for half in np.array_split(rows[np.argsort(projections)], 2):
        yield from _split_into_leaves(vectors, half, random)
