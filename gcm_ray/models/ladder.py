"""Defines the convolutional ladder VAE of CGDL (Sun et al., CVPR 2020).

Nothing here mixes the images of a batch: normalisation is by group, within an image.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

MIN_VARIANCE = 1e-6
_PAPER_WIDTHS = (1, 1, 2, 2, 4, 4, 8, 8, 8, 8)
_PAPER_LATENTS = (512, 512, 256, 256, 128, 128, 64, 64, 64, 0)
_COMPACT_LATENT = 32


class Level(NamedTuple):
    """Describes one level of the ladder, on its way up and on its way down."""

    up: int  # Channels, as is `down`.
    down: int
    side: int  # Of its output.
    halves: bool
    kernel: int
    convolutions: int
    latent: int  # About how many numbers its rung holds.
    activation: type[nn.Module] = nn.SiLU


def paper_levels(side: int, width: int, down_width: int) -> list[Level]:
    levels = []
    for index, (times, latent) in enumerate(zip(_PAPER_WIDTHS, _PAPER_LATENTS, strict=True)):
        halves = index % 2 == 1 and side > 1
        side //= 1 + halves
        kernel = 3 if index else 1
        levels.append(
            Level(times * width, times * down_width, side, halves, kernel, 1, latent, nn.PReLU)
        )
    return levels


def compact_levels(side: int, width: int, down_width: int, convolutions: int) -> list[Level]:
    """Every level halves the image, down to 2×2."""
    levels: list[Level] = []
    while side > 2:
        side, times = side // 2, min(2 ** len(levels), 4)
        levels.append(
            Level(times * width, times * down_width, side, True, 3, convolutions, _COMPACT_LATENT)
        )
    return levels


def pooled_levels(side: int, width: int, down_width: int, convolutions: int) -> list[Level]:
    """As the compact ones, but the largest and the smallest map get one convolution."""
    first, *middle, last = compact_levels(side, width, down_width, convolutions)
    return [first._replace(convolutions=1), *middle, last._replace(convolutions=1)]


class Gaussian(NamedTuple):
    """Holds a diagonal Gaussian for each image."""

    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, head: Tensor) -> Self:
        mean, raw = head.chunk(2, dim=1)
        return cls(mean, F.softplus(raw) + MIN_VARIANCE)

    def merge(self, other: "Gaussian") -> "Gaussian":
        """Weighted by precision."""
        variance = 1 / (1 / self.variance + 1 / other.variance)
        mean = variance * (self.mean / self.variance + other.mean / other.variance)
        return Gaussian(mean, variance)

    def sample(self, noise: Tensor) -> Tensor:
        return torch.addcmul(self.mean, noise, self.variance.sqrt())


def _finish(layer: nn.Module, channels: int, level: Level) -> list[nn.Module]:
    return [layer, nn.GroupNorm(math.gcd(channels, 4), channels), level.activation()]


class Upward(nn.Module):
    """Encodes an image into a map for each level. Every open-set method uses it."""

    def __init__(self, channels: int, levels: Sequence[Level], *, pooled: bool) -> None:
        super().__init__()
        self.levels, self._pooled = nn.ModuleList(), pooled
        for level in levels:
            layers = []
            for index in range(level.convolutions):
                stride = 2 if level.halves and not index else 1
                convolution = nn.Conv2d(channels, level.up, level.kernel, stride, level.kernel // 2)
                layers += _finish(convolution, level.up, level)
                channels = level.up
            self.levels.append(nn.Sequential(*layers))
        self.map_size = channels * levels[-1].side ** 2
        self.size = channels if pooled else self.map_size

    def features(self, maps: Sequence[Tensor]) -> Tensor:
        """What the class is read from: the top map, or its mean over positions."""
        return maps[-1].mean((2, 3)) if self._pooled else maps[-1].flatten(1)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Each level's output, from the bottom."""
        maps = [(2 * pixels - 1).contiguous(memory_format=torch.channels_last)]
        for level in self.levels:
            maps.append(level(maps[-1]))
        return maps[1:]


class Rung(nn.Module):
    """Connects one level sideways: a latent map whose sample joins the downward path."""

    def __init__(self, level: Level) -> None:
        super().__init__()
        channels = max(1, level.latent // level.side**2)
        self.shape = (channels, level.side, level.side)
        self.from_below = nn.Conv2d(level.up, 2 * channels, 1)
        self.from_above = nn.Conv2d(level.down, 2 * channels, 1)
        self.into_path = nn.Conv2d(channels, level.down, 1)


class Ladder(nn.Module):
    """Encodes and decodes through a top latent, y then any z, and `rungs` levels below it."""

    def __init__(
        self,
        channels: int,
        levels: Sequence[Level],
        y_size: int,
        z_size: int,
        rungs: int,
        *,
        pooled: bool,
    ) -> None:
        super().__init__()
        self.upward, top = Upward(channels, levels, pooled=pooled), y_size + z_size
        self.y_head = nn.Linear(self.upward.size, 2 * y_size)
        self.z_head = nn.Linear(self.upward.map_size, 2 * z_size) if z_size else None
        highest = levels[-1]
        self.top_shape = (highest.side, highest.side, highest.down)
        self.from_top = nn.Sequential(
            nn.Linear(top, math.prod(self.top_shape)), highest.activation()
        )
        self.downward = nn.ModuleList()
        for index in reversed(range(len(levels))):
            level, below = levels[index], levels[index - 1].down if index else channels
            sizes = (4, 2, 1) if level.halves else (level.kernel, 1, level.kernel // 2)
            layer = nn.ConvTranspose2d(level.down, below, *sizes)
            self.downward.append(nn.Sequential(*_finish(layer, below, level)) if index else layer)
        self._rungs = [Rung(level) for level in levels[-2::-1][:rungs]]
        self.rungs = nn.ModuleList(self._rungs)
        self.rung_shapes = [rung.shape for rung in self._rungs]

    def encode(self, pixels: Tensor) -> tuple[Gaussian, list[Gaussian]]:
        return self.posterior(self.upward(pixels))

    def posterior(self, maps: Sequence[Tensor]) -> tuple[Gaussian, list[Gaussian]]:
        """The top latent, and each rung's upward Gaussian from the highest."""
        *lower, highest = maps
        sideways = [
            Gaussian.of(rung.from_below(below))
            for rung, below in zip(self._rungs, reversed(lower), strict=False)
        ]
        top = Gaussian.of(self.y_head(self.upward.features(maps)))
        if self.z_head is not None:  # From the whole map, since z holds where things are.
            z = Gaussian.of(self.z_head(highest.flatten(1)))
            top = Gaussian(*(torch.cat(parts, dim=1) for parts in zip(top, z, strict=True)))
        return top, sideways

    def decode(
        self, top: Tensor, sideways: Sequence[Gaussian], noise: Sequence[Tensor] = ()
    ) -> tuple[Tensor, list[tuple[Gaussian, Gaussian]]]:
        """Pixel logits, and each rung's posterior and prior. Without noise it uses the means."""
        path = self.from_top(top).view(-1, *self.top_shape).permute(0, 3, 1, 2)
        pairs = []
        for index, step in enumerate(self.downward):
            path = step(path)
            if index < len(self.rungs):
                rung = self._rungs[index]
                prior = Gaussian.of(rung.from_above(path))
                posterior = prior.merge(sideways[index])
                path = path + rung.into_path(
                    posterior.sample(noise[index]) if noise else posterior.mean
                )
                pairs.append((posterior, prior))
        return path, pairs
