"""Passes messages between a trial and its DDP workers, in an actor that imports no torch."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import ray


class Queues:
    """Keeps numbered queues. A message is an object reference in a list, and is never loaded."""

    def __init__(self) -> None:
        self._queues: dict[int, asyncio.Queue[list[Any]]] = defaultdict(asyncio.Queue)

    async def put(self, numbers: Iterable[int], message: list[Any]) -> None:
        for number in numbers:
            self._queues[number].put_nowait(message)

    async def get(self, number: int) -> list[Any]:
        return await self._queues[number].get()


def create_queue_actor() -> Any:
    """Start a `Queues` actor on the caller's node, so that it outlives any worker's node."""
    label_selector = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return ray.remote(Queues).options(num_cpus=0, label_selector=label_selector).remote()
