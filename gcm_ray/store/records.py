"""Defines what a run records. docs/results-format.md describes the files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, TypeVar, get_args, get_origin

import pyarrow as pa

from gcm_ray.values import Losses, Value

FORMAT_VERSION = 2
EVALUATED_DIRECTORY = "evaluated"  # Holds the tested refit, inside a final model's directory.

State = Literal["complete", "pruned", "failed"]

_SETTING = {"omega": pa.float64(), "chosen": pa.bool_(), "openness": pa.float64()}
EVALUATION = pa.schema(_SETTING | {"metric": pa.string(), "value": pa.float64()})
EVALUATIONS = pa.list_(pa.struct(EVALUATION))


def artifact_path(study: str, trial: int, seed: int | None, attempt: int) -> str:
    """Where a trial's files go within the run, or with `seed`, those of its refit.

    A worker that outlives its driver writes under the old attempt, where no record points.
    """
    refit = "" if seed is None else f"-seed-{seed}"
    return f"artifacts/{study}/trial-{trial}{refit}.{attempt:04d}"


@dataclass(frozen=True, kw_only=True)
class Record:
    """Names the study and the attempt that every record belongs to."""

    kind: ClassVar[str]
    study: str
    attempt: int  # Which invocation of the sweep wrote it, from 1.

    @property
    def name(self) -> str:
        """Of two records with one name, the later attempt's stands."""
        return self.study


@dataclass(frozen=True, kw_only=True)
class StudyRecord(Record):
    """Records a study's settings, or those of a row that is made from studies."""

    kind = "studies"
    task: str
    dataset: str
    method: str
    class_split: int = 0
    position: int
    recipe: str
    objective: str
    trials: int
    seeds: int
    folds: int = 1
    calibration_folds: int = 0
    final_folds: int = 0  # The trainings of its final model, calibration included, if it has one.
    time_budget: float | None = None
    definition: dict[str, Any]  # All that may not change between attempts.
    versions: dict[str, str]
    spec: dict[str, Any] = field(default_factory=dict)  # Add a trial's params to train it again.
    is_row: bool = True  # Or else it is only a part of the rows of its class splits.
    is_benchmark: bool = False  # Built-in data on its published class split.
    parts: dict[str, str] = field(default_factory=dict)  # A combined row's studies, by role.
    spec_folder: str = ""  # Where the paths in `spec` start, from the run's folder.
    class_names: list[str] = field(default_factory=list)  # Of its data, by class number.
    remarks: list[str] = field(default_factory=list)  # On its data, for the tables.
    open_ends: list[str] = field(default_factory=list)  # That a range could pass, as `ridge.low`.

    @property
    def can_continue(self) -> bool:
        """Release 0.1.0 had no folds, and another protocol."""
        return "folds" in self.definition


@dataclass(frozen=True, kw_only=True)
class StartRecord(Record):
    """Records a trial's parameters before it trains, so that a restart can take it up."""

    kind = "starts"
    trial: int
    params: dict[str, Value]
    # Each set of values of the parameters that follow training, with which it is scored.
    scorings: list[dict[str, Value]] = field(default_factory=list)
    settings: str = ""  # A digest of its study's fixed settings, should that record be lost.

    @property
    def name(self) -> str:
        return f"{self.study}-{self.trial:05d}"


@dataclass(frozen=True, kw_only=True)
class ResultRecord(StartRecord):
    """Holds the fields that a finished trial and a finished refit share."""

    state: State
    seconds: float
    gate: str = ""
    stage_two: str = ""
    seen_classes: int = 0
    omega: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)  # At that ω and full openness.
    losses: Losses = field(default_factory=dict)
    diagnostics: dict[str, float] = field(default_factory=dict)
    error: str = ""
    retry: bool = False  # The failure was not the parameters' doing.
    traceback: str = ""  # The error's, as a path in the run.
    versions: dict[str, str] = field(default_factory=dict)  # Where it was computed.
    checksums: dict[str, str] = field(default_factory=dict)  # Of its files, by path in the run.
    files_attempt: int = 0  # If it was assessed again, the attempt that wrote its files.
    protocol: str = ""  # The objective, ω and openness under which it was assessed.


