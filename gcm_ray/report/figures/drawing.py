"""Draws each kind of figure, at the width of a paper's column."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from gcm_ray.evaluation.curve import ZeroShotCurve
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.store.artifacts import read_outcomes
from gcm_ray.store.history import History

WIDTH = 3.3
CURVE_POINTS = 500
GRID_CELL = 0.45  # Inches.
GRID_NAME_LENGTH = 30
# Okabe and Ito's palette, with markers and dashes too, for colour-blind readers and grey print.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_STYLE: Any = {"font.size": 8, "pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and render within this, so that a name is never read as mathematics."""
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def render(figure: Figure, extension: str) -> bytes:
    image = io.BytesIO()
    figure.savefig(image, format=extension, dpi=300, bbox_inches="tight")
    return image.getvalue()


def _line_chart(labels: list[str], **titles: str) -> tuple[Figure, Axes, list[dict[str, Any]]]:
    """An empty chart with its legend, and the style of each label's line."""
    figure = Figure(figsize=(WIDTH, 3.0 + 0.16 * len(labels)), layout="constrained")
    axes = figure.subplots()
    axes.set(**titles)
    axes.spines[["top", "right"]].set_visible(False)
    looks = zip(
        labels, cycle(_COLOURS), cycle("os^Dv"), cycle(("-", "--", "-.", ":")), strict=False
    )
    styles: list[dict[str, Any]] = [
        {"color": colour, "marker": marker, "linestyle": dashes, "markeredgecolor": "white"}
        for _, colour, marker, dashes in looks
    ]
    handles = [Line2D([], [], **style) for style in styles]
    figure.legend(handles, labels, loc="outside lower center", frameon=False)
    return figure, axes, styles


def seen_unseen(dataset: str, histories: list[History]) -> Figure:
    """The mean over runs of U and S at each ω, with a marker at the chosen one."""

    def mean(history: History, metric: str) -> float:
        return fmean(refit.metrics[metric] for refit in history.tested_refits)

    figure, axes, styles = _line_chart(
        [f"{h.study.method} (AUSUC {mean(h, 'AUSUC'):.1f})" for h in histories],
        title=dataset,
        xlabel="Unseen accuracy U (%)",
        ylabel="Seen accuracy S (%)",
    )
    for history, style in zip(histories, styles, strict=True):
        tables = (read_outcomes(history.folder, refit) for refit in history.tested_refits)
        curves = [ZeroShotCurve(Outcomes.from_table(table)) for table in tables]
        margins = np.concatenate([curve.margins for curve in curves])
        omegas = np.r_[-np.inf, np.quantile(margins, np.linspace(0, 1, CURVE_POINTS))]
        u, s = (np.mean([c.metrics[m][c.point(omegas)] for c in curves], axis=0) for m in "US")
        axes.plot(u, s, **style, markevery=[], linewidth=1)
        axes.plot(mean(history, "U"), mean(history, "S"), **style, zorder=3)
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    return figure


def f1_by_openness(dataset: str, means: pa.Table) -> Figure:
    """`means` has the columns method, openness and value."""
    lines: dict[str, list[tuple[float, float]]] = {}
    for row in means.to_pylist():
        lines.setdefault(row["method"], []).append((row["openness"], row["value"]))
    figure, axes, styles = _line_chart(
        list(lines), title=dataset, xlabel="Openness", ylabel="F1 (%)"
    )
    for points, style in zip(lines.values(), styles, strict=True):
        axes.plot(*zip(*sorted(points), strict=True), **style, linewidth=1)
    return figure


def _shortened(name: str) -> str:
    """Cuts a long name in the middle, since names often differ only at their ends."""
    half = GRID_NAME_LENGTH // 2
    return name if len(name) <= GRID_NAME_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def counterfactuals(title: str, stored: bytes) -> Figure:
    grid = np.load(io.BytesIO(stored), allow_pickle=False)
    pictures = np.pad(
        grid["pictures"], ((0, 0), (0, 0), (1, 1), (1, 1), (0, 0)), constant_values=255
    )
    rows, columns, side, _, channels = pictures.shape
    sheet = pictures.transpose(0, 2, 1, 3, 4).reshape(rows * side, columns * side, channels)
    # The pictures fill the canvas, and it grows around them to hold the names.
    figure = Figure(figsize=(GRID_CELL * columns, GRID_CELL * rows))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(
        sheet, cmap="gray", vmin=0, vmax=255, interpolation="nearest", extent=(0, columns, rows, 0)
    )
    across, down = ["input", *map(_shortened, grid["columns"])], map(_shortened, grid["rows"])
    upright = 90 if max(map(len, across)) > 5 else 0
    axes.set_xticks(np.arange(columns) + 0.5, across, rotation=upright, fontsize=7)
    axes.set_yticks(np.arange(rows) + 0.5, down, fontsize=7)
    axes.set(title=title, xlabel="Counterfactual for class")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return figure
