"""Resizes and augments batches of uint8 images, on whatever device they are on."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

AUGMENTATION_DRAWS = 5


def to_pixels(images: Tensor, side: int) -> Tensor:
    """Square, with values in [0, 1]."""
    pixels = images / 255
    if pixels.shape[-2:] != (side, side):
        shrinks = max(pixels.shape[-2:]) > side
        pixels = F.interpolate(pixels, (side, side), mode="bilinear", antialias=shrinks)
    return pixels


def augment(pixels: Tensor, uniform: Tensor, *, crop: float, flip: bool, rotation: float) -> Tensor:
    """A square crop of at least `crop` of the area, a flip and up to ±`rotation` degrees.

    All three are one resampling. `uniform` has AUGMENTATION_DRAWS numbers in [0, 1) per image.
    """
    if crop == 1 and not flip and not rotation:
        return pixels
    area, across, down, mirror, turn = uniform.unbind(1)
    scale = (crop + (1 - crop) * area).sqrt()
    angle = math.radians(rotation) * (2 * turn - 1)
    cos, sin = scale * angle.cos(), scale * angle.sin()
    sign = torch.where(mirror < 0.5, -1.0, 1.0) if flip else 1.0
    left, top = ((1 - scale) * (2 * position - 1) for position in (across, down))
    affine = torch.stack([sign * cos, -sin, left, sign * sin, cos, top], dim=1).view(-1, 2, 3)
    steps = (2 * torch.arange(pixels.shape[-1], device=pixels.device) + 1) / pixels.shape[-1] - 1
    x, y = torch.meshgrid(steps, steps, indexing="xy")
    grid = torch.einsum("hwk,nik->nhwi", torch.stack([x, y, torch.ones_like(x)], dim=-1), affine)
    return F.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
