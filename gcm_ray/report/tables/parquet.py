"""Builds the summary's Parquet tables."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gcm_ray.report.rows import Row
from gcm_ray.store.history import History
from gcm_ray.store.records import EVALUATION, RefitRecord
from gcm_ray.store.run import Snapshot
from gcm_ray.values import TRIAL_COLUMNS, Value

_TEXTS: tuple[str, ...] = (
    "dataset",
    "method",
    "metric",
    "recipe",
    "gate",
    "stage_two",
    "state",
    "error",
    "split",
)
_TEXTS += ("against", "class", "confused_with")
_COUNTS = ("class_split", "trial", "seed", "runs", "trials", "images", "scoring", "fold")
_TYPES = dict.fromkeys(_TEXTS, pa.string()) | dict.fromkeys(_COUNTS, pa.int64())
_RESULT_COLUMNS = (*_TEXTS[:3], "mean", "std", "runs", "recipe", "gate", "stage_two", "trials")
COMPARISON_COLUMNS = ("dataset", "metric", "method", "against", "difference", "low", "high")
SCORING_COLUMNS = (*TRIAL_COLUMNS[:4], "scoring", "chosen", "fold", "metric", "score")
CLASS_COLUMNS = (*TRIAL_COLUMNS[:3], "class", "unseen", "images", "accuracy", "confused_with")


def table(rows: list[dict[str, Any]], columns: Iterable[str]) -> pa.Table:
    types = _TYPES | {"winner": pa.bool_(), "unseen": pa.bool_(), "chosen": pa.bool_()}
    return pa.Table.from_pylist(rows, pa.schema({c: types.get(c, pa.float64()) for c in columns}))


def results(rows: list[Row]) -> pa.Table:
    cells = ((row, metric, each) for row in rows for metric, each in row.statistics.items())
    lines = [vars(row) | vars(s) | {"metric": m, "runs": row.refits} for row, m, s in cells]
    return table(lines, _RESULT_COLUMNS)


def _searches(snapshot: Snapshot) -> Iterator[tuple[History, History]]:
    """Each row's or closed form's history, and the one that holds its trials."""
    for history in snapshot.histories.values():
        if history.study.is_row or not history.study.seeds:
            yield history, history.search


def trials(snapshots: Iterable[Snapshot]) -> pa.Table:
    rows: list[dict[str, Any]] = []
    for history, search in (pair for snapshot in snapshots for pair in _searches(snapshot)):
        winner = search.winner
        rows += [
            vars(history.study) | vars(trial) | trial.diagnostics | {"winner": trial is winner}
            for trial in search.current_trials
        ]
    return _with_params(rows, TRIAL_COLUMNS)


def scorings(snapshots: Iterable[Snapshot]) -> pa.Table:
    """A line for each set of values with which a trial was scored, in each fold."""
    rows: list[dict[str, Any]] = []
    for history, search in (pair for snapshot in snapshots for pair in _searches(snapshot)):
        for trial in search.current_trials:
            names = vars(history.study) | {"trial": trial.trial, "metric": trial.scoring_metric}
            for number, scores in enumerate(trial.scoring_scores):
                params = trial.params | trial.scorings[number]
                own = {"scoring": number, "chosen": params == trial.params, "params": params}
                rows += [names | own | {"fold": n, "score": s} for n, s in enumerate(scores)]
    return _with_params(rows, SCORING_COLUMNS)


def _with_params(rows: list[dict[str, Any]], columns: Sequence[str]) -> pa.Table:
    made = table(rows, columns)
    for name in sorted({name for row in rows for name in row["params"]}):
        values = _column([row["params"].get(name) for row in rows])
        made = made.append_column(f"params.{name}" if name in columns else name, values)
    return made


def _column(values: list[Value | None]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # A user's method gives the name another type.
        return pa.array([None if value is None else str(value) for value in values])


def evaluations(snapshot: Snapshot) -> pa.Table:
    """Every trial's validation results, and the test results of the present winners' refits."""
    keys, rows = [], []
    for history, search in _searches(snapshot):
        for record in (*search.current_trials, *history.tested_refits):
            seed, split = search.study.definition["seed"], "validation"
            if isinstance(record, RefitRecord):
                seed, split = record.seed, "test"
            keys.append(vars(history.study) | {"trial": record.trial, "seed": seed, "split": split})
            rows.append(snapshot.rows[record.kind, record.name])
    lists = snapshot.evaluations.combine_chunks().take(pa.array(rows, pa.int64()))
    made = table(keys, (*TRIAL_COLUMNS[:4], "seed", "split")).take(pc.list_parent_indices(lists))
    for field, column in zip(EVALUATION, lists.flatten().flatten(), strict=True):
        made = made.append_column(field, column)
    return made
