"""Checks that an array is a row of finite features for each image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcm_ray.data.dataset import Floats
from gcm_ray.data.formats.matfile import TOO_LARGE
from gcm_ray.data.images import is_stack_of_images
from gcm_ray.errors import UserError


def as_feature_rows(name: str, array: NDArray[Any]) -> Floats:
    """`name` begins an error's sentence."""
    if array.ndim > 2 and not is_stack_of_images(array.shape):
        array = array.reshape(array.shape[:2])
    if array.ndim != 2 or not array.size or array.dtype.kind not in "biuf":
        found = f"has shape {array.shape} and type {array.dtype}"
        raise UserError(f"{name} {found}. Give a row of numbers for each image.")
    with np.errstate(over="ignore"):
        features = array.astype(np.float32, copy=False)
    for row in np.flatnonzero(~np.isfinite(features).all(1))[:1]:
        is_finite = np.isfinite(array[row]).all()
        problem = TOO_LARGE if is_finite else "holds NaN or infinite values. Replace them"
        raise UserError(f"{name} row {row + 1} {problem}.")
    return features
