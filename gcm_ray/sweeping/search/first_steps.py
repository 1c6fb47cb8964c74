"""Starts a search over `epochs` beside the best trial so far, by changing one parameter at a time.

A random start would spend a short sweep on costly trainings far from the recipe's.
"""

from collections.abc import Mapping

from gcm_ray.choice import choose
from gcm_ray.spec.space import Point, Space
from gcm_ray.store.history import History
from gcm_ray.values import Value

EPOCHS = "epochs"
MAX_STEPS = 5


def first_step(
    history: History, start: Mapping[str, Value], space: Space, place: int, hints: Point
) -> Point | None:
    """Returns the `place`th new training, or None once the sampler is to choose.

    A parameter goes to its value in `hints`, if that is another, or else to a neighbour.
    """
    if EPOCHS not in space.dimensions:  # Then only the hints come before the sampler.
        return space.point_in({**start, **hints}) if hints and not place else None
    others = sorted(space.dimensions.keys() - {EPOCHS})
    names = sorted([EPOCHS, *others[: MAX_STEPS - 1]])
    if place >= len(names):
        return None
    origin, name = _origin(history, start), names[place]
    values = {name: each.nearest(origin[name]) for name, each in space.dimensions.items()}
    if name == EPOCHS:
        values[name] = max(space.dimensions[name].values)
    elif hints.get(name, values[name]) != values[name]:
        values[name] = hints[name]
    else:
        values[name] = space.dimensions[name].neighbour(values[name])
    return space.point_in({**origin, **values})


def _origin(history: History, start: Mapping[str, Value]) -> Mapping[str, Value]:
    """Returns the best trial's values. More epochs slow every later step, so must earn it."""
    ranked = history.ranked
    usual = next((trial for trial in ranked if trial.params[EPOCHS] == start[EPOCHS]), None)
    if usual is None:
        return ranked[0].params if ranked else start
    pair = usual, ranked[0]
    return pair[choose(dict(enumerate(t.fold_scores or [0] for t in pair)), history.sign)].params
