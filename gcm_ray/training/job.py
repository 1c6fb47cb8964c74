"""Defines a job, as the driver asks for it and as a worker reports on it."""

import hashlib
import json
import math
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

from gcm_ray.evaluation.protocol import Assessment, Protocol
from gcm_ray.methods.identity import MethodId
from gcm_ray.store.folder import Folder
from gcm_ray.store.records import artifact_path
from gcm_ray.store.run import Run
from gcm_ray.tasks.base import Task
from gcm_ray.values import Losses, Value

CAUSE_MARK = "gcm-ray worker error: "


@dataclass(frozen=True)
class Job:
    """Describes a trial, which chooses its ω on validation data, or a refit, which is given one."""

    run: Run
    attempt: int
    study: str
    dataset: str
    task: Task
    method: MethodId
    trial: int
    values: dict[str, Value]
    seed: int
    protocol: Protocol
    checkpoint_every: float = math.inf
    fast_cuda: bool = False
    average_every: int = 0  # Steps, if its workers average their weights in place of exact DDP.
    is_transductive: bool = False  # Then a model adapts to the images that it is scored on.
    seen: tuple[int, ...] = ()  # The classes of its class split, if it has one.
    folds: int = 1  # A refit's are those of any final model, then its calibration's, then itself.
    final_folds: int = 0  # The final model's calibration folds and the model itself, if it has one.
    max_calibration_folds: int = 0
    # Changes to `values` with which the one training is scored. The first changes nothing.
    scorings: Sequence[Mapping[str, Value]] = ({},)
    pruning_epochs: tuple[int, ...] = ()  # The epochs after which it may be pruned.
    pruning_folds: tuple[int, ...] = ()  # Or the numbers of folds.
    shared_as: str = ""  # Names its training, if other jobs have the same.
    is_timed: bool = False  # If it is long, it first times some steps.
    omega: float | None = None
    scales: Mapping[str, Sequence[float]] = field(default_factory=dict)  # Those of that ω.
    seen_margins: Sequence[float] = ()  # Their percentiles in validation, for its checkpoint.
    is_exclusive: bool = False  # It ran out of memory, and gets a whole device.

    @property
    def is_refit(self) -> bool:
        return self.omega is not None

    def is_final(self, fold: int) -> bool:
        """Whether `fold` trains on all splits of the data set, for the model that users get."""
        return fold < self.final_folds

    def get_calibration_index(self, fold: int) -> int | None:
        """Returns the index of `fold` among its model's calibration folds, if it is one."""
        if not self.is_refit or fold in (self.final_folds - 1, self.folds - 1):
            return None
        return fold if self.is_final(fold) else fold - self.final_folds

    def is_calibration(self, fold: int) -> bool:
        return self.get_calibration_index(fold) is not None

    def seed_of(self, fold: int) -> int:
        """Every refit of a winner has the same calibration."""
        if (index := self.get_calibration_index(fold)) is not None:
            return self.protocol.seed + index
        return self.seed if self.is_refit else self.seed + fold

    @property
    def calibration_folder(self) -> Folder:
        """Where one refit leaves that calibration for the others."""
        name = _digest([self.values, self.max_calibration_folds, self.protocol.seed])
        return resume_folder_of(self.run, self.study) / f"out-of-fold-{name}"

    @property
    def artifacts(self) -> str:
        """Its folder within the run, which also tells it from every other job."""
        seed = self.seed if self.is_refit else None
        return artifact_path(self.study, self.trial, seed, self.attempt)

    @property
    def resume_folder(self) -> Folder:
        """The folder of its resume state, which is the same in every attempt."""
        identity = [self.trial, self.is_refit, self.seed, self.values, self.scorings]
        if self.is_refit:
            identity.append(self.folds)
        return resume_folder_of(self.run, self.study) / _digest(identity)


def _digest(identity: list[Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:16]


@cache
def package_versions() -> dict[str, str]:
    """Returns the versions that this process runs."""
    packages = ("gcm-ray", "torch", "ray", "optuna", "numpy")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}


def resume_folder_of(run: Run, study: str) -> Folder:
    return run.folder / "checkpoints" / study


def shared_trainings_of(run: Run) -> Folder:
    return resume_folder_of(run, "shared")


@dataclass(frozen=True)
class EpochReport:
    """Tells the driver of an epoch. It has an assessment where it may be pruned, and at the end."""

    epoch: int = 0
    epochs: int = 0
    fold: int = 0
    folds: int = 1
    seconds: float = 0.0
    fold_seconds: float | None = None  # What a whole fold is expected to take.
    scoring: int = 0  # The one that is assessed.
    scoring_fields: dict[str, Any] = field(default_factory=dict)  # For the trial's record.
    gate: str = ""
    stage_two: str = ""
    pruning_scores: list[float] = field(default_factory=list)
    assessment: Assessment | None = None
    losses: Losses = field(default_factory=dict)
    # By `step`, for the epochs since the last report.
    new_losses: dict[int, dict[str, float]] = field(default_factory=dict)
    diagnostics: dict[str, float] = field(default_factory=dict)
    on_gpu: bool = False
    exchange_share: float = 0.0  # Of the last epoch's time, by its bytes and the link's speed.
    is_last: bool = False
    diverged: str = ""
    versions: dict[str, str] = field(default_factory=package_versions)
    checksums: dict[str, str] = field(default_factory=dict)

    @property
    def place(self) -> tuple[int, int]:
        return self.fold, self.epoch

    @property
    def step(self) -> int:
        """Counts the epochs of all folds so far. A fold without any counts as one."""
        return self.fold * self.epochs + self.epoch if self.epochs else self.fold + 1

    def __str__(self) -> str:
        parts = [f"fold {self.fold + 1}/{self.folds}"] * (self.folds > 1)
        parts += [f"epoch {self.epoch}/{self.epochs}"] * (self.epochs > 0)
        return " ".join(parts) or "…"

    @property
    def needs_decision(self) -> bool:
        return self.is_last or self.assessment is not None


def mark_cause(error: Exception) -> None:
    """Add the error in one line to its own traceback, where `Crash.of` finds it."""
    kind = type(error)
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    module = re.sub(r"^gcm_ray_user_\w+\.", "", module)
    error.add_note(f"{CAUSE_MARK}{module}{kind.__name__}: {' '.join(str(error).split())[:1000]}")
