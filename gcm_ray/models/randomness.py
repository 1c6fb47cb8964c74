"""Seeds torch's global random stream, from which its own layers, such as dropout, draw."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def stream(seed: int, *purpose: int) -> int:
    """A seed for one purpose, which is independent of every other's."""
    return int(np.random.SeedSequence([seed, *purpose]).generate_state(1)[0])


@contextmanager
def seeded_layers(seed: int, device: torch.device) -> Iterator[None]:
    """The caller's stream is as it was afterwards."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        yield
