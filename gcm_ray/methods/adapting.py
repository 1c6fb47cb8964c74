"""Says whether a trained method can be adapted, and adapts copies of it."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gcm_ray.devices import fast_matmul
from gcm_ray.errors import UserError
from gcm_ray.methods.base import Method, Params
from gcm_ray.models.randomness import seeded_layers


def check_takes_classes(method: Method[Any]) -> None:
    """A subclass may hold more for each class than ours does, so it must say so itself."""
    if not vars(type(method)).get("takes_new_classes"):
        raise UserError(method.why_no_new_classes)


def grown_copy(old: Method[Any], classes: int) -> Method[Any]:
    """Returns a copy whose tensors have rows for that many more classes."""
    with seeded_layers(0, old.device):
        shape = replace(old.shape, classes=old.shape.classes + classes)
        method = type(old)(old.params, shape).to(old.device).eval()
    grown = method.state_dict()
    for name, tensor in old.state_dict().items():
        grown[name][(*map(slice, tensor.shape),)] = tensor
    return method


def check_takes_unlabelled(method: type[Method[Any]], params: Params) -> None:
    """A subclass may judge in its own way, so it must define `use_unlabelled` itself."""
    if "use_unlabelled" not in vars(method):
        raise UserError("it has no guessed class means to move, as `gaussian` and `gcm-cf` have")
    if reason := params.why_no_unlabelled:
        raise UserError(reason)


@torch.no_grad()
@fast_matmul(enabled=False)
def with_unlabelled(method: Method[Any], chunks: list[Tensor]) -> Method[Any]:
    check_takes_unlabelled(type(method), method.params)
    adapted = grown_copy(method, 0)
    adapted.memo = method.memo
    adapted.use_unlabelled(torch.cat([*map(adapted.for_judging, chunks)]))
    return adapted
