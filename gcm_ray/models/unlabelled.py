"""Moves each unseen class's guessed mean toward the unlabelled images that it attracts.

Each round assigns the images softly to all classes, and then takes each unseen mean as the
weighted mean of its images and of the guess. Three things keep seen images from moving a mean:

- an image meets each mean as it would be without that image, or it would never change class;
- the unseen classes get a handicap, which rises over the rounds;
- a class's count is reduced by what it would attract by mistake.

The constants were chosen on class folds of CUB2010, of photographs and of `digit-pairs`.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gcm_ray.models.prototypes import Doubt, squared_distances

TEMPERATURE = 8.0  # Like the handicaps, in squared whitened distance.
HANDICAPS = (0.0, 5.0, 10.0, 15.0)
MISTAKEN_SHARE = 0.2  # Of the images that go to seen classes, shared among the unseen ones.
MISTAKEN_IMAGES = 1.0  # For each class, besides.
MIN_GUESS_IMAGES = 10.0
CLASSES_PER_IMAGE = 5  # Keeps the memory linear.
SAMPLE, CHUNK = 256, 512


class Assignment(NamedTuple):
    """Holds some images' likeliest unseen classes, with their weights."""

    weights: Tensor
    classes: Tensor

    def dense(self, unseen: int) -> Tensor:
        zeros = self.weights.new_zeros(len(self.weights), unseen)
        return zeros.scatter_(1, self.classes, self.weights)


class MeanShift(nn.Module):
    """Keeps how many images a guess is worth, and how much of each unseen class's doubt is gone."""

    guess_images: Tensor
    certainty: Tensor

    def __init__(self, unseen: int) -> None:
        super().__init__()
        self.register_buffer("guess_images", torch.tensor(0.0))
        self.register_buffer("certainty", torch.zeros(unseen))

    def fit(self, residuals: Tensor, errors: Tensor) -> None:
        """Takes some training images' whitened residuals, and the errors of the seen guesses."""
        noise, error = (each.square().sum(1).mean() for each in (residuals, errors))
        self.guess_images.copy_((2 * noise / error.clamp(min=1e-9)).clamp(min=MIN_GUESS_IMAGES))

    def forward(self, x: Tensor, bonus: Tensor | None, means: Tensor, doubt: Doubt) -> Tensor:
        """Returns the change of each unseen mean, and raises its `certainty`."""
        unseen = len(self.certainty)
        seen, guesses, chunks = len(means) - unseen, means[-unseen:], x.split(CHUNK)
        counts, sums = x.new_zeros(unseen), torch.zeros_like(guesses)
        assignments: list[Assignment | None] = [None] * len(chunks)
        for handicap in HANDICAPS:
            new_counts, new_sums = torch.zeros_like(counts), torch.zeros_like(sums)
            doubted = doubt(guesses), doubt(sums)
            for number, chunk in enumerate(chunks):
                own = before.dense(unseen) if (before := assignments[number]) else x.new_zeros(1)
                total = counts - own + self.guess_images
                to_unseen = _without_own(chunk, guesses, sums, own, total) + handicap
                share = (1 - self.certainty) * self.guess_images / total
                to_unseen -= share * _without_own(doubt(chunk), *doubted, own, total)
                logits = -torch.cat([squared_distances(chunk, means[:seen]), to_unseen], dim=1)
                if bonus is not None:
                    logits += bonus[number * CHUNK :][:CHUNK]
                weights = (logits / TEMPERATURE).softmax(1)[:, seen:]
                assignments[number] = now = Assignment(
                    *weights.topk(min(CLASSES_PER_IMAGE, unseen))
                )
                new_counts += (weights := now.dense(unseen)).sum(0)
                new_sums += weights.T @ chunk
            counts, sums = new_counts, new_sums - new_counts[:, None] * guesses
        mistaken = MISTAKEN_IMAGES + MISTAKEN_SHARE * (len(x) - counts.sum()) / unseen
        genuine = (counts - mistaken).clamp(min=0)
        moved = genuine / (genuine + self.guess_images)
        self.certainty += moved * (1 - self.certainty)
        return (moved / counts.clamp(min=1))[:, None] * sums


def _without_own(x: Tensor, guesses: Tensor, sums: Tensor, own: Tensor, total: Tensor) -> Tensor:
    """Returns ‖d − (sums − own·d) / total‖² for d = x − guess, for each image and class."""
    stretch, along = 1 + own / total, x @ sums.T - (guesses * sums).sum(1)
    apart = stretch.square() * squared_distances(x, guesses) - 2 * stretch * along / total
    return apart + sums.square().sum(1) / total.square()


def sample_rows(labels: Tensor) -> Tensor:
    """Returns enough rows, evenly spaced, for `MeanShift.fit`."""
    return torch.arange(0, len(labels), -(-len(labels) // SAMPLE), device=labels.device)
