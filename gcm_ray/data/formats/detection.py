"""Finds out which format of data set a path holds."""

from pathlib import Path

from gcm_ray.data.formats import npz, sheet
from gcm_ray.data.formats.arrays import HDF5_SUFFIXES
from gcm_ray.data.formats.npz import NpzFile
from gcm_ray.data.formats.xlsa17 import SPLITS_FILE, Xlsa17Folder, features_file_in, is_splits_file
from gcm_ray.data.sources import Source
from gcm_ray.errors import UserError


def folder_source(
    path: Path, features: str | None = None, splits: str | None = None
) -> Source | None:
    """The data set in a folder, if it holds one."""
    if (path / (splits or SPLITS_FILE)).is_file():
        return Xlsa17Folder(path, features or features_file_in(path), splits or SPLITS_FILE)
    return NpzFile(path / npz.FILE) if (path / npz.FILE).is_file() else None


def source_at(path: Path, features: str | None = None, splits: str | None = None) -> Source | None:
    """Returns the data set in a folder or a file, or None if the path is neither."""
    if path.suffix == ".mat" and path.is_file():
        names = (features, path.name) if is_splits_file(path) else (path.name, splits)
        if names[0] != (features or names[0]) or names[1] != (splits or names[1]):
            raise UserError(f"{path}: an option names another such file. Give the folder.")
        return source_at(path.parent, *names)
    source = folder_source(path, features, splits)
    if (features or splits) and not isinstance(source, Xlsa17Folder):
        problem = f"{path / (splits or SPLITS_FILE)} does not exist"
        raise UserError(f"--features and --splits name files in a zero-shot folder, but {problem}.")
    if source:
        return source
    if path.is_file() and path.suffix.lower() in (".npy", *HDF5_SUFFIXES, *sheet.SUFFIXES):
        raise UserError(f"{path}: is not a data set. `gcm-ray data build` makes one from features.")
    return NpzFile(path) if path.is_file() else None
