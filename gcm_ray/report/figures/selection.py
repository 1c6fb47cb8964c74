"""Decides which figures a run has, and renders their files."""

from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure

from gcm_ray.report.figures import drawing
from gcm_ray.report.rows import by_row
from gcm_ray.store.artifacts import DamagedFileError, read_grid
from gcm_ray.store.history import History
from gcm_ray.tasks import find_task

FORMATS = ("pdf", "png")

Drawing = tuple[tuple[str, ...], Callable[[], Figure | None]]  # Its names, and how to draw it.


def render_figures(
    histories: list[History], evaluations: pa.Table, on_damage: Callable[[DamagedFileError], None]
) -> list[tuple[tuple[str, ...], dict[str, bytes]]]:
    """Each figure's names, and its file in each format. It has none if its source is damaged."""
    rendered: list[tuple[tuple[str, ...], dict[str, bytes]]] = []
    with drawing.styled():
        for names, draw in _figures(histories, evaluations):
            try:
                if figure := draw():
                    rendered.append(
                        (names, {each: drawing.render(figure, each) for each in FORMATS})
                    )
            except DamagedFileError as error:
                on_damage(error)
                rendered.append((names, {}))
    return rendered


def _figures(histories: list[History], evaluations: pa.Table) -> Iterator[Drawing]:
    rows = by_row(histories)
    for dataset in dict.fromkeys(dataset for dataset, _ in rows):
        mine = [splits[0] for (name, _), splits in rows.items() if name == dataset]
        for kind in find_task(mine[0].study.task).figures:
            yield from KINDS[kind](dataset, mine, evaluations)


def _seen_unseen(dataset: str, histories: list[History], _: pa.Table) -> Iterator[Drawing]:
    # Combinations get their own, since a dozen curves in one would hide each other.
    for name, is_combined in (("seen-unseen", False), ("seen-unseen-two-stage", True)):
        if tested := [
            h for h in histories if h.tested_refits and ("gate" in h.parts) == is_combined
        ]:
            yield (dataset, name), partial(drawing.seen_unseen, dataset, tested)


def _openness(dataset: str, _: list[History], evaluations: pa.Table) -> Iterator[Drawing]:
    field = pc.field
    wanted = (field("dataset") == dataset) & (field("split") == "test") & (field("metric") == "F1")
    groups = evaluations.filter(wanted & field("chosen")).group_by(["method", "openness"], False)
    if len(means := groups.aggregate([("value", "mean")]).rename_columns({"value_mean": "value"})):
        yield (dataset, "openness"), partial(drawing.f1_by_openness, dataset, means)


def _counterfactuals(dataset: str, histories: list[History], _: pa.Table) -> Iterator[Drawing]:
    for history in (history for history in histories if "training" in history.parts):
        yield (dataset, history.study.method, "counterfactuals"), partial(_grid, history)


def _grid(history: History) -> Figure | None:
    for refit in history.parts["training"].tested_refits[:1]:
        if stored := read_grid(history.folder, refit):
            title = f"{history.study.dataset}, {history.study.method}"
            return drawing.counterfactuals(title, stored)
    return None


# The kinds of figure that a task may ask for.
KINDS: dict[str, Callable[[str, list[History], pa.Table], Iterator[Drawing]]] = {
    "seen-unseen": _seen_unseen,
    "openness": _openness,
    "counterfactuals": _counterfactuals,
}
