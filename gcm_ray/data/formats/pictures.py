"""Decodes, hashes and resizes many images in threads.

If any image cannot be read, each function raises an `UnreadableImagesError` that lists them all.
"""

import hashlib
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from rich.console import Console
from rich.progress import Progress

from gcm_ray.data.formats.decoding import EncodedImage, ImageError, ImageSource, image_from_array
from gcm_ray.data.formats.decoding import open_image as open_image
from gcm_ray.data.formats.image_files import SUFFIXES as SUFFIXES
from gcm_ray.data.formats.image_files import find_images as find_images
from gcm_ray.data.formats.image_files import is_image_file as is_image_file
from gcm_ray.errors import UserError

SMALL_SIDE = 64  # Images of up to this size are not treated as photographs.
_BATCH_SIZE = 32
_THREAD_COUNT = min(os.cpu_count() or 1, 16)
_MIN_PROGRESS_COUNT = 10  # Fewer images get no progress bar.
_SIZE_SAMPLE_COUNT = 25  # `are_small` decodes about this many images.

T = TypeVar("T")
Picture = ImageSource


class UnreadableImagesError(UserError):
    """Lists every image that cannot be read. `errors` maps its index to its message."""

    def __init__(self, errors: dict[int, str], image_count: int) -> None:
        heading = f"{len(errors):,} of {image_count:,} images cannot be read. Fix or remove them:"
        super().__init__("\n  ".join([heading, *errors.values()]))
        self.errors = errors


@contextmanager
def list_unreadable_images(
    images: Sequence[ImageSource], *, rescale_depth: bool = False
) -> Iterator[None]:
    """On an `ImageError`, decode all `images` and raise an `UnreadableImagesError` instead."""
    try:
        yield
    except ImageError:
        get_message = partial(_get_error_message, rescale_depth=rescale_depth)
        messages = _map_in_threads(get_message, images, 2 * _THREAD_COUNT)
        errors = {index: message for index, message in enumerate(messages) if message}
        if not errors:
            raise
        raise UnreadableImagesError(errors, len(images)) from None


def _get_error_message(image: ImageSource, *, rescale_depth: bool) -> str:
    try:
        open_image(image, SMALL_SIDE, rescale_depth=rescale_depth)
    except ImageError as error:
        return str(error)
    return ""


def _map_in_threads(
    function: Callable[[ImageSource], T], images: Iterable[ImageSource], prefetch_count: int
) -> Iterator[T]:
    """Yield the results in order, with at most `prefetch_count` more in progress."""
    with warnings.catch_warnings(), ThreadPoolExecutor(_THREAD_COUNT) as pool:
        warnings.filterwarnings("ignore", module=r"PIL\.")  # Large images and corrupt metadata.
        futures = (pool.submit(function, image) for image in images)
        pending = deque(islice(futures, prefetch_count))
        while pending:
            pending.extend(islice(futures, 1))
            yield pending.popleft().result()


def are_small(images: Sequence[ImageSource]) -> bool:
    """Return whether the median longer side, in a sample of `images`, is at most `SMALL_SIDE`."""
    sample = images[:: max(1, len(images) // _SIZE_SAMPLE_COUNT)]
    with list_unreadable_images(images, rescale_depth=True):
        batches = decode_batches(sample, SMALL_SIDE, lambda image: max(image.size))
        sides = [side for batch in batches for side in batch]
    return bool(np.median(sides) <= SMALL_SIDE)


def _hash_image(image: ImageSource) -> bytes:
    if isinstance(image, ImageError):
        raise image
    if isinstance(image, np.ndarray):
        return hashlib.sha256(str(image.shape).encode() + image.tobytes()).digest()
    if isinstance(image, EncodedImage):
        return hashlib.sha256(image.content).digest()
    try:
        with image.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise ImageError(f"{image}: cannot be read ({error.strerror}).") from None


def digests(images: Sequence[ImageSource]) -> list[bytes]:
    """Return the SHA-256 digest of each image's content."""
    with list_unreadable_images(images):
        return list(_map_in_threads(_hash_image, images, 2 * _THREAD_COUNT))


def decode_batches(
    images: Sequence[ImageSource],
    least_side: int,
    prepare: Callable[[Image.Image], T],
    size: int = _BATCH_SIZE,
    *,
    rescale_depth: bool = True,
) -> Iterator[list[T]]:
    """Like `in_batches`, but raises the first `ImageError`, for callers that pass a subset."""

    def decode(image: ImageSource) -> T:
        return prepare(open_image(image, least_side, rescale_depth=rescale_depth))

    results = _map_in_threads(decode, images, size)
    while batch := list(islice(results, size)):
        yield batch


def in_batches(
    images: Sequence[ImageSource],
    least_side: int,
    prepare: Callable[[Image.Image], T],
    size: int = _BATCH_SIZE,
    *,
    rescale_depth: bool = True,
) -> Iterator[list[T]]:
    """Yield `prepare` of each decoded image, in batches of `size`, decoding one batch ahead."""
    with list_unreadable_images(images, rescale_depth=rescale_depth):
        yield from decode_batches(images, least_side, prepare, size, rescale_depth=rescale_depth)


@contextmanager
def progress(action: str, count: int) -> Iterator[Callable[[int], None]]:
    """Show a progress bar on standard error, and yield the function that advances it."""
    console = Console(stderr=True)
    description = f"{action} {count:,} images"
    is_disabled = count < _MIN_PROGRESS_COUNT
    if not is_disabled and not console.is_interactive:  # A log gets the bar only at its end.
        console.print(f"{description}...")
    with Progress(console=console, refresh_per_second=2, disable=is_disabled) as bar:
        yield partial(bar.advance, bar.add_task(description, total=count))


def resized(
    files: Sequence[ImageSource],
    height: int,
    width: int,
    *,
    grey: bool,
    rescale_depth: bool = False,
) -> NDArray[Any]:
    """Return uint8 pixels of shape (len(files), height, width), and 3 channels unless `grey`."""

    def resize(image: Image.Image) -> NDArray[Any]:
        image = image.convert("L") if grey else image
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))

    arrays: list[NDArray[Any]] = []
    with progress("Reading", len(files)) as advance:
        for batch in in_batches(files, max(height, width), resize, rescale_depth=rescale_depth):
            arrays += batch
            advance(len(batch))
    return np.stack(arrays)


def resized_arrays(images: NDArray[Any], side: int) -> NDArray[Any]:
    """Resize uint8 images with any channels last to `side` by `side`."""
    squares = (image_from_array(x).resize((side, side), Image.Resampling.BICUBIC) for x in images)
    return np.stack([np.asarray(square) for square in squares])
