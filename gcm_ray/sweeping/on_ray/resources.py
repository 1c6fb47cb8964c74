"""Decides what each trial reserves, and how many run at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gcm_ray.errors import SpecError
from gcm_ray.methods.base import Recipe
from gcm_ray.spec.schema import Resources

FAST_TRIALS_PER_GPU = 4


@dataclass(frozen=True)
class Nodes:
    """Describes `count` nodes of one size, present or within the autoscaler's reach."""

    cpus: int
    gpus: int
    count: int = 1

    def workers(self, cpus: int, gpus: float) -> int:
        fit = self.cpus // cpus
        if gpus:
            fit = min(fit, self.gpus * math.floor(1 / gpus + 1e-9))
        return self.count * fit


@dataclass(frozen=True)
class Allocation:
    """Says what one job reserves, and for how many jobs at once there are `slots`."""

    workers: int
    cpus: int  # Per worker, like `gpus`.
    gpus: float
    spread: bool
    slots: int
    node_cpus: int  # Of the largest node.

    def bundle(self, *, is_exclusive: bool) -> dict[str, float]:
        """Returns what a worker reserves. An exclusive one has a whole GPU or node."""
        if self.gpus:
            return {"CPU": self.cpus, "GPU": 1 if is_exclusive else self.gpus}
        return {"CPU": self.node_cpus if is_exclusive else self.cpus}

    def slots_on(self, cluster: Sequence[Nodes]) -> int:
        return sum(nodes.workers(self.cpus, self.gpus) for nodes in cluster) // self.workers

    def __str__(self) -> str:
        device = f"{self.gpus:g} GPU" if self.gpus else f"{self.cpus} CPU"
        each = f"{self.workers} DDP workers of {device}" if self.workers > 1 else device
        return f"{self.slots} at a time, each on {each}"


def allocate(
    resources: Resources, recipe: Recipe, cluster: Sequence[Nodes], demand: int
) -> Allocation:
    workers, gpus = resources.workers, resources.gpus
    if gpus == "auto":
        shares = FAST_TRIALS_PER_GPU if recipe == "fast" and workers == 1 else 1
        gpus = 1 / shares if any(nodes.gpus and nodes.count for nodes in cluster) else 0
    if resources.max_concurrent != "auto":
        demand = min(demand, resources.max_concurrent)

    def room(cpus: int) -> int:
        return sum(nodes.workers(cpus, gpus) for nodes in cluster)

    cpus = 1 if resources.cpus == "auto" else resources.cpus
    if room(cpus) < workers:
        raise _too_big(workers, cpus, gpus, cluster, room(cpus))
    if resources.cpus == "auto" and not gpus:
        while room(cpus + 1) >= demand * workers:  # Cores that would idle become threads.
            cpus += 1
    slots, largest = min(demand, room(cpus) // workers), max(n.cpus for n in cluster if n.count)
    return Allocation(workers, cpus, gpus, resources.placement == "spread", slots, largest)


def _too_big(workers: int, cpus: int, gpus: float, nodes: Sequence[Nodes], room: int) -> SpecError:
    if gpus and not any(each.gpus and each.count for each in nodes):
        return SpecError("resources.gpus", "the cluster has no GPU: set it to auto or 0")
    if not room:
        most = max((each.cpus for each in nodes if each.gpus or not gpus), default=0)
        return SpecError("resources.cpus", f"no suitable node has {cpus} CPUs: use at most {most}")
    each = f"{cpus} CPU" + (f" and {gpus:g} GPU" if gpus else "")
    return SpecError(
        "resources.workers",
        f"a trial needs {workers} workers of {each} each, and the cluster can hold {room} at most: "
        f"use --set resources.workers={room}, or --address for a larger cluster",
    )
