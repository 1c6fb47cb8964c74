"""Reads a table from delimited text, Parquet or JSON Lines. Callers interpret its columns."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, starmap
from pathlib import Path

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gcm_ray.data.formats.files import check_file, unreadable
from gcm_ray.data.names import as_name, is_count, is_number, name_key
from gcm_ray.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".vec", ".parquet", ".jsonl")
MISSING = re.compile(r"|nan|n/a|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)  # Includes spreadsheet errors.
EMPTY = re.compile("")
_BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_HEAD_LINE_COUNT = 30  # The header is among these lines.
_MIN_NUMBERED_COLUMNS = 6  # No row of data is 0, 1, 2 and so on for this many columns.
_BATCH_CELL_COUNT = 100_000
_SAMPLE_CHARACTER_COUNT = 100_000
_ENDS_IN_SPACED_NUMBERS = re.compile(r"[^\s,;|]( +[+-]?\d*\.?\d+([eE][+-]?\d+)?){2} *$")
# Commas after an id separate synonyms, as in ImageNet's "n01440764 tench, Tinca tinca".
_SINGLE_CELL = re.compile(r"[^,;|\t]+|n\d{8}\s[^\t]+|\d+ ([^,;|\t]|, [^\W\d])+")
_NO_DELIMITER = "\x1f"


@dataclass(frozen=True)
class Table:
    """Columns of trimmed cells, without blank rows or the title rows above the header."""

    path: Path
    names: list[str]  # Empty strings if the file has no header.
    columns: list[pa.Array]
    delimiter: str = ""  # Empty if the file is not delimited text.
    row_indices: Sequence[int] = ()  # The file's rows that remain, if some were dropped.

    def __len__(self) -> int:
        return len(self.columns[0])

    @property
    def indices(self) -> range:
        return range(len(self.columns))

    def make_error(self, message: str) -> UserError:
        return UserError(f"{self.path}: {message}" + ("" if message.endswith("?") else "."))

    def make_cell_error(self, row: int, column: int, message: str) -> UserError:
        cell = as_name(self.columns[column][row].as_py())
        number = 1 + (self.row_indices[row] if self.row_indices else row)
        content = f"holds {cell!r}" if cell else "is empty"
        location = f"data row {number}, column {self.get_title(column)}"
        return self.make_error(f"{location} {content}. {message}")

    def get_title(self, column: int) -> str:
        return repr(self.names[column]) if self.names[column] else f"number {column + 1}"

    def find_column(self, *names: str) -> int | None:
        """Return the index of the first of `names` that is present, compared by `name_key`."""
        keys = [name_key(name) for name in self.names]
        for name in names:
            if keys.count(name_key(name)) > 1:
                raise self.make_error(f"has two columns named {name!r}. Remove one")
            if name_key(name) in keys:
                return keys.index(name_key(name))
        return None

    def get_cells(self, column: int | None) -> list[str]:
        """Return the cells as text, or an empty list if `column` is None."""
        return [] if column is None else [*map(as_name, self.columns[column].to_pylist())]

    def get_names(self, column: int, missing: re.Pattern[str] = MISSING) -> list[str]:
        """Return `get_cells`, but reject a nested value or a cell that matches `missing`."""
        cells = self.get_cells(column)
        for cell in dict.fromkeys(cells):
            if missing.fullmatch(cell) or pa.types.is_nested(self.columns[column].type):
                raise self.make_cell_error(cells.index(cell), column, "Expected one name or number")
        return cells

    def parse_column(self, column: int) -> NDArray[np.float64]:
        """Return NaN for non-numeric cells. Decimal commas and booleans are accepted."""
        try:
            return np.asarray(self.columns[column].cast(pa.float64(), safe=False))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return np.array([_parse_number(cell) for cell in self.get_cells(column)])

    def parse_matrix(self, columns: Sequence[int]) -> NDArray[np.float64]:
        """Return finite values of shape (row_count, len(columns))."""
        if not columns:
            raise self.make_error("has no columns of numbers")
        matrix = np.empty((len(self), len(columns)), order="F")
        for index, column in enumerate(columns):
            matrix[:, index] = self.parse_column(column)
        if not np.isfinite(matrix).all():
            row, index = np.argwhere(~np.isfinite(matrix))[0]
            raise self.make_cell_error(row, columns[index], "Give a finite number, such as 1234.5")
        if self.delimiter:
            self._validate_decimal_marks(columns)
        return matrix

    def _validate_decimal_marks(self, columns: Sequence[int]) -> None:
        """Reject 1,234 unless other cells show that the comma is the decimal mark."""
        cells = pa.chunked_array([self.columns[column] for column in columns])
        masks = {mark: pc.match_substring(cells, mark) for mark in ",."}
        for mark in ",." if self.delimiter == ";" or pc.any(masks[","]).as_py() else "":
            marked = cells.filter(masks[mark])
            if pc.all(pc.match_substring_regex(marked, r"^[+\-−]?[1-9]\d{0,2}[.,]\d{3}$")).as_py():
                index, row = divmod(pc.index(masks[mark], True).as_py(), len(self))
                cause = f"The {mark!r} may be a decimal mark or separate thousands"
                fix = "Save the numbers without separators, or with other than three decimals"
                raise self.make_cell_error(row, columns[index], f"{cause}. {fix}")


def read_table(path: Path, header_names: Collection[str] = ()) -> Table:
    """Read `path`. Row 1 is the header if it has one of `header_names`, or text above numbers."""
    check_file(path)
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".numbers", ".json", ".xml"):
        raise UserError(f"{path}: {suffix} is not supported. Save the table as CSV.")
    try:
        table = _read_typed(path) if suffix in (".parquet", ".jsonl") else _read_delimited(path)
    except (OSError, pa.ArrowException, csv.Error) as error:
        raise unreadable(path, f"a {suffix} table", error) from None
    if table.delimiter and table.columns and _has_header(table, header_names):
        names = [as_name(cells[0]) for cells in table.columns]
        table = replace(table, names=names, columns=[cells[1:] for cells in table.columns])
    if not table.columns or not len(table):
        raise table.make_error("has no rows of data")
    return table


def _parse_number(cell: str) -> float:
    text = cell.lower().replace("−", "-")
    return float(text.replace(",", ".")) if is_number(text) else _BOOLEANS.get(text, np.nan)


def _is_numeric(cell: str) -> bool:
    return not np.isnan(_parse_number(cell))


def _has_header(table: Table, header_names: Collection[str]) -> bool:
    first = [as_name(cells[0]) for cells in table.columns]
    second = [as_name(cells[:2][-1]) for cells in table.columns]
    if first[:2] == ["0", "1"] and is_count(first):  # pandas' default column names.
        is_header = len(first) >= _MIN_NUMBERED_COLUMNS or not all(map(str.isdecimal, second))
        if not is_header and len(first) > 2:  # Two integer columns are an id and a label.
            raise table.make_error("its first row may be a header or data. Name the columns")
        return is_header
    above = [cell for cell, below in zip(first, second, strict=True) if _is_numeric(below)]
    numbers = [cell for cell in above if _is_numeric(cell)]
    has_text = len(above) > 2 * len(numbers) or (len(above) > len(numbers) and is_count(numbers))
    has_index = not first[0] and second[0] != "" and is_count(first[1:])  # As pandas writes it.
    return has_text or has_index or bool({*map(name_key, header_names)} & {*map(name_key, first)})


def _read_typed(path: Path) -> Table:
    is_json = path.suffix.lower() == ".jsonl"
    content = pyarrow.json.read_json(path) if is_json else pq.ParquetFile(path).read()
    names = [re.sub(r"^__index_level_\d+__$", "", name).strip() for name in content.column_names]
    return Table(path, names, [column.combine_chunks() for column in content.columns])


def _read_delimited(path: Path) -> Table:
    content = path.read_bytes()
    detected = chardet.detect(content, max_bytes=len(content), include_encodings=_ENCODINGS)
    if detected["encoding"] is None or (b"\0" in content and "16" not in detected["encoding"]):
        raise UserError(f"{path}: is not text, or has NUL characters. Save it as CSV in UTF-8.")
    lines = list(io.TextIOWrapper(io.BytesIO(content), detected["encoding"], errors="replace"))
    delimiter = _detect_delimiter([line for line in lines[:_HEAD_LINE_COUNT] if line.strip()])
    reader: Iterable[list[str]] = csv.reader(lines, delimiter=delimiter)
    if delimiter == " ":  # Without quoting, since " is a word in word vectors.
        lines[0] = re.sub(r"^# |^\d+ \d+\s*$", "", lines[0])  # numpy's and word2vec's headers.
        reader = (re.findall(r"[^ \t\n]+", line) for line in lines)
    rows = ((number, row) for number, row in enumerate(reader, 1) if any(map(str.strip, row)))
    head = _drop_titles(list(islice(rows, _HEAD_LINE_COUNT)))
    width = len(head[0][1]) if head else 0

    def validate_row(number: int, row: list[str]) -> list[str]:
        if len(row) < width or any(map(str.strip, row[width:])):
            cause = f"line {number} has {len(row)} cells where the table has {width}"
            is_truncated = number == len(lines) and len(row) < width and lines[-1][-1] != "\n"
            fix = "Maybe a cut-off download" if is_truncated else f"Quote any {delimiter!r} in text"
            raise UserError(f"{path}: {cause}. {fix}.")
        return row[:width]

    texts = chain.from_iterable(starmap(validate_row, chain(head, rows)))
    batches = iter(lambda: list(islice(texts, _BATCH_CELL_COUNT)), [])
    cells = pa.chunked_array(batches, pa.large_string()).combine_chunks()
    columns = [pc.utf8_trim_whitespace(cells[index::width]) for index in range(width)]
    columns = [column for column in columns if pc.any(pc.not_equal(column, "")).as_py()]
    return Table(path, [""] * len(columns), columns, delimiter)


def _detect_delimiter(lines: list[str]) -> str:
    # Only " quotes a cell. Other quote and escape characters would tie clevercsv's dialects.
    sample = re.sub(r"['~\\]", "", "".join(lines)[-_SAMPLE_CHARACTER_COUNT:])
    if _ENDS_IN_SPACED_NUMBERS.search(sample[-200:]):
        return " "
    if all(_SINGLE_CELL.fullmatch(line.strip("\n ")) for line in lines):
        return _NO_DELIMITER
    dialect = clevercsv.Detector().detect(sample, delimiters=",;\t|")
    return (dialect and dialect.delimiter) or _NO_DELIMITER


def _drop_titles(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Drop the leading rows that have text in fewer cells than a header has."""
    filled = [[cell.strip() for cell in row if cell.strip()] for _, row in rows]
    max_count = max(map(len, filled), default=0)
    for index, cells in enumerate(filled):
        has_index = not rows[index][1][0].strip()  # An index column has no name.
        is_short = len(cells) < max(max_count - 1, min(2, max_count) - has_index)
        if not is_short or any(map(_is_numeric, cells[1:])):
            return rows[index:]
    return []
