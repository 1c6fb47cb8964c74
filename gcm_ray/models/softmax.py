"""Trains a linear softmax classifier by Adam, on fixed or on generated features."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gcm_ray.models.draws import normal
from gcm_ray.models.networks import INITIAL_STD, Dense

MAX_EXACT_CLASSES = 256  # Generated ones. The benchmarks have at most 72.
DRAWN_CLASSES = 128
BLOCK = 8192
BETA2, EPSILON = 0.999, 1e-8


class Fitting(NamedTuple):
    """Holds Adam's settings for one classifier."""

    epochs: int
    batch_size: int
    lr: float
    beta1: float = 0.5


class Softmax(Dense):
    """Gives linear logits, and fits itself outside the training loop."""

    def _reset(self, generator: torch.Generator) -> None:
        self.weight.copy_(INITIAL_STD * normal(generator, *self.weight.shape))
        self.bias.zero_()

    @torch.no_grad()
    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator, how: Fitting) -> None:
        self._reset(generator)
        betas = (how.beta1, BETA2)
        optimiser = torch.optim.Adam(self.parameters(), how.lr, betas, EPSILON, fused=True)
        for _ in range(how.epochs):
            for rows in _shuffled(len(x), generator, x.device).split(how.batch_size):
                batch = x[rows]
                error = _error(F.linear(batch, self.weight, self.bias), labels[rows])
                self.weight.grad, self.bias.grad = error.T @ batch, error.sum(0)
                optimiser.step()
        optimiser.zero_grad()

    @torch.no_grad()
    def fit_generated(
        self,
        features_of: Callable[[Tensor], Tensor],
        labels: Tensor,
        generated_classes: int,
        generator: torch.Generator,
        how: Fitting,
    ) -> None:
        """As `fit`, where `features_of` makes the features of some rows, in ascending order.

        Rows grow with the generated classes, and so does the cost of each. Where these are many,
        rows are therefore made as they are needed, and each meets only a sample of the classes.
        """
        if generated_classes <= MAX_EXACT_CLASSES:
            every = torch.arange(len(labels), device=labels.device)
            self.fit(features_of(every), labels, generator, how)
            return

        def batches() -> Iterator[tuple[Tensor, Tensor]]:
            size = how.batch_size * max(1, BLOCK // how.batch_size)
            for _ in range(how.epochs):
                for block in _shuffled(len(labels), generator, labels.device).split(size):
                    rows, order = block.sort()
                    x = features_of(rows)[order.argsort()]
                    parts = (each.split(how.batch_size) for each in (x, labels[block]))
                    yield from zip(*parts, strict=True)

        shares = labels.bincount(minlength=self.out_features) / len(labels)
        self._fit_sampled(batches(), shares, generator, how)

    def _fit_sampled(
        self,
        batches: Iterator[tuple[Tensor, Tensor]],
        shares: Tensor,
        generator: torch.Generator,
        how: Fitting,
    ) -> None:
        """Sampled softmax: only a batch's own classes and some drawn ones take a step."""
        self._reset(generator)
        count, device = self.out_features, shares.device
        absent = (1 - shares.double()) ** how.batch_size * (1 - 1 / count) ** DRAWN_CLASSES
        stands_for = -torch.log1p(-absent).to(self.weight.dtype)  # A rare rival counts for more.
        weights = torch.cat([self.weight, self.bias[:, None]], dim=1)
        means, squares = torch.zeros_like(weights), torch.zeros_like(weights)
        steps = weights.new_zeros(count, 1)
        for x, labels in batches:
            drawn = torch.randint(
                count, [DRAWN_CLASSES], generator=generator, device=generator.device
            )
            classes, places = torch.cat([labels, drawn.to(device)]).unique(return_inverse=True)
            batch, targets = F.pad(x, (0, 1), value=1), places[: len(labels)]
            weight, mean, square, step = (
                table.index_select(0, classes) for table in (weights, means, squares, steps)
            )
            offsets = stands_for[classes].expand(len(x), -1).scatter(1, targets[:, None], 0.0)
            gradient = _error(torch.addmm(offsets, batch, weight.T), targets).T @ batch
            mean.lerp_(gradient, 1 - how.beta1)
            square.mul_(BETA2).addcmul_(gradient, gradient, value=1 - BETA2)
            step += 1
            rate = how.lr * (1 - BETA2**step).sqrt() / (1 - how.beta1**step)
            weight.addcdiv_(mean * rate, square.sqrt().add_(EPSILON), value=-1)
            for table, rows in ((weights, weight), (means, mean), (squares, square), (steps, step)):
                table.index_copy_(0, classes, rows)
        self.weight.copy_(weights[:, :-1])
        self.bias.copy_(weights[:, -1])


def _shuffled(count: int, generator: torch.Generator, device: torch.device) -> Tensor:
    return torch.randperm(count, generator=generator, device=generator.device).to(device)


def _error(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy's gradient, by hand: the literal gate fits a classifier for every image."""
    error = logits.softmax(1)
    return error.scatter_add_(1, labels[:, None], error.new_full((len(error), 1), -1)).div_(
        len(error)
    )
