"""Reads arrays from `.npy`, `.npz` and HDF5 files, and their shapes without reading them."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from gcm_ray.data.formats.files import check_file, unreadable
from gcm_ray.data.names import as_name
from gcm_ray.errors import UserError

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")

Shapes = dict[str, tuple[int, ...]]


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    check_file(path)
    try:
        yield
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        if "allow_pickle" in str(error):
            cause = "holds Python objects, which are never unpickled"
            raise UserError(f"{path}: {cause}. Convert labels with .astype(str).") from None
        raise unreadable(path, kind, error) from None


def read_npy(path: Path) -> NDArray[Any]:
    with _reading(path, "an array of numbers or text"), path.open("rb") as file:
        return np.atleast_1d(np.lib.format.read_array(file, allow_pickle=False))


@contextmanager
def named_arrays(path: Path) -> Iterator[Mapping[str, Any]]:
    """`np.asarray` reads a value. Nothing is unpickled."""
    if path.suffix.lower() in HDF5_SUFFIXES:
        with _reading(path, "HDF5"), h5py.File(path, "r") as file:
            found: dict[str, Any] = {}
            file.visititems(found.__setitem__)
            yield {name: item for name, item in found.items() if isinstance(item, h5py.Dataset)}
        return
    with (
        _reading(path, "numpy.savez's arrays of numbers or text"),
        path.open("rb") as stream,
        np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays,
    ):
        yield arrays


def stored_shapes(path: Path) -> Shapes:
    """Returns each array's shape by its name. An `.npy` file's only array is called ""."""
    if path.suffix.lower() == ".npy":
        with _reading(path, "an array of numbers or text"), path.open("rb") as file:
            return {"": _shape(file)}
    with named_arrays(path) as arrays:
        if not isinstance(arrays, np.lib.npyio.NpzFile):
            return {name: array.shape or () for name, array in arrays.items()}
        assert arrays.zip is not None
        members = zip(arrays.files, arrays.zip.namelist(), strict=True)
        return {name: _shape(arrays.zip.open(member)) for name, member in members}


def _shape(file: IO[bytes]) -> tuple[int, ...]:
    header = np.lib.format
    is_first = header.read_magic(file) == (1, 0)
    return (header.read_array_header_1_0 if is_first else header.read_array_header_2_0)(file)[0]


def as_texts(array: NDArray[Any]) -> list[str]:
    """An array of class or file names. 3.0 becomes "3", as a text stays what it is."""
    values = array.ravel().tolist()
    if array.dtype.kind == "f":
        return [str(value).removesuffix(".0") for value in values]
    return [as_name(v.decode(errors="replace") if isinstance(v, bytes) else v) for v in values]
