"""Reads the images that a program passes directly: PIL images, bytes, paths and arrays."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin

from gcm_ray.data.formats.decoding import (
    EncodedImage,
    ImageError,
    ImageSource,
    convert_to_rgb,
    image_from_array,
)
from gcm_ray.data.images import as_pixels
from gcm_ray.data.user.items import Items
from gcm_ray.errors import UserError

_Bytes = bytes | bytearray | memoryview
_RGBA_CHANNEL_COUNT = 4


def as_image_list(inputs: Any) -> list[Any] | None:
    """Return `inputs` as a list of images, or None if it is one array with a row for each."""
    if isinstance(inputs, Image.Image | _Bytes):
        return [inputs]
    if isinstance(inputs, list | tuple):
        if any(isinstance(item, Image.Image | _Bytes | str | os.PathLike) for item in inputs):
            return list(inputs)
        shapes = {getattr(item, "shape", ()) for item in inputs}
        if len(shapes) > 1 and all(len(shape) > 1 for shape in shapes):
            return list(inputs)
        return list(inputs) if len(shapes) == 1 and _is_rgba_shape(shapes.pop()) else None
    array = np.asarray(inputs)
    if array.ndim == 1 and array.dtype.kind in "OU":
        return as_image_list(array.tolist())
    if _is_rgba_shape(array.shape[1:]):
        return list(array)
    # No stack of grayscale images is only 3 or 4 pixels wide.
    if array.ndim == 3 and array.shape[2] in (3, 4) and array.shape[1] > _RGBA_CHANNEL_COUNT:
        return [array]
    return None


def _is_rgba_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] == _RGBA_CHANNEL_COUNT < min(shape[:2])


def read_image_list(images: Sequence[Any], *, rescale_depth: bool) -> Items:
    """Return an item for each image, named by its path if it has one.

    An image that cannot be converted raises its error only when it is decoded, as a file does.
    """
    sources: list[ImageSource] = []
    for index, image in enumerate(images):
        try:
            sources.append(_to_source(image, f"image {index}", rescale_depth))
        except UserError as error:
            sources.append(ImageError(error))
        except (OSError, SyntaxError, ValueError) as error:
            sources.append(ImageError(f"image {index}: cannot be decoded ({error})."))
    names = [os.fsdecode(image) if isinstance(image, str | os.PathLike) else "" for image in images]
    return Items(Path("the images"), sources=sources, names=names if any(names) else [])


def _to_source(image: Any, name: str, rescale_depth: bool) -> ImageSource:
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if isinstance(image, _Bytes):
        return EncodedImage(Path(name), bytes(image))
    if not isinstance(image, Image.Image):
        if not hasattr(image, "shape"):
            raise UserError(
                f"{name}: has type {type(image).__name__}. Pass a PIL image, bytes, a path or an "
                "array."
            )
        image = _convert_array(np.asarray(image), name)
    if not (image.width and image.height):
        raise UserError(f"{name}: has size {image.width} × {image.height}.")
    content = _read_original_jpeg(image)
    if content:
        return EncodedImage(Path(name), content)
    return np.asarray(convert_to_rgb(image, name, rescale_depth=rescale_depth))


def _convert_array(array: NDArray[Any], name: str) -> Image.Image:
    is_rgba = array.dtype == np.uint8 and _is_rgba_shape(array.shape)
    is_16_bit_gray = array.dtype == np.uint16 and array.ndim == 2
    return image_from_array(array if is_rgba or is_16_bit_gray else as_pixels(name, array[None])[0])


def _read_original_jpeg(image: Image.Image) -> bytes:
    """Return the JPEG file that `image` was opened from if it is unmodified, or else b"".

    A large JPEG file is decoded at a reduced scale, which rounds differently from a full decode.
    """
    if not isinstance(image, JpegImagePlugin.JpegImageFile):
        return b""
    try:
        if image.filename:
            content = Path(os.fsdecode(image.filename)).read_bytes()
        else:
            content = image.fp.getvalue() if isinstance(image.fp, io.BytesIO) else b""
        original = Image.open(io.BytesIO(content))
        if (original.size, original.mode, 0) != (image.size, image.mode, image.tell()):
            return b""
        # Pillow empties `tile` when it loads the pixels, which any modification does.
        is_unmodified = bool(image.tile) or original.tobytes() == image.tobytes()
    except (OSError, ValueError):  # The file was removed, replaced or closed.
        return b""
    return content if is_unmodified else b""
