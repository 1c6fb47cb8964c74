"""Builds a method from a seed, and trains it an epoch at a time."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from gcm_ray.devices import fast_matmul, keep_freed_memory
from gcm_ray.errors import DivergedError
from gcm_ray.methods.base import Memo, Method
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.models.draws import Draws
from gcm_ray.models.networks import initialise
from gcm_ray.models.randomness import seeded_layers, stream
from gcm_ray.training import ranks
from gcm_ray.training.graphs import GraphedSteps
from gcm_ray.training.updates import Updates
from gcm_ray.values import Losses, Value

_WEIGHTS, _EPOCHS, _FINAL_FIT, _LAYERS, _PREPARATION, _DROPOUT = range(6)
_OF_RANK = "/rank "  # Starts the name of a tensor that only one rank holds.


def _networks(method: Method[Any]) -> nn.Module:
    return nn.ModuleList(learner.network for learner in method.learners().values())


class Trainer:
    """Trains one model. In a process group, every rank makes one and they train it together.

    Each epoch has its own random stream, so a checkpoint needs no generator state, and
    evaluating between epochs changes nothing. Outside an epoch, the method is in `eval` mode.

    With `average_every`, each rank takes that many steps alone before they average their weights.
    The other keywords matter on CUDA only. `cpu_noise` draws the CPU's numbers, for comparisons.
    """

    def __init__(
        self,
        method_type: type[Method[Any]],
        values: Mapping[str, Value],
        train: TrainingSet,
        seed: int,
        *,
        average_every: int = 0,
        cpu_noise: bool = False,
        tf32: bool = False,
        graphs: bool = False,
    ) -> None:
        keep_freed_memory()
        self.losses: Losses = {}
        self._method_type, self._values, self._train = method_type, dict(values), train
        self._seed, self._device, self._tf32 = seed, train.device, tf32
        self.rank, workers = ranks.rank(), ranks.count()
        self._average_every = average_every if workers > 1 else 0
        self.sent = 0.0  # The bytes that this rank sent in the last epoch.
        is_ddp = workers > 1 and not average_every

        self.method = method = self._prepared(values, None)
        self.schedule, self.epoch = method.params.schedule, 0
        with torch.no_grad(), seeded_layers(stream(seed, _PREPARATION), train.device):
            ranks.copy_from_first(method.buffers())  # Unlike machines round differently.
            self._stop_training()
            self._x = method.embed(train.features)

        self._generator = torch.Generator("cpu" if cpu_noise else train.device)
        batch_size = min(self.schedule.batch_size or 1, len(self._x))
        draws = Draws(self._generator, train.device, batch_size, self.rank, workers)
        self.updates = Updates(method, draws.share, sums_gradients=is_ddp)
        self.step: Callable[[str], None] = partial(
            method.step, x=self._x, labels=train.labels, draws=draws, updater=self.updates
        )
        self._eager_step = self.step
        if graphs and self._generator.device.type == "cuda" and not is_ddp:
            self.step = GraphedSteps(self.step, self._generator)

    def _prepared(self, values: Mapping[str, Value], memo: Memo | None) -> Method[Any]:
        kind, train = self._method_type, self._train
        with seeded_layers(stream(self._seed, _LAYERS), self._device):
            method = kind(kind.params_type(**values), train.shape)
        initialise(method, torch.Generator().manual_seed(stream(self._seed, _WEIGHTS)))
        method.to(self._device).memo = memo
        with torch.no_grad(), seeded_layers(stream(self._seed, _PREPARATION), self._device):
            method.prepare(train)
        return method

    def _stop_training(self) -> None:
        # A part that the method itself has put in `eval` mode stays so in training.
        self._modes = [(module, module.training) for module in self.method.modules()]
        self.method.eval()

    def run_epoch(self) -> None:
        for module, is_training in self._modes:
            module.training = is_training
        layers = seeded_layers(stream(self._seed, _DROPOUT, self.epoch, self.rank), self._device)
        self._generator.manual_seed(stream(self._seed, _EPOCHS, self.epoch))
        gradient_bytes, every = self.updates.gradient_bytes, self._average_every
        with fast_matmul(self._tf32), layers:
            kinds = self.method.begin_epoch(self.epoch)
            averaged = ranks.averaging_steps(len(kinds), every) if every else set()
            for number, kind in enumerate(kinds):
                self.step(kind)
                if number in averaged:
                    ranks.average(self._weights())
        reduced = self.updates.gradient_bytes - gradient_bytes
        if every:
            ranks.copy_from_first(_networks(self.method).buffers())  # As DDP does.
            reduced = len(averaged) * sum(weight.nbytes for weight in self._weights())
        self.sent = ranks.bytes_sent(reduced, ranks.count())
        self._stop_training()
        self.epoch += 1
        means = self.updates.take_means()
        if wrong := [name for name, mean in means.items() if not math.isfinite(mean)]:
            raise DivergedError(f"{wrong[0]} was not finite in epoch {self.epoch}")
        for name, mean in means.items():
            earlier = self.losses.setdefault(name, [])
            earlier += [*[None] * (self.epoch - 1 - len(earlier)), mean]

    def _weights(self) -> list[nn.Parameter]:
        return [weight for weight in _networks(self.method).parameters() if not is_lazy(weight)]

    def fit(self) -> Method[Any]:
        """The model as trained so far, ready to judge."""
        return self._fitted(self.method)

    def fit_each(self, scorings: Iterable[Mapping[str, Value]]) -> Iterator[Method[Any]]:
        """As `fit`, for each change to the parameters that follow training, one at a time."""
        features = self._train.features
        memo: Memo = {(id(features), "embed"): (features, self._x)}
        self.method.memo = memo
        try:
            for changes in scorings:
                method = self.method
                if (values := self._values | dict(changes)) != self._values:
                    _networks(method := self._prepared(values, memo)).load_state_dict(
                        self.learned()
                    )
                yield self._fitted(method.eval())
        finally:
            self.method.memo = None

    def learned(self) -> dict[str, Tensor]:
        return _networks(self.method).state_dict()

    def skip_training(self, learned: dict[str, Tensor], losses: Losses) -> None:
        """Takes what a trainer with the same training has `learned` in all its epochs."""
        _networks(self.method).load_state_dict(learned)
        self.epoch, self.losses = self.schedule.epochs, losses

    def time_epoch(self) -> float:
        """Returns an epoch's seconds, judged by a few real steps. The model is of no use after."""
        warm_up, timed = (5, 10) if self._device.type == "cuda" else (1, 2)
        seconds = 0.0
        self.method.train()
        with fast_matmul(self._tf32), seeded_layers(0, self._device):
            for kind, count in Counter(self.method.begin_epoch(0)).items():
                for steps in (warm_up, timed):
                    started = time.perf_counter()
                    for _ in range(steps):
                        self.step(kind)
                    self.updates.take_means()  # Waits for the device.
                seconds += (time.perf_counter() - started) * count / timed
        self.method.eval()
        return seconds

    def epoch_traffic(self, workers: int, average_every: int) -> float:
        """Returns the bytes that each of so many workers would send. It spoils the model too."""
        kinds, reduced = self.method.begin_epoch(0), 0
        for kind, count in Counter(kinds).items():
            before = self.updates.gradient_bytes
            self._eager_step(kind)
            reduced += count * (self.updates.gradient_bytes - before)
        if average_every:
            rounds = len(ranks.averaging_steps(len(kinds), average_every))
            reduced = rounds * sum(weight.nbytes for weight in self._weights())
        return ranks.bytes_sent(reduced, workers)

    @torch.no_grad()
    @fast_matmul(enabled=False)
    def _fitted(self, method: Method[Any]) -> Method[Any]:
        seed = stream(self._seed, _FINAL_FIT)
        generator = torch.Generator(self._generator.device).manual_seed(seed)
        with seeded_layers(stream(seed, _LAYERS), self._device):
            method.fit(self._x, self._train.labels, generator)
        # All ranks judge, and must do so as the first one's checkpoint would.
        learned = set(_networks(method).parameters())
        ranks.copy_from_first(
            t for t in (*method.parameters(), *method.buffers()) if t not in learned
        )
        return method.eval()

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Tensors and JSON values from which `restore` continues exactly. Every rank calls it."""
        tensors = self.method.state_dict() | {f"/{k}": t for k, t in self.updates.state().items()}
        if self._average_every:  # Then all but the weights are each rank's own.
            shared = {weight.data_ptr() for weight in self._weights()}
            own = {
                k: t.cpu() for k, t in tensors.items() if self.rank and t.data_ptr() not in shared
            }
            for rank, theirs in enumerate(ranks.gathered_on_first(own)):
                tensors |= {f"{_OF_RANK}{rank} {name}": t for name, t in theirs.items()}
        return tensors, {"epoch": self.epoch, "losses": self.losses}

    def restore(self, tensors: dict[str, Tensor], progress: dict[str, Any]) -> None:
        own = f"{_OF_RANK}{self.rank} "
        tensors = {k: t for k, t in tensors.items() if not k.startswith(_OF_RANK)} | {
            k.removeprefix(own): t for k, t in tensors.items() if k.startswith(own)
        }
        self.method.load_state_dict({k: t for k, t in tensors.items() if not k.startswith("/")})
        self.updates.restore({k[1:]: t for k, t in tensors.items() if k.startswith("/")})
        self.epoch, self.losses = progress["epoch"], progress["losses"]
