"""Draws a batch's random numbers whole and then shards them, so workers change nothing."""

import torch
from torch import Tensor

MAX_ROWS_RANKED = 2**16


class Draws:
    """Returns this worker's rows of random tensors that have a row for each image of the batch."""

    def __init__(
        self,
        generator: torch.Generator,
        device: torch.device,
        batch_size: int,
        rank: int = 0,
        workers: int = 1,
    ) -> None:
        self.generator, self.device, self.batch_size = generator, device, batch_size
        self._shard = slice(rank * batch_size // workers, (rank + 1) * batch_size // workers)
        self.share = (self._shard.stop - self._shard.start) / batch_size

    def _mine(self, whole: Tensor) -> Tensor:
        return whole[self._shard].to(self.device)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.generator.device)

    def rows(self, count: int) -> Tensor:
        """Distinct rows among `count`, unless they are so many that repeats are rare anyway."""
        if count > MAX_ROWS_RANKED:  # Ranking them at every step would make an epoch quadratic.
            generator, shape = self.generator, (self.batch_size,)
            return self._mine(
                torch.randint(count, shape, generator=generator, device=generator.device)
            )
        return self._mine(self._uniform(count).topk(self.batch_size).indices)

    def uniform(self, *shape: int) -> Tensor:
        return self._mine(self._uniform(self.batch_size, *shape))

    def normal(self, *shape: int) -> Tensor:
        return self._mine(normal(self.generator, self.batch_size, *shape))

    def rivals(self, labels: Tensor, classes: int, count: int) -> Tensor:
        """Each label, then `count` other classes without replacement, or all if there are fewer."""
        keys = self.uniform(classes).scatter(1, labels[:, None], 2.0)
        return keys.topk(min(count + 1, classes)).indices


def normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, device=generator.device)
