"""Places the marks of the page's small charts, which its template draws as SVG.

A chart of 24 trials takes 34 ms in matplotlib, and 0.2 ms to place here. A `gcm-cf` study has about
25 charts, so matplotlib would add nearly a second for each study to every summary.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from matplotlib.ticker import LogLocator, MaxNLocator

LEFT, RIGHT, TOP, BOTTOM = 56, 250, 10, 130
MAX_DOTS = 500
Scale = Literal["linear", "whole", "log"] | list[Any]  # A list holds categories.


class Dot(NamedTuple):
    """Marks one trial, or the end of a line."""

    x: Any
    y: float
    kind: str = "complete"
    hint: str = ""


@dataclass(frozen=True)
class Chart:
    """Holds a chart's ticks and marks, in the coordinates of its picture."""

    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    dots: list[Dot]
    line: list[tuple[float, float]]


def _axis(
    values: Sequence[Any], scale: Scale, start: int, end: int
) -> tuple[Callable[[Any], float], list[tuple[float, str]]]:
    measure: Callable[[Any], float] = math.log if scale == "log" else float
    ticks: Sequence[Any]
    if isinstance(scale, list):
        measure, ticks = scale.index, scale[:: math.ceil(len(scale) / 5)]
        low, high = -0.5, len(scale) - 0.5
    else:
        least, most = min(values), max(values)
        if least == most:
            ticks = [least]
        elif scale == "log" and most / least >= 10:
            ticks = list(
                LogLocator(subs=(1, 3) if most / least < 200 else (1,)).tick_values(least, most)
            )
        else:
            ticks = list(MaxNLocator(4, integer=scale == "whole").tick_values(least, most))
        ticks = [tick for tick in ticks if least <= tick <= most]
        margin = 0.05 * (measure(most) - measure(least)) or 1
        low, high = measure(least) - margin, measure(most) + margin

    def place(value: Any) -> float:
        return round(start + (end - start) * (measure(value) - low) / (high - low), 1)

    return place, [(place(t), f"{t:.4g}" if isinstance(t, float) else str(t)) for t in ticks]


def chart(
    x_label: str,
    y_label: str,
    scale: Scale,
    dots: Sequence[Dot] = (),
    line: Sequence[tuple[float, float]] = (),
) -> Chart:
    stride = math.ceil(len(dots) / MAX_DOTS)
    dots = [dot for index, dot in enumerate(dots) if index % stride == 0 or dot.kind == "winner"]
    xs, ys = zip(*(dot[:2] for dot in dots), *line, strict=True)
    across, x_ticks = _axis(xs, scale, LEFT, RIGHT)
    up, y_ticks = _axis(ys, "linear", BOTTOM, TOP)
    placed = [dot._replace(x=across(dot.x), y=up(dot.y)) for dot in dots]
    return Chart(x_label, y_label, x_ticks, y_ticks, placed, [(across(x), up(y)) for x, y in line])
