"""Resizes an image to a backbone's input size without cropping it."""

import math
from dataclasses import dataclass
from typing import Any, Self

from PIL import Image

MAX_ASPECT_RATIO = 8  # A more elongated image is distorted to this ratio.


@dataclass(frozen=True)
class WholeFrameResize:
    """Resize at the image's own aspect ratio, so that its central square has the nominal area.

    The nominal area is `height * width`, and the output has at most `max_area_ratio` times that.
    Both output sides are multiples of `size_multiple`. If that is 0, the network has a fixed input
    size, and every image is resized to `height` by `width`.
    """

    height: int
    width: int
    size_multiple: int
    max_area_ratio: float
    interpolation: Image.Resampling = Image.Resampling.BICUBIC

    @classmethod
    def from_transform(cls, transform: dict[str, Any]) -> Self:
        _, height, width = transform["input_size"]
        interpolation = Image.Resampling.__members__.get(
            transform["interpolation"].upper(), Image.Resampling.BICUBIC
        )
        return cls(
            height, width, transform["size_multiple"], transform["max_area_ratio"], interpolation
        )

    def compute_size(self, aspect_ratio: float) -> tuple[int, int]:
        """Return the output (width, height) for an image whose width / height is `aspect_ratio`."""
        if not self.size_multiple:
            return self.width, self.height
        aspect_ratio = min(max(aspect_ratio, 1 / MAX_ASPECT_RATIO), MAX_ASPECT_RATIO)
        area_ratio = min(max(aspect_ratio, 1 / aspect_ratio), self.max_area_ratio)
        patch_count = area_ratio * self.height * self.width / self.size_multiple**2
        column_count = max(1, round(math.sqrt(patch_count * aspect_ratio)))
        row_count = max(1, round(math.sqrt(patch_count / aspect_ratio)))
        return column_count * self.size_multiple, row_count * self.size_multiple

    def __call__(self, image: Image.Image) -> Image.Image:
        return image.resize(self.compute_size(image.width / image.height), self.interpolation)
