"""Finds rows of features that lie far outside the rest, such as a row of -9999.

Features are scaled by their range, so one such training row squeezes all the others together.
"""

import numpy as np

from gcm_ray.data.dataset import Dataset, Floats
from gcm_ray.data.names import some

# CUB2010's training rows stay within twice the usual distance. On its validation fold, one row at
# 10 times costs `gaussian` up to 0.7 AUSUC, and one at 20 times up to 1.6.
TIMES_USUAL = 10
FEW_FEATURES = 100  # The mean over fewer varies more, and gets more room.
SAMPLE = 2000
CHUNK = 2048


def outlying_rows(data: Dataset) -> list[str]:
    """Names those of the training features, then those of the test ones. Either may be empty."""
    x, train = data.development.samples.features, data.development.samples
    sample = x[np.random.RandomState(0).permutation(len(x))[:SAMPLE]].astype(np.float64)
    low, median, high = np.quantile(sample, [0.1, 0.5, 0.9], axis=0)
    spread = high - low
    spread = np.maximum(spread, np.median(spread[spread > 0]) if spread.any() else 1)

    def distances(rows: Floats) -> Floats:
        chunks = np.split(rows, range(CHUNK, len(rows), CHUNK))
        return np.concatenate([np.abs(chunk - median) @ (1 / spread) for chunk in chunks])

    trained, order = distances(x), np.argsort(train.labels, kind="stable")
    by_class = np.split(trained[order], np.flatnonzero(np.diff(train.labels[order])) + 1)
    # By class too, or a class with most of the images would make the others outliers.
    usual = max(np.median(trained), np.median([*map(np.median, by_class)])) or spread.size
    limit = usual * (TIMES_USUAL + FEW_FEATURES / x.shape[1])
    sides = (
        np.flatnonzero(trained > limit),
        np.flatnonzero(distances(data.test.features) > limit) + len(x),
    )
    names = (
        [data.image_names[r] if data.image_names else f"row {r + 1}" for r in rows.tolist()]
        for rows in sides
    )
    return [f"that lie far outside the others, {len(n)}: {some(n)}" if n else "" for n in names]
