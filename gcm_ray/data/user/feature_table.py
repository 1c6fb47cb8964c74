"""Reads a table with a row of features for each image."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from gcm_ray.data.formats.sheet import Table, read_table
from gcm_ray.data.names import is_count, join
from gcm_ray.data.user import columns as kinds
from gcm_ray.data.user.items import Items

_NOT_FEATURES = (*kinds.DEFAULT_NAMES["label"], "unseen")


@dataclass(frozen=True)
class Expected:
    """The schema that a checkpoint and the options require. Defaults mean unknown."""

    size: int = 0
    columns: Sequence[str] = ()
    keep: Collection[str] = ()  # From `--keep-column`.
    options: kinds.Options = field(default_factory=dict)
    ids: Collection[str] = ()  # The columns that options select in the label table.


def read_feature_table(path: Path, expected: Expected) -> Items:
    table = read_table(path, [*kinds.HEADER_NAMES, "unseen", *expected.options.values()])
    roles = kinds.find_roles(table, expected.options)
    labels = table.get_names(roles["label"]) if "label" in roles else []
    excluded = {c: "left out" for c in table.indices if table.names[c].lower() in _NOT_FEATURES}
    excluded |= {c: "left out as an id" for c in table.indices if table.names[c] in expected.ids}
    excluded |= {c: f"as the {r}" for r, c in roles.items() if table.names[c] not in expected.keep}
    columns = [column for column in table.indices if column not in excluded]
    lists = [column for column in columns if pa.types.is_nested(table.columns[column].type)]
    candidates = kinds.drop_kept(table, columns, {*expected.keep, *expected.columns})
    excluded |= kinds.exclude_metadata(table, [c for c in candidates if c not in lists])
    columns = [column for column in columns if column not in excluded]
    if len(lists) == 1:
        columns = lists
    elif _has_expected_names([table.names[column] for column in columns], expected.columns):
        columns = kinds.match_columns(table, expected.columns)
    else:
        texts = [column for column in columns if kinds.is_text(table, column)]
        if texts and "label" not in expected.options:
            fix = "Features are numbers. With --label-column NAME, other text is left out"
            raise table.make_cell_error(0, texts[0], fix)
        columns = [column for column in columns if column not in texts]
        if len(columns) not in (1, expected.size):
            excluded |= _exclude_unnamed_ids(table, sorted({*columns} & {*candidates}), labels)
            columns = [column for column in columns if column not in excluded]
    names = [table.names[column] for column in columns]
    return Items(
        path,
        _stack_lists(table, columns[0]) if len(lists) == 1 else table.parse_matrix(columns),
        labels=labels,
        names=table.get_names(roles["file"]) if "file" in roles else [],
        ids={table.names[c]: table.get_cells(c) for c in excluded if "as an id" in excluded[c]},
        parts=kinds.parse_split(table, roles.get("split")),
        groups=kinds.parse_groups(table.get_cells(roles.get("group"))),
        columns=names if all(names) and kinds.is_distinct(names) and not lists else [],
        notes=[kinds.describe_columns(table, "features", columns, excluded)],
    )


def _has_expected_names(names: list[str], expected_names: Sequence[str]) -> bool:
    match_count = len(join(expected_names, names))
    # Numbered names are positions: one program counts from 0, and another from 1.
    is_numbered = is_count([*expected_names]) or is_count(names)
    return match_count > 0 and (match_count == len(expected_names) or not is_numbered)


def _exclude_unnamed_ids(table: Table, columns: list[int], labels: list[str]) -> dict[int, str]:
    """Return the integer columns that number the rows or the classes."""
    excluded = kinds.exclude_counters(table, columns, is_features=True)
    class_count = len(set(labels))
    for column in columns if class_count > 2 else ():
        values = table.parse_column(column)
        is_candidate = kinds.is_integral(values) and len({*values}) == class_count
        if is_candidate and len({*zip(values, labels, strict=True)}) == class_count:
            excluded[column] = "left out as the class's number (--keep-column keeps it)"
    return excluded


def _stack_lists(table: Table, column: int) -> np.ndarray:
    try:
        return np.stack(table.columns[column].to_numpy(zero_copy_only=False))
    except ValueError:
        raise table.make_error(f"the lists in {table.get_title(column)} differ in length") from None
