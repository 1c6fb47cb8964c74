"""Gathers one study's records, and picks its winner."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from gcm_ray.choice import choose, sign_of
from gcm_ray.store.folder import Folder
from gcm_ray.store.records import (
    Record,
    RefitRecord,
    ResultRecord,
    StartRecord,
    StudyRecord,
    TrialRecord,
)

PROTOCOL_KEYS = ("objective", "omega", "openness")  # Of a definition: how choices were made.
_CLASSES_SHOWN = 10

R = TypeVar("R", bound=ResultRecord)


@dataclass
class History:
    """Holds the starts, trials and refits of one study, or of one row that is made from studies."""

    study: StudyRecord
    folder: Folder  # The run's, where the paths in its records start.
    starts: dict[int, StartRecord] = field(default_factory=dict)
    trials: dict[int, TrialRecord] = field(default_factory=dict)
    refits: dict[tuple[int, int], RefitRecord] = field(default_factory=dict)
    parts: dict[str, "History"] = field(default_factory=dict)
    clock: float = 0.0  # The latest of the whole run's trials.

    def add(self, record: Record) -> None:
        if isinstance(record, TrialRecord):
            self.trials[record.trial] = record
        elif isinstance(record, RefitRecord):
            self.refits[record.trial, record.seed] = record
        elif isinstance(record, StartRecord):
            self.starts[record.trial] = record

    @property
    def label(self) -> str:
        study, seen = self.study, self.study.definition.get("seen")
        label = f"{study.dataset} / {study.method}"
        if not seen:
            return label
        if self.parts:
            return f"{label} / split {study.class_split}"
        return f"{label} / seen {' '.join(map(str, seen[:_CLASSES_SHOWN]))}" + " …" * (
            len(seen) > _CLASSES_SHOWN
        )

    @property
    def searches(self) -> list["History"]:
        """The studies whose trials stand behind it."""
        return list({part.study.study: part for part in self.parts.values()}.values()) or [self]

    @property
    def search(self) -> "History":
        """The study that trained an open-set row, or else this one."""
        return self.parts.get("training", self)

    @property
    def searched(self) -> dict[str, Any]:
        """Each searched parameter's values or range, as in a spec."""
        keys = (key for key in self.study.definition if key.startswith("search."))
        return {key.removeprefix("search."): self.study.definition[key] for key in keys}

    @property
    def is_out_of_time(self) -> bool:
        return self.study.time_budget is not None and self.clock >= self.study.time_budget

    @property
    def trials_asked(self) -> int:
        """Past the time budget, a study that has a winner starts no more."""
        started = max(len(self.starts), len(self.trials))
        return started if self.is_out_of_time and self.winner else max(started, self.study.trials)

    @property
    def sign(self) -> int:
        """A score times this is higher when better."""
        return sign_of(self.study.objective)

    @property
    def protocol(self) -> str:
        return ", ".join(f"{key} {self.study.definition.get(key)}" for key in PROTOCOL_KEYS)

    def _current(self, records: Iterable[R]) -> list[R]:
        """Leaves out those of another protocol, which the next sweep assesses again."""
        accepted = ("", self.protocol)
        return [record for record in records if record.protocol in accepted]

    @property
    def current_trials(self) -> list[TrialRecord]:
        return self._current(trial for _, trial in sorted(self.trials.items()))

    @property
    def _complete(self) -> list[TrialRecord]:
        return [trial for trial in self.current_trials if trial.state == "complete"]

    @property
    def winner(self) -> TrialRecord | None:
        """The complete trial that `choose` takes.

        A combined row has no choice to make: its winner pairs its parts' present winners.
        """
        if self.parts:
            pair = self.pairing
            return next((trial for trial in self._complete if trial.params == pair), None)
        scores = {trial.trial: trial.fold_scores or [trial.score or 0] for trial in self._complete}
        return self.trials[choose(scores, self.sign)] if scores else None

    @property
    def ranked(self) -> list[TrialRecord]:
        """The complete trials, from the best mean down. The first need not be the `winner`."""
        return sorted(self._complete, key=lambda trial: -self.sign * (trial.score or 0))

    @property
    def pairing(self) -> dict[str, int]:
        winners = {role: part.winner for role, part in self.parts.items()}
        return {f"{role}_trial": winner.trial for role, winner in winners.items() if winner}

    @property
    def winner_refits(self) -> list[RefitRecord]:
        """The winner's refits by seed, failed ones included."""
        winner = self.winner
        if winner is None:
            return []
        refits = sorted(self.refits.items())
        return self._current(refit for (trial, _), refit in refits if trial == winner.trial)

    @property
    def tested_refits(self) -> list[RefitRecord]:
        """The refits that the tables average."""
        return [refit for refit in self.winner_refits if refit.state == "complete"]
