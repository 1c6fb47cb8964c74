"""Reads the attributes of new classes, in the columns that a checkpoint was trained on."""

from ast import literal_eval
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gcm_ray.data.formats.sheet import Table
from gcm_ray.data.names import join
from gcm_ray.data.user import attributes
from gcm_ray.data.user import columns as kinds
from gcm_ray.data.user.attributes import Attributes
from gcm_ray.data.user.class_list import CLASS_NAMES, ClassList


def read_new_attributes(
    path: Path, count: int, titles: Sequence[str], listed: ClassList | None
) -> Attributes:
    """Read `count` attributes: by their `titles` if both tables have a header, or by order."""
    table = attributes.read_attribute_table(path)
    has_names = len(titles) == count and all(title.startswith(("'", '"')) for title in titles)
    names = [literal_eval(title) for title in titles] if has_names and any(table.names) else []
    keys = [c for c in table.indices[:2] if len(join(names, table.get_cells(c))) == count]
    if keys:  # A row for each attribute.
        cells = table.get_cells(keys[0])
        pairs = join(names, cells)
        result = attributes.parse_class_columns(table, start=keys[0] + 1)
        result = replace(result, values=result.values[:, [cells.index(pairs[n]) for n in names]])
    else:
        result = _parse_rows(table, count, names, listed)
    if not listed:
        attributes.validate_new_classes(table, result.classes)
    return attributes.select_classes(table, result, listed.names if listed else result.classes)


def _parse_rows(table: Table, count: int, names: list[str], listed: ClassList | None) -> Attributes:
    class_column = table.find_column(*CLASS_NAMES)
    texts = [c for c in table.indices if kinds.is_text(table, c) and not kinds.is_comment(table, c)]
    if class_column is None and len(texts) == 1:
        class_column = texts[0]
    if class_column is None and (texts or not listed or len(listed.names) != len(table)):
        fix = "Name that column `class`, or list a name for each row in --classes"
        raise table.make_error(f"has no single column with the classes' names. {fix}")
    excluded = {class_column, *texts, *kinds.exclude_metadata(table, table.indices)}
    columns = kinds.match_columns(table, names) or [c for c in table.indices if c not in excluded]
    if len(columns) != count:
        cause = f"has {len(columns):,} columns of numbers, and the checkpoint {count:,} attributes"
        raise table.make_error(f"{cause}. Give each class a row: its name, then those numbers")
    result = attributes.make_attributes(table, class_column, columns, {})
    return replace(result, classes=listed.names) if listed and class_column is None else result
