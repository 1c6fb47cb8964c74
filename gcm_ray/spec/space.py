"""Defines search spaces and their dimensions."""

import math
import random
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

from pydantic import ValidationError

from gcm_ray.methods.base import Params
from gcm_ray.values import Value

Point = dict[str, Value]


@dataclass(frozen=True)
class Choice:
    """Searches a list of values."""

    values: tuple[Value, ...]

    def nearest(self, value: Value) -> Value:
        numbers = [choice for choice in self.values if not isinstance(choice, str)]
        if isinstance(value, str) or not numbers:
            return value if value in self.values else self.values[0]
        return min(numbers, key=lambda choice: abs(choice - value))

    def neighbour(self, value: Value) -> Value:
        """Returns the value before it in the list, or the second from the first."""
        return self.values[abs(self.values.index(value) - 1) % len(self.values)]

    def including(self, value: Value) -> "Choice":
        return self if value in self.values else Choice((*self.values, value))

    def draw(self, count: int, source: random.Random) -> list[Value]:
        return source.sample(self.values, min(count, len(self.values)))

    def as_spec(self) -> Any:
        return list(self.values)

    def __str__(self) -> str:
        return "{" + ", ".join(map(str, self.values)) + "}"


@dataclass(frozen=True)
class Range:
    """Searches between two ends, both included. If they are integers, so is every value."""

    low: float
    high: float
    log: bool

    @property
    def values(self) -> tuple[Value, ...]:
        """Its ends."""
        return self.low, self.high

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def nearest(self, value: Value) -> Value:
        assert not isinstance(value, str)
        return min(max(value, self.low), self.high)

    def neighbour(self, value: Value) -> Value:
        """Returns the value halfway to the nearer end, or to the other one from an end."""
        assert not isinstance(value, str)
        ends = [end for end in (self.low, self.high) if end != value] or [value]
        if self.log:
            halfway = math.sqrt(value * min(ends, key=lambda end: abs(math.log(end / value))))
        else:
            halfway = (value + min(ends, key=lambda end: abs(end - value))) / 2
        return self.nearest(round(halfway) if self.is_whole else halfway)

    def including(self, value: Value) -> "Range":
        assert not isinstance(value, str)
        return Range(min(self.low, value), max(self.high, value), self.log and value > 0)

    def draw(self, count: int, source: random.Random) -> list[Value]:
        if self.is_whole:
            whole = range(int(self.low), int(self.high) + 1)
            return list(source.sample(whole, min(count, len(whole))))
        if self.low == self.high:
            return [self.low]
        if self.log:
            low, high = math.log(self.low), math.log(self.high)
            return [self.nearest(math.exp(source.uniform(low, high))) for _ in range(count)]
        return [source.uniform(self.low, self.high) for _ in range(count)]

    def as_spec(self) -> Any:
        return {"low": self.low, "high": self.high, "log": self.log}

    def __str__(self) -> str:
        return f"[{self.low:g}, {self.high:g}]" + (" log" if self.log else "")


Dimension = Choice | Range


@dataclass(frozen=True)
class Space:
    """Holds every parameter's value in `base`, and the `dimensions` that a point replaces."""

    params_type: type[Params]
    base: Mapping[str, Value]
    dimensions: Mapping[str, Dimension]

    def part(self, names: Collection[str], values: Mapping[str, Value] | None = None) -> Self:
        """Returns it with only those dimensions, and with `values` for its base."""
        dimensions = {name: each for name, each in self.dimensions.items() if name in names}
        return replace(self, base=values or self.base, dimensions=dimensions)

    def point_in(self, values: Mapping[str, Value]) -> Point:
        return {name: values[name] for name, _ in self.active(dict(values))}

    def size(self, limit: int) -> int:
        """Counts its points, up to `limit`."""
        return sum(1 for _ in islice(self.points(limit, random.Random(0)), limit))

    @property
    def open_ends(self) -> list[str]:
        """Names each end of a range, as `ridge.low`, beyond which its parameter has values."""
        ends = []
        for name, each in self.dimensions.items():
            if isinstance(each, Range) and each.low < each.high:
                step = 1 if isinstance(each.low, int) else (each.high - each.low) * 1e-9
                for end, beyond in (("low", each.low - step), ("high", each.high + step)):
                    with suppress(ValidationError):
                        self.params_type(**{**self.base, name: beyond})
                        ends.append(f"{name}.{end}")
        return ends

    def active(self, point: Point) -> Iterator[tuple[str, Dimension]]:
        """The dimensions that have an effect. Fill in `point` as you go: switches come first."""
        for name in sorted(self.dimensions, key=lambda n: (n in self.params_type.idle_when, n)):
            if not self.params_type.is_idle(name, {**self.base, **point}):
                yield name, self.dimensions[name]

    def first_point(self) -> Point:
        """The recipe's own values, or the nearest where the spec's own search leaves one out."""
        point: Point = {}
        for name, dimension in self.active(point):
            point[name] = dimension.nearest(self.base[name])
        return point

    def points(
        self, count: int, source: random.Random, start: Point | None = None
    ) -> Iterator[Point]:
        """Distinct points: at least `count`, or else all that there are."""
        start = start or {}
        for name, dimension in self.active(start):
            if name not in start:
                for value in dimension.draw(count, source):
                    yield from self.points(count, source, start | {name: value})
                return
        yield start
