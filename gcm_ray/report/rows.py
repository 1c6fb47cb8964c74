"""Averages the refits of each data set and method into a row of the results."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Self

from gcm_ray.store.folder import Folder
from gcm_ray.store.history import History
from gcm_ray.store.records import ResultRecord, TrialRecord
from gcm_ray.tasks import find_task
from gcm_ray.tasks.base import Task
from gcm_ray.values import Value

ABSENT = "–"
NEAR_CHANCE = 1.2  # Times what guessing gives: an AUROC under 60.
_FORMAT_1_FOLDS = "1 and refits on nine tenths of the images"
SETUP_COLUMNS = ("recipe", "gate", "stage two", "trials", "runs")
NOTE = (
    "Test results in percent: mean ± sample standard deviation over runs, one for each seed and "
    "class split. Every choice was made on validation data. Bold, or * in plain text, marks the "
    "best, and all that a paired 95% interval over test images and runs cannot tell from it."
)


@dataclass(frozen=True)
class Statistic:
    """Holds one metric's mean and standard deviation over a row's refits."""

    mean: float
    std: float | None  # None for a single run.

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.std is None else f" ± {self.std:.1f}")


@dataclass(frozen=True)
class Row:
    """Holds the test results of one method on one data set, and how they were obtained."""

    task: Task
    dataset: str
    method: str
    recipe: str
    gate: str
    stage_two: str
    trials: int  # Of the class split that has the fewest.
    trials_asked: int
    refits: int  # The tables' `runs`.
    refits_asked: int
    statistics: dict[str, Statistic]
    kind: str  # The method that it trains, which a row without training of its own lacks.
    winners: list[dict[str, Value]]  # Their parameters, by class split.
    diagnostics: dict[str, float]  # Means over the runs.
    gate_entry: str  # A combination's, as is `second_entry`.
    second_entry: str
    is_benchmark: bool  # Then published figures compare with it.
    protocol: str  # How its winner and ω were chosen.
    remarks: list[str]  # On its data.
    near_chance: str = ""  # Its validation result, if guessing would do almost as well.
    # Each metric and other method from which its interval cannot tell it.
    ties: set[tuple[str, str]] = field(default_factory=set)
    # Each metric and other method to which it has no interval.
    unbounded_pairs: set[tuple[str, str]] = field(default_factory=set)
    # By metric, why its test images are too few for an interval.
    small_sample_reasons: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, splits: list[History]) -> Self:
        study, statistics = splits[0].study, {}
        refits = [refit for split in splits for refit in split.tested_refits]
        winners = [split.winner for split in splits if split.winner]
        for metric in refits[0].metrics if refits else ():
            values = [refit.metrics[metric] for refit in refits if metric in refit.metrics]
            if len(values) == len(refits):  # An older release recorded fewer metrics.
                statistics[metric] = Statistic(fmean(values), stdev(values) if values[1:] else None)
        parts = {role: part.study.method for role, part in splits[0].parts.items()}
        searches = [split.search for split in splits if not split.search.parts]
        diagnosed = [
            refit.diagnostics for s in searches for refit in s.tested_refits if refit.diagnostics
        ]
        folds = study.definition.get("folds", _FORMAT_1_FOLDS)
        has_all_splits = len(splits) == (task := find_task(study.task)).published_splits
        return cls(
            task=task,
            dataset=study.dataset,
            method=study.method,
            recipe=study.recipe,
            gate=distinct(winner.gate for winner in winners),
            stage_two=distinct(winner.stage_two for winner in winners),
            trials=min(sum(len(search.trials) for search in s.searches) for s in splits),
            trials_asked=min(sum(search.trials_asked for search in s.searches) for s in splits),
            refits=len(refits),
            refits_asked=sum(max(split.study.seeds, len(split.tested_refits)) for split in splits),
            statistics=statistics,
            kind=study.definition["method"] if searches else "",
            winners=[search.winner.params for search in searches if search.winner],
            diagnostics={k: fmean(d[k] for d in diagnosed) for k in next(iter(diagnosed), ())},
            gate_entry=parts.get("gate", ""),
            second_entry=parts.get("stage_two", ""),
            is_benchmark=has_all_splits and all(split.study.is_benchmark for split in splits),
            protocol=f"{splits[0].protocol}, folds {folds}",
            remarks=study.remarks,
            near_chance=_near_chance(task.chance_metric, winners),
        )

    @property
    def setup_cells(self) -> list[str]:
        counts = (_out_of(self.trials, self.trials_asked), _out_of(self.refits, self.refits_asked))
        return [self.recipe, self.gate, self.stage_two, *counts]


def _near_chance(metric: str, winners: list[TrialRecord]) -> str:
    if not winners or not all(metric in winner.chance for winner in winners):
        return ""
    value = fmean(winner.metrics[metric] for winner in winners)
    chance = fmean(winner.chance[metric] for winner in winners)
    is_near = value < max(NEAR_CHANCE * chance, chance + 1) and chance < 100
    return f"{metric} {value:.1f}, where guessing gives {chance:.1f}" if is_near else ""


def distinct(names: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(names)) or ABSENT


def _out_of(done: int, asked: int) -> str:
    return f"{done} of {asked}" if done < asked else str(done)


def by_row(histories: Iterable[History]) -> dict[tuple[str, str], list[History]]:
    """Each row's class splits, by data set and method."""
    groups: dict[tuple[str, str], list[History]] = {}
    for history in histories:
        if history.study.is_row:
            groups.setdefault((history.study.dataset, history.study.method), []).append(history)
    return groups


def with_traceback(error: str, run: Folder, path: str) -> str:
    return f"{error}; its traceback is in {run / path}" if path else error


def what_is_missing(history: History) -> list[str]:
    """A sentence for each thing that the study was asked for and does not have."""
    study, problems = history.study, []

    def cause(record: ResultRecord) -> str:
        return with_traceback(record.error, history.folder, record.traceback)

    if any(len(part.tested_refits) < study.seeds for part in history.parts.values()):
        return []  # That part says why.
    crashed = [trial for trial in history.trials.values() if trial.retry]
    if (left := history.trials_asked - len(history.trials)) > 0:
        problems.append(f"{left} of {history.trials_asked} trials have not finished")
    if history.trials and not history.parts and history.winner is None:
        error = next((cause(trial) for trial in history.trials.values() if trial.error), "")
        problems.append("no trial is complete" + (f" ({error})" if error else ""))
    elif crashed:
        problems.append(f"{len(crashed)} trials crashed ({cause(crashed[0])})")
    refits = history.winner_refits
    problems += [f"the refit with seed {r.seed} failed ({cause(r)})" for r in refits if r.error]
    if (left := study.seeds - len(refits)) > 0:
        problems.append(f"{left} of {study.seeds} refits have not finished")
    return [f"{history.label}: {problem}." for problem in problems]


def by_dataset(rows: list[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.dataset, []).append(row)
    return groups
