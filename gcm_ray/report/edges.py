"""Points out a winner whose value lies at the end of its range, beyond which may be a better."""

import math
from collections.abc import Iterator

from gcm_ray.choice import RECIPE
from gcm_ray.store.history import History

EDGE = 0.03  # Of the range, on its own scale.


def at_edges(history: History) -> Iterator[str]:
    """Yields a sentence for each such parameter of a study's winner."""
    winner, searched = history.winner, history.searched
    if winner is None or winner.trial == RECIPE:
        return
    recipe = history.starts.get(RECIPE) or history.trials.get(RECIPE)
    for name, _, end in (each.rpartition(".") for each in history.study.open_ends):
        value, ends = float(winner.params[name]), searched[name]
        scale = math.log if ends["log"] else float
        is_near = abs(scale(value) - scale(ends[end])) <= EDGE * (
            scale(ends["high"]) - scale(ends["low"])
        )
        if is_near and name not in winner.idle and not (recipe and recipe.params[name] == value):
            yield (
                f"{history.label}: the winner's {name} of {value:.3g} is at the {end} end of its "
                f"range. To look beyond it, repeat the sweep with more trials and "
                f"--set search.{name}.{end}=VALUE."
            )
