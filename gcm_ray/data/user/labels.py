"""Reads a label file, and joins its rows to the images."""

import posixpath
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gcm_ray.data.formats.arrays import as_texts, read_npy
from gcm_ray.data.formats.sheet import Table, read_table
from gcm_ray.data.names import Key, as_name, join, name_key, some
from gcm_ray.data.user import columns as kinds
from gcm_ray.data.user.class_list import split_keyed_lines
from gcm_ray.data.user.items import Items
from gcm_ray.errors import UserError


def read_labels(path: Path, header_names: Collection[str]) -> Table:
    if path.suffix.lower() != ".npy":
        return split_keyed_lines(read_table(path, [*kinds.HEADER_NAMES, *header_names]))
    array = read_npy(path)
    if array.size not in array.shape or not array.size:
        raise UserError(f"{path}: has shape {array.shape}. Give one class for each image.")
    return Table(path, ["label"], [pa.array(as_texts(array))])


def with_labels(items: Items, table: Table, options: kinds.Options) -> Items:
    """Return `items` with the labels, and any split and groups, of their rows in `table`."""
    roles = kinds.find_roles(table, options)
    key = roles["file"] if "file" in options else _select_key_column(items, table, roles)
    if key is None:
        if items.array is not None and items.array.shape[1:] == (len(table),) != (len(items),):
            items = Items(items.path, items.array.T, notes=items.notes)
        rows = _match_by_order(items, table, roles.get("label"))
    else:
        roles["file"] = key
        rows = _match_by_key(items, table, key)
    columns = []
    if "label" in roles or not ("group" in roles and items.labels):
        columns = [roles["label"]] if "label" in options else _select_label_columns(table, roles)
    fields: dict[str, Any] = {
        "labels": _parse_labels(table, columns) if columns else [],
        "parts": kinds.parse_split(table, roles.get("split")),
        "groups": kinds.parse_groups(table.get_cells(roles.get("group"))),
    }
    _validate_duplicates(table, table.get_cells(key), [*filter(None, fields.values())])
    fields = {name: [values[row] for row in rows] for name, values in fields.items() if values}
    reasons = {column: f"as the {role}" for role, column in roles.items()}
    reasons |= dict.fromkeys(columns, "as the label")
    note = kinds.describe_columns(table, "classes", columns if columns[1:] else [], reasons)
    return replace(items, **fields, notes=[*items.notes, note])


def _select_label_columns(table: Table, roles: dict[str, int]) -> list[int]:
    """Return the label column, or the columns of a one-hot encoding."""
    label = roles.get("label")
    if label is not None and name_key(table.names[label]) == "label":
        return [label]
    columns = [c for c in table.indices if c == label or c not in roles.values()]
    if len(columns) > 1 or (any(table.names) and len(table.columns) > 1):
        columns = [c for c in columns if c == label or not _is_metadata(table, c)]
    is_binary = [np.isin(table.parse_column(column), (0, 1)).mean() > 0.9 for column in columns]
    is_one_hot = label is None and all(is_binary)
    if len(columns) == 1 or (columns and is_one_hot and any(table.names)):
        return columns
    titles = some([table.get_title(column) for column in columns]) or "none"
    raise table.make_error(f"the columns that may hold the classes: {titles}. Give --label-column")


def _is_metadata(table: Table, column: int) -> bool:
    values = table.parse_column(column)
    is_id = kinds.is_id(table, column) and kinds.is_distinct(table.get_cells(column))
    is_measurement = kinds.is_counter(values) or any(values % 1 > 0)
    return is_id or is_measurement or kinds.is_comment(table, column)


def _parse_labels(table: Table, columns: list[int]) -> list[str]:
    if len(columns) == 1:
        return table.get_names(columns[0])
    columns = [c for c in columns if name_key(table.names[c]) != "unlabeled"]  # Roboflow's marker.
    one_hot = table.parse_matrix(columns)
    for row, count in enumerate(np.count_nonzero(one_hot, axis=1)):
        if count != 1:
            cause = f"data row {row + 1} has {count} classes in the one-hot columns"
            raise table.make_error(f"{cause}. Each image needs exactly one")
    return [table.names[columns[index]] for index in one_hot.argmax(1)]


