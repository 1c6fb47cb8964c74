"""Computes the hashes that identify a backbone."""

import hashlib
import json
from typing import Any

import torch

_DIGEST_LENGTH = 16


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


def hash_weights(network: torch.nn.Module, *, position_embeddings: bool = False) -> str:
    """Hash the position embeddings if `position_embeddings`, and otherwise all other weights.

    Checkpoints record only the latter: position embeddings are resampled to the image size, with
    machine-dependent rounding.
    """
    digest = hashlib.sha256()
    for name, weight in sorted(network.state_dict().items()):
        if ("pos_embed" in name) == position_embeddings:
            digest.update(weight.contiguous().numpy().data)
    return digest.hexdigest()[:_DIGEST_LENGTH]


def hash_network(network: torch.nn.Module) -> str:
    """Hash what determines the output besides the recorded weights.

    That is each module's class and hyperparameters (pooling, activation, head count, epsilon and
    so on), and the position embeddings.
    """
    modules = [
        (name, type(module).__name__, _get_hyperparameters(module))
        for name, module in network.named_modules()
    ]
    return hash_json([modules, hash_weights(network, position_embeddings=True)])


def _get_hyperparameters(module: torch.nn.Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if _is_plain_value(value)}


def _is_plain_value(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_value, value))
    return isinstance(value, int | float | str | None)
