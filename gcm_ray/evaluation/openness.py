"""Makes openness levels: the same outcomes with only some of the unseen classes present."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gcm_ray.evaluation.outcomes import Outcomes

AUTO_LEVELS = 4


def openness(seen: int, unseen: int) -> float:
    return 1 - math.sqrt(2 * seen / (2 * seen + unseen))


def unseen_counts(asked: Sequence[float] | None, seen: int, unseen: int) -> list[int]:
    """The nearest whole numbers of unseen classes, ascending. The last is all of them."""
    if asked is None:
        exact = [unseen * level / AUTO_LEVELS for level in range(1, AUTO_LEVELS)]
    else:
        exact = [2 * seen / (1 - level) ** 2 - 2 * seen for level in asked]
    return sorted({min(max(round(count), 1), unseen) for count in exact} | {unseen})


def levels(
    outcomes: Outcomes, asked: Sequence[float] | None, seen: int, seed: int | Sequence[int]
) -> Iterator[tuple[float, Outcomes]]:
    """Each level holds the classes of the one before it, in an order drawn from `seed`."""
    order = np.random.RandomState(seed).permutation(np.unique(outcomes.label[outcomes.unseen]))
    for count in unseen_counts(asked, seen, len(order)):
        kept = ~outcomes.unseen | np.isin(outcomes.label, order[:count])
        yield openness(seen, count), outcomes[kept]
