"""Chooses among configurations by their scores on the same class folds."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

LOWER_IS_BETTER = frozenset({"CVb", "FPR95", "rejected", "accepted"})
RECIPE = 0  # The number of the recipe's own values, among trials and among a trial's scorings.
# The folds share their images and classes, and the leader is the best of many. On CUB2010, leads of
# up to three standard errors mostly became losses on other classes.
STANDARD_ERRORS = 3.5
INDEPENDENT_FOLDS = 5  # Later ones deal the same classes again, and repeat their luck.
LARGE_LEAD = 1.5  # In points, beyond one standard error. Poor values fail badly in only some folds.


def sign_of(metric: str) -> int:
    """A score times this is higher when better."""
    return -1 if metric in LOWER_IS_BETTER else 1


def choose(scores: Mapping[int, Sequence[float]], sign: int) -> int:
    """Returns the number with the best mean, the lowest on a tie.

    Its lead over the recipe must be steady over the folds, or else large. On one, any lead does.
    """

    def is_shown_better(number: int) -> bool:
        leads = [sign * (a - b) for a, b in zip(scores[number], scores[RECIPE], strict=True)]
        lead, folds = fmean(leads), len(leads)
        spread = math.sqrt(sum((each - lead) ** 2 for each in leads) / max(folds - 1, 1))
        steady = STANDARD_ERRORS * spread / math.sqrt(min(folds, INDEPENDENT_FOLDS))
        return lead > min(steady, LARGE_LEAD + spread / math.sqrt(folds))

    ranked = sorted(scores, key=lambda number: (-sign * fmean(scores[number]), number))
    return next(n for n in ranked if n == RECIPE or RECIPE not in scores or is_shown_better(n))
