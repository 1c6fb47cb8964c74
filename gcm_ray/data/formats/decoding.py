"""Decodes an image from a file, from bytes or from memory to upright 8-bit RGB."""

import io
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from gcm_ray.data.formats.bit_depth import reduce_bit_depth
from gcm_ray.data.formats.files import check_file, escape_surrogates, refuse_stand_in, unreadable
from gcm_ray.errors import UserError

MAX_PIXELS = 120_000_000
HEIF_SUFFIXES = (".heic", ".heif")
# Pillow would open most of these as a TIFF, and return the thumbnail.
RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw")
# Pillow identifies these, but has no decoder for them or runs an external program.
_EXCLUDED_FORMATS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
_TRANSPOSITIONS = {  # By EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_MAX_TRUNCATED_12_BIT_VALUE = 15


class EncodedImage(NamedTuple):
    """The content of an image file. `path` only names it in messages."""

    path: Path
    content: bytes


class ImageError(UserError):
    """One image cannot be read. The message names it."""

    def __init__(self, message: object) -> None:
        super().__init__(escape_surrogates(str(message)))


# An array is uint8, with any channels last. An error stands for an image that failed to convert.
ImageSource = Path | EncodedImage | NDArray[Any] | ImageError


def list_formats() -> list[str]:
    Image.preinit()  # Registers the common formats first, so they are tried first.
    Image.init()
    return [name for name in Image.ID if name not in _EXCLUDED_FORMATS]


def image_from_array(pixels: NDArray[Any]) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def open_image(source: ImageSource, least_side: int, *, rescale_depth: bool = True) -> Image.Image:
    """Decode `source` as `convert_to_rgb` does, or raise an `ImageError`.

    A large JPEG is decoded at a reduced scale, with both sides at least `2 * least_side`.
    """
    if isinstance(source, ImageError):
        raise source
    if isinstance(source, np.ndarray):
        return image_from_array(source).convert("RGB")
    path = source if isinstance(source, Path) else source.path
    try:
        return _decode_file(source, path, least_side, rescale_depth)
    except UserError as error:
        raise ImageError(error) from None
    except Image.DecompressionBombError:
        raise ImageError(f"{path}: is over {MAX_PIXELS // 10**6} megapixels. Shrink it.") from None
    except UnidentifiedImageError:
        raise ImageError(
            f"{path}: is corrupt, or in a format that Pillow cannot identify. Convert it to JPEG "
            "or PNG."
        ) from None
    except Exception as error:  # Pillow's decoders raise many exception types on corrupt data.
        raise ImageError(unreadable(path, "an image", error)) from None


def _decode_file(
    source: Path | EncodedImage, path: Path, least_side: int, rescale_depth: bool
) -> Image.Image:
    if path.suffix.lower() in RAW_SUFFIXES:
        raise UserError(f"{path}: camera raw files cannot be read. Convert it to JPEG or PNG.")
    if isinstance(source, Path):
        check_file(source)
    else:
        refuse_stand_in(path, source.content[:100])
    file = source if isinstance(source, Path) else io.BytesIO(source.content)
    with Image.open(file, formats=list_formats()) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft(None, (2 * least_side, 2 * least_side))
        return convert_to_rgb(image, path, rescale_depth=rescale_depth)


def convert_to_rgb(image: Image.Image, name: object, *, rescale_depth: bool) -> Image.Image:
    """Return a copy in RGB, rotated by its EXIF orientation, and white where it is transparent.

    `name` identifies it in errors. `reduce_bit_depth` describes `rescale_depth`.
    """
    raw_modes = str([tile.args for tile in getattr(image, "tile", ())])
    image.load()
    transposition = _get_transposition(image)
    if image.mode == "F" or image.mode.startswith("I"):
        try:
            image = Image.fromarray(
                reduce_bit_depth(np.asarray(image), rescale_depth=rescale_depth)
            )
        except ValueError as error:
            raise UserError(f"{name}: {error}. Save it with 8 or 16 unsigned bits.") from None
    elif rescale_depth and re.search(";16[BLN]", raw_modes):
        _check_truncated_color(image, name)
    if image.has_transparency_data:
        foreground = (image.convert("LA") if image.mode == "La" else image).convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), foreground)
    image = image.convert("RGB")
    return image if transposition is None else image.transpose(transposition)


def _get_transposition(image: Image.Image) -> Image.Transpose | None:
    """`ImageOps.exif_transpose` also serializes the EXIF block, which fails on malformed tags."""
    try:
        return _TRANSPOSITIONS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers also ignore an EXIF block that they cannot parse.
        return None


def _check_truncated_color(image: Image.Image, name: object) -> None:
    """Pillow keeps only the high byte of each 16-bit color sample."""
    maximum = np.asarray(image.convert("RGB")).max()
    if 0 < maximum <= _MAX_TRUNCATED_12_BIT_VALUE:
        raise UserError(
            f"{name}: its 16-bit color channels use at most 12 bits, so Pillow would keep only "
            f"{maximum + 1} levels. Rescale it to the full range, or save it with 8 bits."
        )
