"""Takes the gradient steps of a method's phases, in one process or under DDP."""

from collections import defaultdict
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy

from gcm_ray.methods.base import Learner, Method, Phase
from gcm_ray.training import ranks
from gcm_ray.training.muon import Muon


class _PhaseModule(nn.Module):
    """Owns just the networks that a phase trains, which are then the ones that DDP reduces."""

    def __init__(self, phase: Phase, networks: list[nn.Module]) -> None:
        super().__init__()
        self.terms, self.networks = phase.terms, nn.ModuleList(networks)

    def forward(self, *inputs: Any) -> dict[str, Tensor]:
        terms = self.terms(*inputs)
        loss = terms["loss"].reshape(())
        terms = {n: t if isinstance(t, Tensor) else loss.new_full((), t) for n, t in terms.items()}
        # Detached, or DDP would wait for gradients of weights that only a logged figure uses.
        return {n: t.detach().to(loss.dtype) for n, t in terms.items()} | {"loss": loss}


def _optimisers(name: str, learner: Learner) -> dict[str, torch.optim.Optimizer]:
    kernels = set(learner.kernels)
    rest = [weight for weight in learner.network.parameters() if weight not in kernels]
    found: dict[str, torch.optim.Optimizer] = {}
    if rest:
        found[name] = torch.optim.Adam(
            rest,
            learner.lr,
            betas=(learner.beta1, 0.999),
            weight_decay=learner.l2,
            amsgrad=learner.amsgrad,
            fused=True,
            capturable=rest[0].is_cuda,
        )
    if kernels:
        found[f"{name} kernels"] = Muon(learner.kernels, learner.lr, learner.decay)
    return found


class Updates:
    """Owns the optimisers. `share` is this worker's part of each batch.

    With `sums_gradients`, the workers take each step together. Otherwise each takes its own.
    """

    def __init__(self, method: Method[Any], share: float, *, sums_gradients: bool) -> None:
        self._share, self._sums_gradients = share, sums_gradients
        self.gradient_bytes = 0  # Of all updates so far.
        # DDP averages over workers, which is the batch's mean only when shards are equal.
        self._weight = share * ranks.count() if sums_gradients else 1.0
        learners = method.learners()
        self._by_learner = {name: _optimisers(name, learner) for name, learner in learners.items()}
        self.optimisers = {k: v for mine in self._by_learner.values() for k, v in mine.items()}
        self._phases = method.phases()
        self._modules = {
            name: _PhaseModule(phase, [learners[learner].network for learner in phase.learners])
            for name, phase in self._phases.items()
        }
        self._weights = {name: list(module.parameters()) for name, module in self._modules.items()}
        self._wrappers: dict[str, tuple[list[bool], nn.Module]] = {}
        # Our own losses reach every weight, which spares DDP an exchange at each step.
        self._may_skip_weights = not type(method).__module__.startswith("gcm_ray.methods.")
        self._totals: dict[tuple[str, tuple[str, ...]], Tensor] = {}

    def _wrapper(self, phase: str, inputs: tuple[Any, ...]) -> nn.Module:
        """Made anew when weights are frozen or thawed, since DDP lists them once."""
        module, learns = self._modules[phase], [w.requires_grad for w in self._weights[phase]]
        if phase not in self._wrappers or self._wrappers[phase][0] != learns:
            self._wrappers.pop(phase, None)
            if any(map(is_lazy, self._weights[phase])):
                with torch.no_grad():
                    module(*inputs)  # Gives them their shapes.
            wrapper = DistributedDataParallel(module, find_unused_parameters=self._may_skip_weights)
            self._wrappers[phase] = learns, wrapper
        return self._wrappers[phase][1]

    def update(self, phase: str, *inputs: Any) -> dict[str, Tensor]:
        weights = self._weights[phase]
        for weight in weights:
            weight.grad = None
        module = self._wrapper(phase, inputs) if self._sums_gradients else self._modules[phase]
        terms = module(*inputs)
        # Naming the inputs skips the gradients of networks that the loss only passes through.
        learning = [weight for weight in weights if weight.requires_grad]
        (terms["loss"] * self._weight).backward(inputs=learning)
        self.gradient_bytes += sum(weight.nbytes for weight in learning)
        for learner in self._phases[phase].learners:
            for optimiser in self._by_learner[learner].values():
                optimiser.step()
        figures = {name: t.detach().reshape(()) for name, t in terms.items() if t.numel() == 1}
        values = torch.stack([*figures.values(), torch.ones_like(terms["loss"])])
        if (key := (phase, tuple(figures))) not in self._totals:
            self._totals[key] = torch.zeros_like(values)
        self._totals[key].add_(values)
        return dict(terms | figures)

    def whole_batch(self, term: Tensor) -> Tensor:
        return self._over_workers(term) if self._sums_gradients else term

    def _over_workers(self, term: Tensor) -> Tensor:
        if ranks.count() > 1:
            term = term * self._share
            dist.all_reduce(term)
        return term

    def take_means(self) -> dict[str, float]:
        """Each term's mean since the last call. Only this waits for the device."""
        sums: dict[str, float] = defaultdict(float)
        counts: dict[str, float] = defaultdict(float)
        for (phase, names), totals in self._totals.items():
            *values, count = self._over_workers(totals).tolist()
            for name, value in zip(names, values, strict=True):
                sums[f"{phase}/{name}"] += value
                counts[f"{phase}/{name}"] += count
            totals.zero_()
        return {term: sums[term] / count for term, count in counts.items() if count}

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{index}/{key}": tensor
            for name, optimiser in self.optimisers.items()
            for index, moments in optimiser.state_dict()["state"].items()
            for key, tensor in moments.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        nested: dict[str, dict[int, dict[str, Tensor]]] = defaultdict(lambda: defaultdict(dict))
        for path, tensor in state.items():
            name, index, key = path.rsplit("/", 2)
            nested[name][int(index)][key] = tensor
        for name, optimiser in self.optimisers.items():
            lr = optimiser.param_groups[0]["lr"]
            optimiser.load_state_dict(optimiser.state_dict() | {"state": dict(nested[name])})
            optimiser.param_groups[0]["lr"] = lr  # A copy would no longer follow its schedule.
