"""Ranks each image's best few classes, with its prediction first."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gcm_ray.errors import UserError
from gcm_ray.methods.base import Method, Verdict


@dataclass(frozen=True)
class Top:
    """Asks for `count` classes, by a method's own verdict or as another's second stage."""

    count: int
    is_second_stage: bool = False

    def of(self, method: Method[Any], x: Tensor, verdict: Verdict) -> dict[str, Tensor]:
        """Returns each side's best classes, and how far each one's score is behind the first."""
        scores, best = verdict.scores, (verdict.seen_class, verdict.unseen_class)
        if self.is_second_stage and (second := method.second_stage(x)):
            scores, best = method.second_scores(x), second
        if scores is None:
            raise UserError("--top needs each class's score, and this method's verdict has none.")
        columns, seen = dict[str, Tensor](), method.shape.seen
        for name, start, end, first in (
            ("seen", 0, seen, best[0]),
            ("unseen", seen, None, best[1]),
        ):
            if (side := scores[:, start:end]).shape[1]:
                behind = side.amax(1, keepdim=True) - side
                behind.scatter_(1, first[:, None] - start, -torch.inf)  # It wins any tie.
                gaps, classes = behind.topk(min(self.count, side.shape[1]), largest=False)
                columns |= {f"top_{name}": classes + start, f"behind_{name}": gaps.clamp(min=0)}
        return columns

    def merged(self, columns: Mapping[str, NDArray[Any]], lead: NDArray[Any]) -> NDArray[Any]:
        """Returns the classes in order, given the best seen one's `lead` over the best unseen.

        "unknown" has no score, and is listed only for an image that is rejected.
        """
        seen = columns["top_seen"]
        if "top_unseen" not in columns:
            rejected = np.column_stack([columns["unseen_class"], seen[:, :-1]])
            return np.where(lead[:, None] > 0, seen, rejected)
        behind = np.hstack([columns["behind_unseen"], columns["behind_seen"] - lead[:, None]])
        order = behind.argsort(1, kind="stable")[:, : self.count]
        return np.take_along_axis(np.hstack([columns["top_unseen"], seen]), order, 1)
