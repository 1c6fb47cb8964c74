"""Lets studies that differ only after training try the same trainings, and train each once."""

from collections.abc import Callable
from typing import NamedTuple

from gcm_ray.store.folder import Folder
from gcm_ray.sweeping.search.proposals import Proposer
from gcm_ray.sweeping.search.sampler import PointKey


class Member(NamedTuple):
    """Shows a group one of its studies."""

    proposer: Proposer
    may_propose: Callable[[], bool]
    queued: Callable[[], set[str]]  # The names of its waiting jobs' trainings.
    is_finished: Callable[[], bool]


class TrainingGroup:
    """Holds the studies with one kind of training, which is usually a single study.

    Jobs leave their networks in `folder` for each other, under the names of their trainings.
    """

    def __init__(self, key: str, folder: Folder) -> None:
        self.key, self._folder = key, folder
        self.members: list[Member] = []
        self.running: set[str] = set()  # A job with one of these waits, and then trains nothing.
        self._kept: set[str] = set()

    def untried_by(self, proposer: Proposer) -> PointKey | None:
        others = (m.proposer for m in self.members if m.proposer is not proposer)
        return next((p for other in others for p in other.uses if p not in proposer.uses), None)

    def is_turn_of(self, proposer: Proposer) -> bool:
        """Members propose new trainings in turn, so that the search favours none of them."""
        member = self.members[len(proposer.uses) % len(self.members)]
        return member.proposer is proposer or not member.may_propose()

    def release(self, name: str, training: PointKey | None) -> None:
        """Deletes what no member can still use. A refit, with no `training`, stays to the end."""
        self.running.discard(name)
        self._kept.add(name)
        unused = set()
        if all(member.is_finished() for member in self.members):
            unused = self._kept
        elif training is not None and not any(
            name in m.queued() or (m.may_propose() and m.proposer.may_use(training))
            for m in self.members
        ):
            unused = {name}
        for each in unused - {""}:
            (self._folder / each).delete()
        self._kept = self._kept - unused
