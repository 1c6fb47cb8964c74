"""Reads a list with one class in each line, such as AwA's and CUB's `classes.txt`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pyarrow as pa

from gcm_ray.data.formats.sheet import Table, read_table
from gcm_ray.data.names import is_count, join
from gcm_ray.data.user.columns import is_distinct, is_id, is_image_name
from gcm_ray.errors import UserError

CLASS_NAMES = ("class", "class_name", "name", "label")
_LIST_NAMES = (*CLASS_NAMES, "classes", "class_names", "names", "labels", "category", "species")
_DESCRIPTION_NAMES = ("description", "prompt", "text", "caption")


def split_keyed_lines(table: Table) -> Table:
    """Split lines such as "1 antelope", "n01440764 tench" or "a/1.jpg 3" into two columns."""
    matches = [re.fullmatch(r"(n?\d+|.+?\.\w+)\s+(.+)", line) for line in table.get_cells(0)]
    if len(table.columns) > 1 or not all(matches):
        return table
    keys, values = zip(*(match.groups() for match in matches if match), strict=True)
    is_numbered = all(map(str.isdecimal, keys)) and is_count(sorted(keys, key=int))
    if is_numbered or all(is_image_name(key) or re.fullmatch(r"n\d{8}", key) for key in keys):
        names = ["key" if table.names[0] else "", table.names[0]]
        return replace(table, names=names, columns=[pa.array(keys), pa.array(values)])
    return table


def validate_unique(table: Table, classes: Sequence[str]) -> None:
    name, count = Counter(classes).most_common(1)[0]
    if count > 1:
        raise table.make_error(f"has the class {name!r} twice. Rename or remove one")


@dataclass(frozen=True)
class ClassList:
    """Class names in file order, with their numbers or WordNet ids if the file has them."""

    path: Path
    names: list[str]
    numbers: list[str]
    descriptions: dict[str, str]  # By class name.
    unused_columns: list[str]  # Titles of the other text columns.
    may_have_header: bool  # A CSV file whose first row has no known column name.

    @classmethod
    def read(cls, path: Path) -> Self:
        table = read_table(path, (*_LIST_NAMES, *_DESCRIPTION_NAMES))
        split_table = split_keyed_lines(table)
        if is_distinct(split_table.get_cells(-1)) or not table.get_cells(0)[0][:1].isdecimal():
            table = split_table  # But "1 star" and "2 star" are whole names.
        description = table.find_column(*_DESCRIPTION_NAMES) if table.columns[1:] else None
        cells = {c: table.get_cells(c) for c in table.indices if c != description}
        numeric = [c for c in cells if all(re.fullmatch(r"\d+|n\d{8}", x) for x in cells[c])]
        others = [column for column in cells if column not in numeric] or numeric
        column = table.find_column(*_LIST_NAMES)
        if column is None and len(others) > 1:
            fix = "Name one `class` in a header, or quote the names that contain"
            raise table.make_error(f"has several columns. {fix} {table.delimiter!r}")
        column = others[0] if column is None else column
        names = table.get_names(column)
        validate_unique(table, names)
        numbers = next((cells[c] for c in reversed(numeric) if c != column), [])
        descriptions = dict(zip(names, table.get_cells(description), strict=False))
        unused = [table.get_title(c) for c in others if c != column and not is_id(table, c)]
        may_have_header = path.suffix.lower() in (".csv", ".tsv") and not any(table.names)
        return cls(path, names, numbers, descriptions, unused, may_have_header)

    def named(self, labels: list[str]) -> list[str]:
        """Replace `labels` with class names if all are numbers of this list."""
        classes = set(labels)
        matched = set(join(classes, self.names).values())
        is_numeric = not self.numbers and all(map(str.isdecimal, classes))
        has_extra_row = matched or (is_numeric and len(self.names) == len(classes) + 1)
        if self.may_have_header and has_extra_row and self.names[0] not in matched:
            cause = f"its first row, {self.names[0]!r}, may be a header or a class without images"
            raise UserError(f"{self.path}: {cause}. Start the file with the header `class`.")
        # A list without numbers may start at 0 or at 1, which only the labels can show.
        counters = [[str(start + n) for n in range(len(self.names))] for start in (0, 1)]
        results = []
        for numbers in [self.numbers] if self.numbers else counters:
            pairs = join(classes, numbers)
            names = dict(zip(numbers, self.names, strict=True))
            if len(matched) < len(pairs) == len(classes):
                results.append([names[pairs[label]] for label in labels])
        if len(results) > 1:
            cause = "the labels may count its lines from 0 or from 1"
            raise UserError(f"{self.path}: {cause}. Start each line with its number.")
        return results[0] if results else labels
