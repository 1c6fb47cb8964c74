"""Provides what the open-set methods share, and what those on pixels do."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import ClassVar, Literal, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from gcm_ray.methods.base import Learner, Method, Params, Schedule, Updater, Verdict
from gcm_ray.methods.osr import recipes
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.models import images, ladder
from gcm_ray.models.draws import Draws
from gcm_ray.models.features import rows_by_class

STEP = "step"
FIT_IMAGES = 6000  # Enough for the means and covariances that `fit` needs.
FIT_IMAGES_PER_CLASS = 200
CHUNK = 256


class ImageParams(Params):
    """Holds the parameters of a pixel method's encoder, optimiser and augmentation."""

    image_size: Literal[8, 16, 32, 64, 128]
    """The side of the square to which images are resized."""
    architecture: Literal["compact", "pooled", "paper"]
    """`paper` has ten levels. `pooled` is `compact`, and reads the top map's mean."""
    width: PositiveInt
    """The first level's channels."""
    depth: PositiveInt
    """The convolutions of a level. `pooled` keeps its first and last level at one."""
    epochs: PositiveInt
    """The epochs of training."""
    batch_size: PositiveInt
    """The images in a batch, over all workers."""
    lr: PositiveFloat
    """The learning rate at the start."""
    optimiser: Literal["adam", "muon"]
    """With `muon`, convolutions take orthogonalised steps at 15 times `lr`. The rest use Adam."""
    weight_decay: NonNegativeFloat
    """Muon's weight decay."""
    lr_schedule: Literal["cosine", "step", "constant"]
    """`cosine`, `constant`, or `step`: a tenth of the rate after 60% of the steps."""
    crop: float = Field(gt=0, le=1)
    """The smallest share of the area that a random crop keeps."""
    flip: bool
    """Whether images are flipped left to right at random."""
    rotation: float = Field(ge=0, le=180)
    """The most degrees by which images are turned at random."""

    idle_when: ClassVar = {
        "depth": {"architecture": "paper"},
        "weight_decay": {"optimiser": "adam"},
    }

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.epochs, 0, self.batch_size)

    @property
    def is_pooled(self) -> bool:
        return self.architecture == "pooled"

    def levels(self, down_width: int = 0) -> list[ladder.Level]:
        if self.architecture == "paper":
            return ladder.paper_levels(self.image_size, self.width, down_width)
        levels = ladder.pooled_levels if self.is_pooled else ladder.compact_levels
        return levels(self.image_size, self.width, down_width, self.depth)


A = TypeVar("A", bound=Params)
P = TypeVar("P", bound=ImageParams)


class OpenSetMethod(Method[A]):
    """Fits its tests on a sample of the images. The class after the seen ones is "unknown"."""

    task = "osr"
    why_no_new_classes = "an open-set model names only the classes whose images it learned from"

    @property
    def fit_quota(self) -> int:
        return max(FIT_IMAGES // self.shape.seen, FIT_IMAGES_PER_CLASS)

    def fit_sample(self, labels: Tensor, generator: torch.Generator) -> Tensor:
        """Rows of the training set, as many from each class."""
        order = torch.randperm(len(labels), generator=generator, device=generator.device)
        order = order.to(labels.device)
        return torch.cat([order[rows[: self.fit_quota]] for rows in rows_by_class(labels[order])])

    def in_chunks(self, x: Tensor) -> Iterator[Tensor]:
        yield from x.split(CHUNK)

    def sampled(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> list[Tensor]:
        """Returns the images and the labels of `fit_sample`."""
        rows = self.fit_sample(labels, generator)
        return self.once(x, "sample", lambda: [x[rows], labels[rows]])

    def measure(
        self, x: Tensor, name: Hashable, of: Callable[[Tensor], tuple[Tensor, ...]]
    ) -> list[Tensor]:
        """Returns what `of` gives for x's chunks, once for all the scorings of a training."""
        parts = map(of, self.in_chunks(x))
        return self.once(x, name, lambda: [*map(torch.cat, zip(*parts, strict=True))])

    def open_verdict(self, margin: Tensor, logits: Tensor, alone: Tensor | None = None) -> Verdict:
        best = logits.argmax(1)
        return Verdict(margin, best, torch.full_like(best, self.shape.seen), alone, logits)


class ImageMethod(OpenSetMethod[P]):
    """Augments batches of uint8 images for `learn`."""

    recipe_table, recipe_datasets = recipes.TABLE, recipes.DATASETS
    has_cheap_scorings = True  # They share the passes through the networks.

    lr: Tensor
    steps_taken: Tensor

    def __init__(self, params: P, shape: Shape) -> None:
        super().__init__(params, shape)
        self.steps_per_epoch = shape.count_steps(params.batch_size)
        self.register_buffer("lr", torch.tensor(params.lr))
        self.register_buffer("steps_taken", torch.tensor(0))

    def prepare(self, train: TrainingSet) -> None:
        """Nothing has a closed form."""

    def embed(self, features: Tensor) -> Tensor:
        return features

    def pixels(self, x: Tensor) -> Tensor:
        return images.to_pixels(x, self.params.image_size)

    def learner(self, network: nn.Module) -> Learner:
        if self.params.optimiser == "adam":
            return Learner(network, self.lr, 0.9)
        kernels = [
            weight for weight in network.parameters() if not is_lazy(weight) and weight.dim() == 4
        ]
        return Learner(network, self.lr, 0.9, kernels, self.params.weight_decay)

    def begin_epoch(self, epoch: int) -> list[str]:
        return [STEP] * self.steps_per_epoch

    def step(self, kind: str, x: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        p = self.params
        progress = self.steps_taken / (p.epochs * self.steps_per_epoch)
        if p.lr_schedule == "cosine":
            self.lr.copy_(p.lr * (1 + torch.cos(math.pi * progress)) / 2)
        elif p.lr_schedule == "step":
            self.lr.copy_(torch.where(progress < 0.6, p.lr, p.lr / 10))
        self.steps_taken += 1
        rows, uniform = draws.rows(len(x)), draws.uniform(images.AUGMENTATION_DRAWS)
        pixels = images.augment(
            self.pixels(x[rows]), uniform, crop=p.crop, flip=p.flip, rotation=p.rotation
        )
        self.learn(pixels, labels[rows], draws, updater)

    @abstractmethod
    def learn(self, pixels: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        """The updates for one augmented batch."""

    def in_chunks(self, x: Tensor) -> Iterator[Tensor]:
        return map(self.pixels, x.split(CHUNK))


def log_odds(logits: Tensor, of: Tensor) -> Tensor:
    """Returns the log odds of class `of`. They rank as its probability does, and never saturate."""
    others = logits.scatter(1, of[:, None], -torch.inf).logsumexp(1)
    return logits.gather(1, of[:, None])[:, 0] - others


def well_classified(logits: Tensor, labels: Tensor) -> Iterator[Tensor]:
    """Each class's rows that the classifier got right, or all if it got under two."""
    is_right = logits.argmax(1) == labels
    for rows in rows_by_class(labels):
        right = rows[is_right[rows]]
        yield right if len(right) >= 2 else rows
