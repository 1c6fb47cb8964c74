"""Merges a method's recipe and the layers of a spec into a search space."""

from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import ValidationError

from gcm_ray.errors import SpecError, suggest
from gcm_ray.methods.base import Method, Params, Recipe
from gcm_ray.spec.schema import Layer, RangeChange, SearchBounds, first_problem, parse_dimension
from gcm_ray.spec.space import Choice, Dimension, Range, Space
from gcm_ray.values import Value

# A layer, after the prefix that leads to it in the spec.
Located = tuple[str, Layer]


def check_names(
    prefix: str, layer: Layer, methods: Iterable[type[Method[Any]]], lacking: str
) -> None:
    """Refuse a parameter that none of `methods` has. `lacking` begins that sentence."""
    known = sorted({name for each in methods for name in each.params_type.model_fields})
    for section in Layer.model_fields:
        for name in getattr(layer, section):
            if name in known:
                continue
            if name in ("omega", "openness", "seed"):
                fix = f"`{name}` is a key at the top of the spec"
            else:
                fix = suggest(name, known)
            raise SpecError(f"{prefix}{section}.{name}", f"{lacking} parameter {name!r}: {fix}")


def resolve_space(
    method: type[Method[Any]], recipe: Recipe, dataset: str, layers: Sequence[Located]
) -> Space:
    """Later layers win. A method with nothing left to search gets its default space."""
    params_type, defaults = method.params_type, recipe_values(method, recipe, dataset)
    fixed: dict[str, Value] = {}
    searched: dict[str, Dimension] = {}
    changes: list[tuple[str, str, list[Value] | RangeChange]] = []
    for prefix, layer in layers:
        for name in layer.params.keys() & defaults.keys():
            fixed[name] = _checked(
                params_type, defaults, name, layer.params[name], prefix + "params"
            )
            searched.pop(name, None)
        for name in layer.search.keys() & defaults.keys():
            given = layer.search[name]
            searched[name] = _dimension(params_type, defaults, name, given, prefix + "search")
            fixed.pop(name, None)
        changes = [each for each in changes if each[1] not in layer.params | layer.search]
        changes += [(prefix, name, c) for name, c in layer.ranges.items() if name in defaults]
    for _, name, change in changes:
        is_whole = isinstance(change, list) or None not in (change.low, change.high)
        if change != [] and (is_whole or name in method.default_space):
            fixed.pop(name, None)
    base = defaults | fixed

    def in_effect(dimensions: dict[str, Dimension]) -> dict[str, Dimension]:
        settled = {name: value for name, value in base.items() if name not in dimensions}
        return {n: d for n, d in sorted(dimensions.items()) if not params_type.is_idle(n, settled)}

    def default(name: str, given: Any) -> Dimension:
        """It always holds the recipe's value, which the first trial is to have."""
        dimension = _dimension(params_type, defaults, name, parse_dimension(given), "default_space")
        return dimension.including(_checked(params_type, defaults, name, defaults[name], "recipe"))

    dimensions = searched
    if not in_effect(searched):
        dimensions = {n: default(n, d) for n, d in method.default_space.items() if n not in fixed}
    for prefix, name, change in changes:
        if new := _changed(dimensions.pop(name, None), change, f"{prefix}ranges.{name}"):
            dimensions[name] = _dimension(params_type, defaults, name, new, prefix + "ranges")
    return Space(params_type, base, in_effect(dimensions))


def recipe_values(method: type[Method[Any]], recipe: Recipe, dataset: str) -> dict[str, Value]:
    """Returns a recipe's values, with the fields' own defaults for any that it leaves out."""
    values = method.recipe(recipe, dataset)
    every = method.params_type(**values).model_dump()
    return values | {n: v for n, v in every.items() if n not in values and isinstance(v, Value)}


def _changed(
    current: Dimension | None, change: list[Value] | RangeChange, key: str
) -> list[Value] | SearchBounds:
    """Returns the changed dimension, or [] if there is no range of which to move one end."""
    if isinstance(change, list):
        return change
    bounds = change.model_dump(exclude_none=True)
    if isinstance(current, Range):
        bounds = current.as_spec() | bounds
    elif current is None and not {"low", "high"} <= bounds.keys():
        return []
    try:
        return SearchBounds.model_validate(bounds)
    except ValidationError as error:
        raise first_problem(error, key) from None


def _checked(
    params_type: type[Params], defaults: dict[str, Value], name: str, value: Value, section: str
) -> Value:
    """`value` in its parameter's own type, so that 6 and 6.0 are one study."""
    if type(defaults[name]) is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        checked: Value = getattr(params_type(**defaults | {name: value}), name)
    except ValidationError as error:
        raise first_problem(error, section) from None
    return checked


def _dimension(
    params_type: type[Params],
    defaults: dict[str, Value],
    name: str,
    given: list[Value] | SearchBounds,
    section: str,
) -> Dimension:
    def checked(value: Value) -> Any:
        return _checked(params_type, defaults, name, value, section)

    if isinstance(given, list):
        return Choice(tuple(dict.fromkeys(map(checked, given))))
    if isinstance(defaults[name], bool | str):
        raise SpecError(f"{section}.{name}", "is not a number: give a list of values")
    return Range(checked(given.low), checked(given.high), given.log)
