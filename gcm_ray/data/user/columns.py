"""Assigns a table's columns their roles: label, file, group, split, id, comment or value."""

import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gcm_ray.data.formats.sheet import MISSING, Table
from gcm_ray.data.names import is_number, join, some
from gcm_ray.data.user.items import part_of
from gcm_ray.errors import suggest

Options = Mapping[str, str]  # The value of each `--ROLE-column`, by role.
Names = Mapping[str, Sequence[str]]
DEFAULT_NAMES = {
    "label": ("label", "class", "class_name", "labels"),
    "file": ("file", "filename", "path", "filepath", "image", "image_path"),
    "split": ("split", "set", "subset", "partition"),
}
HEADER_NAMES = (*DEFAULT_NAMES["label"], *DEFAULT_NAMES["file"])
MIN_COUNTER_ROWS = 4  # Fewer measurements are often consecutive by chance.
_COMMENT = re.compile(r"(comment|note|remark)s?|description", re.IGNORECASE)
_ID = re.compile(r"(?i:(.*[\W_])?(id|k?fold))|.*[a-z]I[dD]")
_INDEX = re.compile(r"|unnamed: 0|#|(.*[\W_])?(index|idx|key|row|no\.?|nr\.?)", re.IGNORECASE)


def find_roles(table: Table, options: Options, defaults: Names = DEFAULT_NAMES) -> dict[str, int]:
    """Return each role's column: the one that `options` names, or one with a default name."""
    roles = {}
    for role, name in options.items():
        column = table.find_column(name)
        if column is None:
            fix = f"It has {some(table.names)}" if any(table.names) else "Give a table that has it"
            raise table.make_error(f"has no column {name!r} for --{role}-column. {fix}")
        roles[role] = column
    for role, names in defaults.items():
        column = None if role in roles else table.find_column(*names)
        if column is not None and column not in roles.values():
            roles[role] = column
    return roles


def parse_groups(cells: Sequence[str]) -> list[str]:
    """Replace missing-value markers with "", which means no group."""
    return ["" if MISSING.fullmatch(cell) else cell for cell in cells]


def parse_split(table: Table, column: int | None) -> list[str]:
    """Return the column's partition names, or an empty list if it has none."""
    cells = table.get_cells(column)
    is_valid = [bool(part_of(cell)) for cell in cells]
    if column is not None and any(is_valid) and not all(is_valid):
        raise table.make_cell_error(is_valid.index(False), column, "Expected train, val or test")
    return cells if any(is_valid) else []


def is_integral(values: NDArray[np.float64]) -> bool:
    return bool(np.isfinite(values).all() and (values % 1 == 0).all())


def is_distinct(values: Collection[object]) -> bool:
    return len(set(values)) == len(values)


def is_counter(values: NDArray[np.float64]) -> bool:
    """Return whether `values` are consecutive integers, in any order."""
    is_run = is_integral(values) and np.ptp(values) == len(values) - 1 and is_distinct(values)
    return len(values) >= MIN_COUNTER_ROWS and bool(is_run)


def is_text(table: Table, column: int) -> bool:
    """Return whether a column holds text, and not numbers that are mistyped or have units."""
    if is_number(str(table.columns[column][0])) or not np.isnan(table.parse_column(column)).all():
        return False
    words = [cell for cell in set(table.get_cells(column)) if not MISSING.fullmatch(cell)]
    return any(not re.fullmatch(r"\W*[\d.,' ]+[^\d.]{0,6}", word) for word in words)


def is_image_name(text: str) -> bool:
    extension = re.search(r"(\.\w+)(\?.*)?$", text.lower())  # A URL may have a query.
    return extension is not None and extension[1] in Image.registered_extensions()


def is_comment(table: Table, column: int) -> bool:
    is_named = _COMMENT.fullmatch(table.names[column]) is not None
    return is_named and bool(np.isnan(table.parse_column(column)).any())


def is_id(table: Table, column: int) -> bool:
    """Return whether a column is named as an id or an index, and its cells agree."""
    name = table.names[column]
    if _ID.fullmatch(name):
        return is_integral(table.parse_column(column)) or is_text(table, column)
    if not (any(table.names) and _INDEX.fullmatch(name)):
        return False
    values = table.parse_column(column)
    return is_integral(values) and (not name or is_distinct(values))


def exclude_metadata(table: Table, columns: Sequence[int]) -> dict[int, str]:
    """Return the comment and id columns among `columns`, each with the reason to exclude it."""
    excluded = {column: "left out as text" for column in columns if is_comment(table, column)}
    for column in columns:
        is_unique_text = is_text(table, column) and is_distinct(table.get_cells(column))
        if is_unique_text or is_id(table, column):
            excluded.setdefault(column, "left out as an id")
    return excluded


def exclude_counters(table: Table, columns: Sequence[int], *, is_features: bool) -> dict[int, str]:
    """Return the counters among `columns`. Reject other integers that may be an id."""
    integral = [column for column in columns if is_integral(table.parse_column(column))]
    counters = [column for column in integral if is_counter(table.parse_column(column))]
    others = {c: table.parse_column(c) for c in integral if c not in counters}
    varied = [column for column, values in others.items() if len({*values}) > len(table) / 2]
    for column in varied if len(table) >= (12 if is_features else 5) else ():  # Fewer are chance.
        is_exception = is_features and len(varied) == 1 and is_distinct(others[column])
        if is_exception or (np.diff(others[column]) > 0).all():
            cause = f"the column {table.get_title(column)} has distinct integers, as an id has"
            fix = f"Name it `id`, or add --keep-column {table.names[column] or column + 1}"
            raise table.make_error(f"{cause}. {fix} if it is a measurement")
    return dict.fromkeys(counters, "left out as an id (--keep-column keeps it)")


def drop_kept(table: Table, columns: Sequence[int], keep: Collection[str]) -> list[int]:
    """Return the `columns` that `keep` does not name. An unnamed one is numbered from 1."""
    return [column for column in columns if (table.names[column] or str(column + 1)) not in keep]


def match_columns(table: Table, names: Sequence[str]) -> list[int]:
    """Return the column of each of `names`, which a checkpoint was trained on."""
    pairs = join(names, table.names)
    for name in names:
        if name not in pairs:
            fix = suggest(name, table.names)
            raise table.make_error(f"has no column {name!r} of the checkpoint: add it, or {fix}")
        if table.names.count(pairs[name]) > 1:
            raise table.make_error(f"has two columns named {name!r}. Remove one")
    return [table.names.index(pairs[name]) for name in names]


def describe_columns(table: Table, kind: str, columns: Sequence[int], roles: dict[int, str]) -> str:
    """Report which `columns` were read as `kind`, and the role of every other column."""
    titles = [table.get_title(column) for column in columns]
    span = some(titles) if len(titles) <= 6 else f"{titles[0]} to {titles[-1]}"
    others = sorted({*table.indices} - {*columns})
    parts = [f"{len(titles):,} columns of {kind} ({span})"] if columns else []
    parts += [f"{table.get_title(column)} {roles.get(column, 'left out')}" for column in others]
    header = "" if any(table.names) else ", which has no header"
    return f"From {table.path.name}{header}: {'; '.join(parts)}."
