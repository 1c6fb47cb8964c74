"""Checks the size of a data set's features before a file is loaded."""

import math
import re
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gcm_ray.data.formats import arrays, matfile
from gcm_ray.data.images import is_stack_of_images
from gcm_ray.errors import UserError

MAX_FEATURES = 16_384  # A covariance matrix of this side takes 1 GiB.
MAX_NUMBERS = 10**9  # MATLAB v5 holds 4 GiB in a variable.
_SAMPLE_BYTES = 1 << 22


def check_shape(path: Path, shape: tuple[int, ...], *, rows_first: bool = True) -> None:
    """Without `rows_first`, the images may be either side of it."""
    count = math.prod(shape)
    dimensions = math.prod(shape[1:]) if rows_first else min(shape[0], math.prod(shape[1:]))
    if count > MAX_NUMBERS or dimensions > MAX_FEATURES:
        raise UserError(
            f"{path}: gives features of shape {shape}. The limits are {MAX_FEATURES:,} dimensions "
            f"and {MAX_NUMBERS:,} numbers."
        )


def check_file_size(path: Path) -> None:
    for shape in filter(None, _shapes(path)):
        if not is_stack_of_images(shape):
            check_shape(path, shape, rows_first=False)


def _shapes(path: Path) -> Iterable[tuple[int, ...]]:
    suffix = path.suffix.lower()
    if not path.is_file():
        return []
    if suffix in (".npy", ".npz", *arrays.HDF5_SUFFIXES):
        return arrays.stored_shapes(path).values()
    if suffix == ".mat":
        return matfile.stored_shapes(path).values()
    if suffix == ".parquet":
        try:
            stored = pq.read_metadata(path)
        except (OSError, pa.ArrowException):
            return []  # Its reader names the damage.
        groups = map(stored.row_group, range(stored.num_row_groups))
        chunks = (group.column(c) for group in groups for c in range(group.num_columns))
        count = sum(chunk.num_values for chunk in chunks if chunk.physical_type != "BYTE_ARRAY")
        return [(stored.num_rows, count // (stored.num_rows or 1))]
    if (size := path.stat().st_size) < 2 * MAX_NUMBERS:  # A number and its delimiter take two.
        return []
    with path.open("rb") as file:  # Counting every line would take as long as reading it.
        file.seek(size // 2)
        sample = file.read(_SAMPLE_BYTES)
    lines, has_semicolons = sample.count(b"\n") or 1, b";" in sample or b"\t" in sample
    cells = len(re.findall(rb"[^;\t\n]+" if has_semicolons else rb"[^,|\s]+", sample))
    return [(lines * size // len(sample), cells // lines)]
