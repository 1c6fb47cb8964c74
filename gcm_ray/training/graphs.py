"""Launches a step's hundreds of small kernels as one CUDA graph."""

from collections import Counter
from collections.abc import Callable
from functools import cache

import torch

EAGER_STEPS = 3  # Real steps, in which Adam and cuBLAS allocate what a capture may not.


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One per process: cuBLAS keeps a workspace for every stream that it has met."""
    return torch.cuda.Stream(device)


class GraphedSteps:
    """Takes a few steps of each kind as usual, then records one and replays it."""

    def __init__(self, step: Callable[[str], None], generator: torch.Generator) -> None:
        self._step, self._generator = step, generator
        self._stream = _side_stream(generator.device)
        self._taken: Counter[str] = Counter()
        self._graphs: dict[str, torch.cuda.CUDAGraph] = {}

    def __call__(self, kind: str) -> None:
        self._taken[kind] += 1
        if self._taken[kind] <= EAGER_STEPS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                self._step(kind)
            torch.cuda.current_stream().wait_stream(self._stream)
            return
        if kind not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            if torch.__version__ < "2.14":  # Later ones find the generator themselves.
                graph.register_generator_state(self._generator)
            with torch.cuda.graph(graph, stream=self._stream):
                self._step(kind)
            self._graphs[kind] = graph
        self._graphs[kind].replay()
