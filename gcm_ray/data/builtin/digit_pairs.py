"""Constructs `digit-pairs`: two-digit numbers made of real handwritten digits.

The digits are scikit-learn's copy of the UCI "Optical Recognition of Handwritten Digits" set
(E. Alpaydin and C. Kaynak).
"""

import numpy as np

from gcm_ray.data.dataset import Dataset, Development, Ints, Samples
from gcm_ray.data.sources import BuiltIn

POOLS = 10  # Of source images for development. One more pool is the test set's.
IMAGES_PER_DIGIT_AND_POOL = 13
PAIRS_PER_CLASS_AND_POOL = 5
TEST_PAIRS_PER_CLASS = 25
# Classes are split by the gap between their digits, so each digit trains in both places.
UNSEEN_GAPS = (3, 6)
VALIDATION_GAPS = (1, 8)


class DigitPairs(BuiltIn):
    """Points to the constructed task, which needs no files."""

    def load(self) -> Dataset:
        return load_digit_pairs()


def source_pools(digits: Ints) -> Ints:
    """Each source image's pool. A pair draws both of its images from one pool."""
    pools = np.empty_like(digits)
    random = np.random.RandomState(0)
    for digit in range(10):
        rows = random.permutation(np.flatnonzero(digits == digit))
        pools[rows] = np.minimum(np.arange(len(rows)) // IMAGES_PER_DIGIT_AND_POOL, POOLS)
    return pools


def load_digit_pairs() -> Dataset:
    from sklearn.datasets import load_digits  # A second to import, and little else needs it.

    images, digits = load_digits(return_X_y=True)
    pools = source_pools(digits)
    random = np.random.RandomState(1)

    def pairs(pool: int, labels: Ints) -> Samples:
        sources = np.empty((len(labels), 2), dtype=np.int64)
        wanted = np.stack(np.divmod(labels, 10), axis=1)
        for digit in range(10):
            rows = np.flatnonzero((pools == pool) & (digits == digit))
            sources[wanted == digit] = random.choice(rows, (wanted == digit).sum())
        return Samples(images[sources].reshape(len(labels), -1).astype(np.float32), labels)

    classes = np.arange(100)
    tens, units = np.divmod(classes, 10)
    gap = (units - tens) % 10
    unseen = np.isin(gap, UNSEEN_GAPS)
    labels = np.repeat(classes[~unseen], PAIRS_PER_CLASS_AND_POOL)
    features = np.concatenate([pairs(pool, labels).features for pool in range(POOLS)])
    development = Development(
        Samples(features, np.tile(labels, POOLS)),
        attributes=(np.c_[np.eye(10)[tens], np.eye(10)[units]] / np.sqrt(2)).astype(np.float32),
        class_names=tuple(f"{number:02d}" for number in classes),
        unseen_classes=classes[unseen],
        validation_classes=classes[np.isin(gap, VALIDATION_GAPS)],
        pools=np.repeat(np.arange(POOLS), len(labels)),
    )
    return Dataset(development, pairs(POOLS, np.repeat(classes, TEST_PAIRS_PER_CLASS)))
