"""Reads a MATLAB file's variables, with errors that name the file."""

from pathlib import Path
from typing import Any

import h5py
import hdf5storage
import numpy as np
from numpy.typing import NDArray
from scipy.io import whosmat

from gcm_ray.data.dataset import Ints
from gcm_ray.data.formats.files import check_file, unreadable
from gcm_ray.errors import UserError

LARGEST = float(np.finfo(np.float32).max)
TOO_LARGE = "holds values beyond ±3.4e38, the range of float32. Rescale them"


def stored_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    """Returns each variable's shape without reading it, or none if the file is damaged."""
    try:
        if not h5py.is_hdf5(path):
            return {name: shape for name, shape, _ in whosmat(path, appendmat=False)}
        with h5py.File(path, "r") as file:
            return {name: getattr(item, "shape", ())[::-1] for name, item in file.items()}
    except Exception:  # The parsers fail in many types on a damaged file.
        return {}


class MatFile:
    """Gives a MATLAB file's variables as checked numbers, texts or indices."""

    def __init__(self, path: Path) -> None:
        self.path = path
        check_file(path)
        try:
            self.variables: dict[Any, Any] = hdf5storage.loadmat(str(path), appendmat=False)
        except Exception as error:  # The parsers fail in many types on a damaged file.
            raise unreadable(path, "a MATLAB file", error.__context__ or error) from None

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.path}: {problem}.")

    def has(self, name: str) -> bool:
        return bool(np.size(self.variables.get(name, ())))

    def numbers(self, name: str) -> NDArray[Any]:
        if name not in self.variables:
            present = ", ".join(key for key in self.variables if not key.startswith("__"))
            raise self.error(f"has no variable `{name}`, only: {present}")
        array = np.asarray(self.variables[name])
        if array.dtype.kind not in "biuf" or array.ndim > 2:
            raise self.error(f"`{name}` must be a dense matrix of real numbers")
        if not np.isfinite(array).all():
            raise self.error(f"`{name}` holds NaN or infinite values. Remove or replace them")
        if max(float(array.max(initial=0)), -float(array.min(initial=0))) > LARGEST:
            raise self.error(f"`{name}` {TOO_LARGE}")
        return np.atleast_2d(array)

    def texts(self, name: str) -> list[str]:
        """Returns the texts of a cell array or of a padded character matrix."""
        cells = np.ravel(self.variables.get(name, ()))
        return ["".join(map(str, np.ravel(cell))).rstrip() for cell in cells]

    def indices(self, name: str, count: int, of: str) -> Ints:
        """MATLAB's indices from 1, as indices from 0."""
        values = self.numbers(name).ravel()
        wrong = values[(values < 1) | (values > count) | (values % 1 != 0)]
        if len(wrong):
            raise self.error(f"`{name}` holds {wrong[0]}, but {of} are numbered from 1 to {count}")
        return values.astype(np.int64) - 1

    def rows(self, name: str, count: int) -> Ints:
        rows = np.unique(self.indices(name, count, "images"))
        if not len(rows):
            raise self.error(f"`{name}` lists no images")
        return rows

    def columns_as_rows(self, name: str, count: int, of: str) -> NDArray[Any]:
        """A matrix with a column for each of `count` things, or else a row for each."""
        matrix = self.numbers(name)
        if count not in matrix.shape:
            shape = " × ".join(map(str, matrix.shape))
            raise self.error(f"`{name}` is {shape}, but there are {count} {of}. Give each a column")
        return matrix.T if matrix.shape[1] == count else matrix
