"""Implements Muon (Jordan et al., 2024) for convolutions.

`torch.optim.Muon` takes only matrices, and it rounds to bfloat16, which most CPUs emulate.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.8
GAIN = 15  # On the learning rate, so that one rate serves this and Adam.
ITERATIONS = 3
_QUINTIC = (3.4445, -4.7750, 2.0315)  # Steep at 0, and near 1 on the rest of [0, 1].


def orthogonalise(matrix: Tensor) -> Tensor:
    """Newton–Schulz: the singular vectors stay, and all but tiny singular values end near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        odd_terms = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, odd_terms, matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    """Steps along the momentum, with its singular values evened out."""

    def __init__(self, kernels: Iterable[Tensor], lr: float | Tensor, decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        rate = GAIN * group["lr"]
        for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
            state = self.state[kernel]
            if not state:
                state["momentum"] = torch.zeros_like(kernel)
            momentum = state["momentum"].lerp_(kernel.grad, 1 - MOMENTUM)
            direction = orthogonalise(kernel.grad.lerp(momentum, MOMENTUM).flatten(1))
            kernel.mul_(1 - rate * group["decay"]).sub_(rate * direction.reshape_as(kernel))
