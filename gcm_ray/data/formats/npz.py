"""Reads an open-set data set of pixels or of features from one `.npz` file."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcm_ray.data.dataset import Dataset, Form, Inputs, Samples
from gcm_ray.data.folds import ClassSplit
from gcm_ray.data.formats import limits
from gcm_ray.data.formats.arrays import as_texts, named_arrays, stored_shapes
from gcm_ray.data.formats.feature_rows import as_feature_rows
from gcm_ray.data.groups import number_groups
from gcm_ray.data.images import as_pixels, image_dataset, image_samples
from gcm_ray.data.sources import Source
from gcm_ray.errors import UserError

FILE = "images.npz"  # Its name in a data set's folder.
KEYS = ("x_train", "y_train", "x_test", "y_test")
_OPTIONAL_KEYS = (
    *("class_names", "inputs", "image_files", "image_groups"),
    *("split_id", "x_unused", "y_unused"),
)
MAX_LABEL = 100_000


@dataclass(frozen=True)
class NpzFile(Source):
    """Points to a user's open-set data set."""

    path: Path

    def load(self) -> Dataset:
        return load_npz(self.path)

    @property
    def form(self) -> Form:
        return "features" if len(stored_shapes(self.path).get("x_train", ())) == 2 else "pixels"

    def class_splits(self) -> list[ClassSplit]:
        seen = np.atleast_2d(_read(self.path, (), "seen").get("seen", np.empty((0, 0), int)))
        if seen.ndim != 2 or seen.dtype.kind not in "iu":
            raise UserError(f"{self.path}: `seen` must hold a row of class numbers for each split.")
        return [ClassSplit(tuple(classes)) for classes in seen.tolist()]


def load_npz(path: Path) -> Dataset:
    limits.check_file_size(path)
    arrays = _read(path, KEYS, *_OPTIONAL_KEYS)
    part_names = ("train", "test", "unused") if "x_unused" in arrays else ("train", "test")
    try:
        parts = [_samples(arrays, part) for part in part_names]
        if parts[0].features.shape[1:] != parts[1].features.shape[1:]:
            shapes = [arrays[key].shape[1:] for key in ("x_train", "x_test")]
            raise UserError(f"training images are {shapes[0]} and test images {shapes[1]}")
    except UserError as error:
        raise UserError(f"{path}: {str(error).rstrip('.')}.") from None
    ends = np.cumsum([len(part.labels) for part in parts])
    groups = number_groups(as_texts(arrays.get("image_groups", np.empty(0))), ends[-1], path)
    if groups is not None:
        by_part = zip(parts, np.split(groups, ends[:-1]), strict=True)
        parts = [replace(part, groups=part_groups) for part, part_groups in by_part]
    train, test, *unused = parts
    names = arrays.get("class_names", np.empty(0)).astype(str).ravel().tolist()
    inputs = None
    if "inputs" in arrays or train.features.ndim == 2:
        inputs = Inputs.from_json(str(arrays.get("inputs", "")))
    dataset = image_dataset(train, test, names, inputs)
    development = replace(
        dataset.development,
        split_id=str(arrays.get("split_id", "")),
        unused=unused[0] if unused else None,
    )
    files = as_texts(arrays.get("image_files", np.empty(0)))
    files = files if len(files) == ends[-1] else []
    return replace(dataset, development=development, image_names=files)


def _read(path: Path, required: tuple[str, ...], *optional: str) -> dict[str, NDArray[Any]]:
    with named_arrays(path) as file:
        if missing := [key for key in required if key not in file]:
            raise UserError(
                f"{path}: has no `{missing[0]}`. A data set needs {', '.join(KEYS)}. "
                "`gcm-ray data build` makes one from images or features with labels."
            )
        return {key: np.asarray(file[key]) for key in (*required, *optional) if key in file}


def _samples(arrays: dict[str, NDArray[Any]], part: str) -> Samples:
    images, labels = arrays[key := f"x_{part}"], arrays[f"y_{part}"]
    images = as_feature_rows(f"`{key}`", images) if images.ndim == 2 else as_pixels(key, images)
    if labels.shape not in ((len(images),), (len(images), 1)):
        raise UserError(
            f"`y_{part}` has shape {labels.shape}. Give one class number for each of the "
            f"{len(images)} images"
        )
    if labels.dtype.kind not in "iuf" or not np.isin(labels, np.arange(MAX_LABEL + 1)).all():
        raise UserError(f"`y_{part}` must hold whole numbers from 0 to {MAX_LABEL}")
    labels = labels.ravel().astype(np.int64)
    return Samples(images, labels) if images.ndim == 2 else image_samples(images, labels)
