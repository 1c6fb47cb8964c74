"""Converts grayscale images of more than 8 bits a pixel to 8 bits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SENSOR_DEPTHS = (8, 10, 12, 14, 16)
_MAX_VALUE = 2**16 - 1
_EXPANSION_FACTOR = 257  # Editors convert 8 bits to 16 by this factor.
_MIN_LEVEL_COUNT = 16


def reduce_bit_depth(values: NDArray[Any], *, rescale_depth: bool) -> NDArray[np.uint8]:
    """Return `values` as uint8. Floats from 0 to 1 span the whole output range.

    A 16-bit file rarely declares how many bits its sensor filled. With `rescale_depth`, the depth
    is the smallest of `_SENSOR_DEPTHS` that holds the maximum, and a range that would still span
    under `_MIN_LEVEL_COUNT` gray levels is stretched. Without, the depth is 16.
    """
    minimum = values.min()
    maximum = values.max()
    if not 0 <= minimum <= maximum <= _MAX_VALUE:
        raise ValueError(
            f"its pixel values range from {minimum:g} to {maximum:g}, outside 0 to {_MAX_VALUE}"
        )
    if values.dtype.kind == "f" and maximum <= 1:
        return np.asarray(np.rint(values * 255), np.uint8)
    integers = np.rint(values).astype(np.uint16)
    shift = 8
    if rescale_depth and (integers % _EXPANSION_FACTOR).any():
        shift = next(depth for depth in _SENSOR_DEPTHS if integers.max() < 2**depth) - 8
        value_range = float(maximum - minimum)
        if value_range / 2**shift < _MIN_LEVEL_COUNT <= value_range:
            return np.asarray(np.rint((values - minimum) * (255 / value_range)), np.uint8)
    return np.asarray(integers >> shift, np.uint8)
