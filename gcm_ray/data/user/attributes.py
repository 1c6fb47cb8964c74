"""Reads a table of class attributes, and joins it to the classes that have images."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gcm_ray.data.formats.arrays import read_npy
from gcm_ray.data.formats.sheet import EMPTY, Table, read_table
from gcm_ray.data.names import is_number, join, name_key
from gcm_ray.data.user import columns as kinds
from gcm_ray.data.user.class_list import CLASS_NAMES, ClassList, validate_unique
from gcm_ray.errors import UserError, suggest


@dataclass(frozen=True)
class Attributes:
    """`values` has a row for each of `classes`, and a column for each of `headings`."""

    classes: list[str]
    values: NDArray[np.float64]
    headings: list[str]
    notes: list[str]


def read_attributes(
    path: Path, classes: Sequence[str], listed: ClassList | None = None, keep: Collection[str] = ()
) -> Attributes:
    """Return the rows of `classes`, then those of the other `listed` classes, or of all others."""
    table = read_attribute_table(path, classes)
    result = _parse_named(table, classes, keep) or _parse_matrix(table, classes, listed, keep)
    used_names = set(match_classes(table, classes, result.classes).values())
    others = sorted((name for name in result.classes if name not in used_names), key=name_key)
    if listed:
        listed_names = set(match_classes(table, listed.names, result.classes).values())
        extra_classes = [name for name in others if name in listed_names]
    elif table.delimiter == " " and len(others) > len(classes):
        extra_classes = []  # Word vectors cover a whole vocabulary.
    else:
        validate_new_classes(table, others, classes)
        extra_classes = others
    if len(extra_classes) < len(others):
        unused = f"{len(others) - len(extra_classes):,} rows of {path.name} that have no images"
        result.notes.append(f"Left out {unused}. List any that are classes in --classes.")
    return select_classes(table, result, [*classes, *extra_classes])


def read_attribute_table(path: Path, classes: Sequence[str] = ()) -> Table:
    if path.suffix.lower() != ".npy":
        return read_table(path, {*CLASS_NAMES, "attribute"} - {*map(name_key, classes)})
    matrix = read_npy(path)
    if matrix.ndim != 2 or not matrix.size or matrix.dtype.kind not in "biuf":
        raise UserError(f"{path}: has shape {matrix.shape}. Give a row of numbers for each class.")
    return Table(path, [""] * matrix.shape[1], [*map(pa.array, matrix.T.astype(float))])


def select_classes(table: Table, attributes: Attributes, classes: list[str]) -> Attributes:
    """Return the rows of `classes`, each of which must be unique and nonzero."""
    validate_unique(table, attributes.classes)
    pairs = match_classes(table, classes, attributes.classes)
    rows = {name: row for row, name in enumerate(attributes.classes)}
    values = attributes.values[[rows[pairs[name]] for name in classes]]
    if not values.any(1).all():
        name = classes[values.any(1).argmin()]
        raise table.make_error(f"the row {name!r} is all zeros. Every class needs attributes")
    return replace(attributes, classes=classes, values=values)


def validate_new_classes(table: Table, names: Sequence[str], classes: Sequence[str] = ()) -> None:
    known_keys = {name_key(name) for name in classes}
    for name in names:
        if name_key(name) in ("total", "sum", "mean", "average"):
            raise table.make_error(f"the row {name!r} is not a class. Remove it")
        if name_key(name) in known_keys:
            cause = f"{name!r} has no images, and may be another class's second spelling"
            raise table.make_error(f"{cause}. Remove it, or list both in --classes")


def match_classes(table: Table, classes: Sequence[str], rows: Sequence[str]) -> dict[str, str]:
    """Map each of `classes` to its name among `rows`."""
    pairs = join(classes, rows)
    missing = [name for name in classes if name not in pairs]
    if not missing:
        return pairs
    fix = f"Add one, or {suggest(missing[0], rows)}"
    if all(map(str.isdecimal, [*classes, *rows])):
        spans = [f"{min(names, key=int)} to {max(names, key=int)}" for names in (classes, rows)]
        fix = f"The labels are {spans[0]} and the rows {spans[1]}: number them alike"
    raise table.make_error(f"has no row for the class {missing[0]!r}. {fix}")


def _parse_named(table: Table, classes: Sequence[str], keep: Collection[str]) -> Attributes | None:
    """Parse a table that names its classes in a column or in the header. Otherwise return None."""
    class_column = table.find_column(*CLASS_NAMES)
    if join(classes, table.get_cells(class_column)):
        return _parse_class_rows(table, class_column, keep)
    keys = [c for c in table.indices if not c or kinds.is_text(table, c) or kinds.is_id(table, c)]
    counts = {column: len(join(classes, table.get_cells(column))) for column in keys}
    column = max(counts, key=counts.__getitem__)
    header_count = len(join(classes, table.names))
    is_numeric = all(map(is_number, classes)) and not kinds.is_text(table, 0)
    if header_count > counts[column] and not is_numeric:
        return parse_class_columns(table)
    matches = {tuple(table.get_cells(c)) for c in keys if counts[c] == len(classes)}
    has_row_shape = len(table) == len(classes) != len(table.columns) - 1
    if len(matches) + (header_count == len(classes) and not has_row_shape) > 1:
        cause = f"the classes may be in the column {table.get_title(column)} or elsewhere"
        raise table.make_error(f"{cause}. Give each a row, and name the column of names `class`")
    return _parse_class_rows(table, column, keep) if counts[column] else None


def _parse_matrix(
    table: Table, classes: Sequence[str], listed: ClassList | None, keep: Collection[str]
) -> Attributes:
    """Parse a matrix whose rows, or else columns, follow the order or the numbers of `listed`."""
    if listed is None:
        cause = f"has no column with the classes' names, such as {classes[0]!r}"
        raise table.make_error(f"{cause}. Add one, or list the names of its rows in --classes")
    class_count = len(listed.names)
    names = dict(zip(listed.numbers, listed.names, strict=False))
    pairs = join(table.get_cells(0), names)
    if len(table) == class_count == len(pairs):
        result = _parse_class_rows(table, 0, keep)
        return replace(result, classes=[names[pairs[number]] for number in result.classes])
    if kinds.is_text(table, 0) and len(table) == class_count:  # Other names, not rows in order.
        match_classes(table, classes, table.get_cells(0))
    result = _parse_class_rows(table, None, keep)
    shape = result.values.shape
    if shape.count(class_count) != 1:
        cause = f"is {shape[0]} × {shape[1]}, and {listed.path.name} lists {class_count} classes"
        raise table.make_error(f"{cause}. Give each class a row that starts with its name")
    if shape[0] == class_count:
        return replace(result, classes=listed.names)
    note = f"From {table.path.name}: a column for each class, and {shape[0]:,} attributes."
    headings = [f"number {index + 1}" for index in range(shape[0])]
    return Attributes(listed.names, result.values.T, headings, [note])


def _parse_class_rows(table: Table, class_column: int | None, keep: Collection[str]) -> Attributes:
    columns = [column for column in table.indices if column != class_column]
    excluded = kinds.exclude_metadata(table, kinds.drop_kept(table, columns, keep))
    columns = [column for column in columns if column not in excluded]
    values = table.parse_matrix(columns)
    is_id_like = [kinds.is_integral(column) and kinds.is_distinct(column) for column in values.T]
    # If only the id-like columns distinguish the classes, they are attributes.
    if len(np.unique(values[:, np.logical_not(is_id_like)], axis=0)) > len(values) / 2:
        candidates = kinds.drop_kept(table, columns, keep)
        excluded |= kinds.exclude_counters(table, candidates, is_features=False)
    return make_attributes(table, class_column, [c for c in columns if c not in excluded], excluded)


def make_attributes(
    table: Table, class_column: int | None, columns: list[int], excluded: dict[int, str]
) -> Attributes:
    """Parse `columns` of a table that has a row for each class."""
    classes = [] if class_column is None else table.get_names(class_column, missing=EMPTY)
    excluded = excluded | {c: "as the class" for c in table.indices if c == class_column}
    note = kinds.describe_columns(table, "attributes", columns, excluded)
    titles = [table.get_title(column) for column in columns]
    return Attributes(classes, table.parse_matrix(columns), titles, [note])


def parse_class_columns(table: Table, start: int = 0) -> Attributes:
    """Parse a table that has a column for each class, from the index `start`."""
    columns = [column for column in table.indices[start:] if not kinds.is_comment(table, column)]
    keys = [c for c in columns if kinds.is_text(table, c) or kinds.is_id(table, c)]
    columns = [column for column in columns if column not in keys]
    headings = table.get_cells(keys[-1]) if keys else [str(row + 1) for row in range(len(table))]
    note = kinds.describe_columns(table, "classes", columns, {})
    classes = [table.names[column] for column in columns]
    return Attributes(classes, table.parse_matrix(columns).T, [*map(repr, headings)], [note])
