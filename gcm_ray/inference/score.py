"""Computes our metrics for anyone's file of predictions."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gcm_ray.data.formats.sheet import EMPTY, MISSING, Table, read_table
from gcm_ray.data.names import UNKNOWN_NAME, by_key, is_number, is_unknown, join, name_key, some
from gcm_ray.errors import UserError, suggest
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.tasks import find_task, task_names

# A file with this column is taken literally: nothing is inferred from its classes' names.
TASK_COLUMN = "task"
SEEN_CLASS = "seen_class"
_COLUMNS = {
    "label": "each image's true class",
    "unseen": "1 where the true class had no training images. `seen` is the model's decision",
    "prediction": "the class that the model named",
}


def score_file(path: Path, task: str | None, report: Callable[[str], object]) -> dict[str, float]:
    """Return the metrics of the predictions in `path`. `report` receives each warning."""
    if task is not None and task not in task_names():
        raise UserError(f"--task: use one of: {', '.join(task_names())}.")
    table = _drop_unscorable_rows(read_table(path, _COLUMNS), report)
    stated_tasks = set(table.get_cells(table.find_column(TASK_COLUMN)))
    is_exact = len(stated_tasks) == 1 and stated_tasks <= {*task_names()}
    labels = _parse_classes(table, "label", is_exact)
    unseen = _parse_booleans(table, _require_column(table, "unseen"))
    predictions = _parse_classes(table, "prediction", is_exact, labels)
    numbers = {name: number for number, name in enumerate(sorted({*labels, *predictions}))}
    label, prediction = (np.array([numbers[t] for t in texts]) for texts in (labels, predictions))
    is_conflict = unseen & np.isin(label, label[~unseen])
    if is_conflict.any():
        name = labels[is_conflict.argmax()]
        raise table.make_error(f"the class {name!r} is seen in some rows and unseen in others")
    task = task or (stated_tasks.pop() if is_exact else _infer_task(labels, [*unseen], predictions))
    if task is None:
        raise table.make_error('"unknown" may be a class or a rejection. Give --task zsl or osr')
    scored = find_task(task)
    if unseen.all() or (scored.names_unseen_classes and not unseen.any()):
        raise table.make_error(f"`unseen` is {int(unseen[0])} in every row. The metrics need both")
    outcomes = Outcomes.from_predictions(label, unseen, prediction)
    column = table.find_column("seen")
    gate = None if column is None else 2.0 * _parse_booleans(table, column) - 1
    margin = gate if is_exact and gate is not None else scored.sides(outcomes, numbers, gate)
    metrics = scored.curve(replace(outcomes, margin=margin)).at(0)
    area_names: list[str] = []
    if (margin_column := table.find_column("margin")) is not None:
        outcomes = replace(outcomes, margin=table.parse_matrix([margin_column])[:, 0])
        area_names += scored.margin_metrics
    if scored.seen_class_metrics and table.find_column(SEEN_CLASS) is not None:
        names = _parse_classes(table, SEEN_CLASS, is_exact, labels)
        seen_class = [numbers.get(name, len(numbers)) for name in names]
        outcomes = replace(outcomes, seen_class=np.array(seen_class))
        area_names += scored.seen_class_metrics[: 1 if margin_column is None else None]
    areas = scored.curve(outcomes).areas if area_names else {}
    if margin_column is not None and areas.get("AUROC", 50) < 50:
        report("AUROC is below 50: `margin` may have the reversed sign. Higher must mean seen.")
    return metrics | {name: areas[name] for name in area_names if name in areas}


def _drop_unscorable_rows(table: Table, report: Callable[[str], object]) -> Table:
    labels, unseen, predictions = (table.get_cells(_require_column(table, n)) for n in _COLUMNS)
    errors = table.get_cells(table.find_column("error"))
    failed = {row for row, error in enumerate(errors) if error and not predictions[row]}
    rows = [row for row in range(len(table)) if (labels[row] or unseen[row]) and row not in failed]
    counts = f"{len(failed):,} with an `error`, {len(table) - len(rows) - len(failed):,} unlabelled"
    if not rows:
        raise table.make_error(f"has no row to score: {counts}")
    if len(rows) < len(table):
        report(f"Left out {len(table) - len(rows):,} of {len(table):,} rows: {counts}.")
    return replace(table, columns=[cells.take(rows) for cells in table.columns], row_indices=rows)


def is_self_evident(predictions: pa.Table, task: str) -> bool:
    """Return whether `score_file` reads `predictions` correctly without a `task` column."""
    rows = predictions.to_pydict()
    labels = rows["label"]
    columns = [rows[name] for name in ("label", "prediction", SEEN_CLASS) if name in rows]
    names = {name for column in columns for name in column}
    return (
        _infer_task(labels, rows["unseen"], rows["prediction"]) == task
        and len(by_key(names)) == len(names)
        and not join(names - {*labels}, labels)
        and not any(MISSING.fullmatch(name) or name[0] in "'=+-@" for name in names)
        and not any(map(is_unknown, {*labels, *names - {UNKNOWN_NAME}}))
        and not any(map(_find_non_numeric, columns))
        and all({*labels, UNKNOWN_NAME}.intersection(column) for column in columns)
    )


def _require_column(table: Table, name: str) -> int:
    column = table.find_column(name)
    if column is not None:
        return column
    fix = suggest(name, [n for n in table.names if name_key(n) not in (*_COLUMNS, "seen")])
    fix = fix if fix.endswith("?") else f"add it, with {_COLUMNS[name]}"
    header = "" if any(table.names) else "no header, and so "
    raise table.make_error(f"has {header}no column {name!r}: {fix}")


def _parse_booleans(table: Table, column: int) -> np.ndarray:
    values = table.parse_column(column)
    is_valid = np.isin(values, (0, 1))
    if not is_valid.all():
        raise table.make_cell_error(int(is_valid.argmin()), column, "Write 0, 1, true or false")
    return np.asarray(values == 1)


def _parse_classes(table: Table, name: str, exact: bool, labels: Sequence[str] = ()) -> list[str]:
    """Unless `exact`, reject a probable typing error and adopt the spelling of `labels`."""
    column = _require_column(table, name)
    cells = table.get_names(column, EMPTY if exact else MISSING)
    word = "" if exact else _find_non_numeric(cells)
    if word:
        raise table.make_cell_error(cells.index(word), column, "Every other class is a number")
    return cells if exact or not labels else _match_spelling(table, labels, cells)


def _match_spelling(table: Table, labels: Sequence[str], predictions: list[str]) -> list[str]:
    counts = Counter(labels)
    spellings = by_key(counts)
    pairs = join(predictions, counts)
    unpredicted = [name for name in counts if counts[name] == 1 and name not in pairs]
    for name in (*unpredicted, *sorted({*predictions} - {*pairs})):
        matches = spellings.get(name_key(name), [name])
        if len(matches) > 1:
            cause = f"{name!r} may be any of the labels {some([*map(repr, matches)])}"
            raise table.make_error(f"{cause}. Spell each class one way")
        pairs[name] = matches[0]
    matched = [pairs[name] for name in predictions]
    if counts.keys().isdisjoint(matched) and not any(map(is_unknown, set(matched))):
        cause = f"no prediction, such as {predictions[0]!r}, is among the labels"
        raise table.make_error(f"{cause}, such as {labels[0]!r}. Use the same class names in both")
    return matched


def _find_non_numeric(names: Collection[str]) -> str:
    """Return the only cell that is not a number, or "" if there is no such cell."""
    counts = Counter(names)
    words = [name for name in counts if not is_number(name.lstrip("'")) and not is_unknown(name)]
    is_outlier = len(words) == 1 == counts[words[0]] and any(map(is_number, counts))
    return words[0] if is_outlier else ""


def _infer_task(labels: list[str], unseen: list[bool], predictions: list[str]) -> str | None:
    """Return "osr" if "unknown" is predicted and is not a class, or None if it may be either."""
    predicted = set(predictions)
    unseen_classes = {label for label, is_unseen in zip(labels, unseen, strict=True) if is_unseen}
    unknown_labels = {label for label in set(labels) if is_unknown(label)}
    other_unseen = unseen_classes - unknown_labels
    is_class = unknown_labels - unseen_classes or (unknown_labels and other_unseen & predicted)
    if is_class or not any(map(is_unknown, predicted)):
        return "zsl"
    return None if unknown_labels and other_unseen else "osr"