def _get_path_tail(name: str, part_count: int) -> str:
    return "/".join(posixpath.normpath(as_name(name).replace("\\", "/")).split("/")[-part_count:])


def _get_stem(name: str) -> str:
    base_name = _get_path_tail(name, 1)
    return name_key(posixpath.splitext(base_name)[0] if kinds.is_image_name(name) else base_name)


# A table may have a longer or a shorter path than the input, or no extension. 0 is the whole path.
_PATH_KEYS: list[Key] = [partial(_get_path_tail, part_count=n) for n in (0, 4, 3, 2, 1)]


def _get_input_keys(items: Items) -> list[list[str]]:
    """Return the input's file names and distinct ids. An unnamed row index is not among them."""
    ids = [keys for name, keys in items.ids.items() if name or not all(map(str.isdecimal, keys))]
    return [keys for keys in (items.names, *filter(kinds.is_distinct, ids)) if keys]


def _select_key_column(items: Items, table: Table, roles: dict[str, int]) -> int | None:
    """Return the column that identifies the images, or None if either input has no key."""
    columns = [c for c in table.indices if c == roles.get("file") or c not in roles.values()]
    files = [column for column in columns if kinds.is_image_name(str(table.columns[column][-1]))]
    if "file" in roles and (not files or roles["file"] in files):
        files = [roles["file"]]
    if files and items.names:
        keys = files
    else:
        keys = [column for column in columns if len(table.columns) > 1 and _is_key(table, column)]
        indexes = [c for c in keys if not table.names[c] and kinds.is_id(table, c)]
        keys = [column for column in keys if column not in indexes]
        shared = [column for column in keys if table.names[column] in {*items.ids} - {""}]
        keys = (shared or files or keys) if _get_input_keys(items) else []
        keys = keys or (indexes if "" in items.ids else [])  # An index matches only another.
    if len(keys) > 1:
        titles = some([table.get_title(column) for column in keys])
        raise table.make_error(f"{titles} may each identify the images. Give --file-column")
    return keys[0] if keys else None


def _is_key(table: Table, column: int) -> bool:
    is_discrete = kinds.is_text(table, column) or kinds.is_integral(table.parse_column(column))
    is_varied = len(set(table.get_cells(column))) > 0.9 * len(table)
    return is_discrete and is_varied and not kinds.is_comment(table, column)


def _match_by_key(items: Items, table: Table, column: int) -> list[int]:
    rows = {cell: row for row, cell in enumerate(table.get_cells(column))}
    shared_ids = items.ids.get(table.names[column]) if any(table.names) else None
    candidates = [shared_ids] if shared_ids else _get_input_keys(items)
    if not candidates:
        raise UserError(f"--file-column: {items.path} has no file names or ids to match.")
    joins = [(keys, join(keys, rows, [*_PATH_KEYS, _get_stem])) for keys in candidates]
    keys, pairs = max(joins, key=lambda result: len(result[1]))
    for key in keys:
        if key not in pairs:
            cause = f"has no row for {key!r} in the column {table.get_title(column)}"
            fix = "Add its path, or select another column with --file-column"
            raise table.make_error(f"{cause}, whose first value is {next(iter(rows))!r}. {fix}")
    return [rows[pairs[key]] for key in keys]


def _match_by_order(items: Items, table: Table, label: int | None) -> list[int]:
    if len(items.files) > 1:
        raise table.make_error(f"needs a `file` column, with names such as {items.names[0]!r}")
    if len(table) != len(items):
        cause = f"has {len(table):,} labels for {len(items):,} images"
        raise table.make_error(f"{cause}. Give one each, with no header or the header `label`")
    for column in table.indices if len(table.columns) > 1 else ():
        values = table.parse_column(column)
        if column != label and kinds.is_counter(values) and (np.diff(values) < 0).any():
            cause = f"the column {table.get_title(column)} numbers the rows in another order"
            raise table.make_error(f"{cause} and the input has no such key. Sort or remove it")
    return list(range(len(table)))


def _validate_duplicates(table: Table, keys: list[str], fields: list[list[str]]) -> None:
    first_values: dict[str, list[str]] = {}
    for key, *values in zip(keys, *fields, strict=False):
        if first_values.setdefault(key, values) != values:
            raise table.make_error(f"gives {key!r} both {first_values[key]} and {values}")
