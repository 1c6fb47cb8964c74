"""Turns arrays of images into samples and data sets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcm_ray.data.dataset import Dataset, Development, Inputs, Samples
from gcm_ray.errors import UserError

_CHANNELS = (1, 3)


def image_samples(images: NDArray[Any], labels: Any) -> Samples:
    """Makes samples of uint8 images of shape (N, H, W) or (N, H, W, C)."""
    channels_first = images[:, None] if images.ndim == 3 else images.transpose(0, 3, 1, 2)
    return Samples(np.ascontiguousarray(channels_first), np.asarray(labels, dtype=np.int64))


def is_stack_of_images(shape: tuple[int, ...]) -> bool:
    """A pooling layer leaves features with sides of 1."""
    return math.prod(shape[2:]) > 1


def image_dataset(
    train: Samples, test: Samples, names: Sequence[str] = (), inputs: Inputs | None = None
) -> Dataset:
    """A class without a name is called by its number. Features come with their `inputs`."""
    count = max(train.labels.max(), test.labels.max()) + 1
    class_names = (*names, *map(str, range(len(names), count)))
    no_attributes, none = np.empty((len(class_names), 0), np.float32), np.empty(0, np.int64)
    inputs = inputs or Inputs(height=train.features.shape[2], width=train.features.shape[3])
    return Dataset(Development(train, no_attributes, class_names, none, inputs=inputs), test)


def as_pixels(key: str, images: NDArray[Any]) -> NDArray[Any]:
    """uint8 images with any channels last. `key` names them in an error."""
    if images.ndim == 4 and images.shape[3] not in _CHANNELS and images.shape[1] in _CHANNELS:
        images = images.transpose(0, 2, 3, 1)
    is_stack = images.ndim == 3 or (images.ndim == 4 and images.shape[3] in _CHANNELS)
    if not is_stack or not images.size or images.dtype.kind not in "biuf":
        raise UserError(
            f"`{key}` has shape {images.shape} and type {images.dtype}. Give numbers of shape "
            "(images, height, width), or with 1 or 3 channels"
        )
    if images.dtype.kind in "bf" and 0 <= images.min() <= images.max() <= 1:
        return np.array(np.rint(images * np.float32(255)), dtype=np.uint8)
    barely_over_one = images.dtype.kind == "f" and images.max() < 2
    if barely_over_one or not 0 <= images.min() <= images.max() <= 255:
        raise UserError(
            f"`{key}` ranges from {images.min():g} to {images.max():g}. Give pixels from 0 to 255, "
            "or floats from 0 to 1, not standardised ones"
        )
    return (images.round() if images.dtype.kind == "f" else images).astype(np.uint8, copy=False)