@dataclass(frozen=True, kw_only=True)
class TrialRecord(ResultRecord):
    """Records how a trial ended, with its results on validation data."""

    kind = "trials"
    score: float | None = None  # The mean of `fold_scores`.
    fold_scores: list[float] = field(default_factory=list)
    scoring_scores: list[list[float]] = field(default_factory=list)  # By scoring, then by fold.
    scoring_metric: str = ""  # The objective that those are in.
    scales: dict[str, list[float]] = field(default_factory=dict)  # Of each margin, over the folds.
    seen_margins: list[float] = field(default_factory=list)  # Their percentiles, on that scale.
    chance: dict[str, float] = field(default_factory=dict)  # What guessing gives in some metrics.
    pruning_scores: list[float] = field(default_factory=list)  # Wherever it could be pruned.
    idle: list[str] = field(default_factory=list)  # Searched parameters that had no effect.
    clock: float = 0.0  # Seconds that the run had searched for, over all attempts, when it ended.

    @property
    def artifacts(self) -> str:
        return artifact_path(self.study, self.trial, None, self.files_attempt or self.attempt)


@dataclass(frozen=True, kw_only=True)
class RefitRecord(ResultRecord):
    """Records a winner's refit for one seed, with its test results and its checkpoint."""

    kind = "refits"
    seed: int
    checkpoint: dict[str, str] = field(default_factory=dict)  # File name to its path in the run.
    # The same for the winner trained on every class and image, if this refit has one.
    final_checkpoint: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.study}-{self.trial:05d}-{self.seed}"

    @property
    def published_files(self) -> dict[str, str]:
        """Maps each file of its directory under `summary/best/` to its path in the run."""
        if not self.final_checkpoint:
            return self.checkpoint
        evaluated = {f"{EVALUATED_DIRECTORY}/{n}": path for n, path in self.checkpoint.items()}
        return evaluated | self.final_checkpoint

    @property
    def artifacts(self) -> str:
        return artifact_path(self.study, self.trial, self.seed, self.files_attempt or self.attempt)

    @property
    def config_folder(self) -> str:
        """Where its `model.json` is: each assessment writes its own, with its ω."""
        return artifact_path(self.study, self.trial, self.seed, self.attempt)


R = TypeVar("R", bound=Record)

_COLUMN_TYPES: dict[object, pa.DataType] = {
    int: pa.int64(),
    bool: pa.bool_(),
    float: pa.float64(),
    float | None: pa.float64(),
    list[str]: pa.list_(pa.string()),
    list[float]: pa.list_(pa.float64()),
    list[list[float]]: pa.list_(pa.list_(pa.float64())),
}


def schema_of(kind: type[Record]) -> pa.Schema:
    """A column per field. Mappings are JSON text, since their keys differ between methods."""
    columns = [(f.name, _COLUMN_TYPES.get(f.type, pa.string())) for f in fields(kind)]
    if issubclass(kind, ResultRecord):
        columns.append(("evaluations", EVALUATIONS))
    return pa.schema([("format", pa.int64()), *columns])


def json_fields(kind: type[Record]) -> list[str]:
    return [f.name for f in fields(kind) if dict in map(get_origin, (f.type, *get_args(f.type)))]


def to_table(record: Record, evaluations: Sequence[dict[str, Any]]) -> pa.Table:
    row = {**vars(record), "format": FORMAT_VERSION, "evaluations": evaluations}
    row |= {name: json.dumps(row[name]) for name in json_fields(type(record))}
    return pa.Table.from_pylist([row], schema_of(type(record)))


def from_table(kind: type[R], table: pa.Table) -> list[R]:
    present = {f.name for f in fields(kind)}.intersection(table.schema.names)
    columns = {name: table[name].to_pylist() for name in present}
    for name in present.intersection(
        json_fields(kind)
    ):  # One document parses several times faster.
        columns[name] = json.loads(f"[{','.join(columns[name])}]")
    rows = zip(*columns.values(), strict=True)
    return [kind(**dict(zip(columns, row, strict=True))) for row in rows]
