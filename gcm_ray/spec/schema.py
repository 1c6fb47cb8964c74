"""Defines the keys of a spec file. docs/spec.md describes each."""

import math
import re
from typing import Annotated, Any, Literal, Self, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PlainValidator,
    PositiveInt,
    SerializeAsAny,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from gcm_ray.data.formats.npz import MAX_LABEL
from gcm_ray.errors import SpecError, suggest
from gcm_ray.methods.base import Recipe
from gcm_ray.tasks import find_task, task_names
from gcm_ray.values import Value

MAX_NAME_BYTES = 80  # Escaped in a file name, this still fits in the usual 255.
MAX_TRIALS = 100_000
MAX_SEEDS = 1000
MAX_FOLDS = 100
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def expecting(description: str) -> WrapValidator:
    """One message for a union, in place of pydantic's one per member."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise ValueError(f"must be {description}") from None

    return WrapValidator(validate)


class Section(BaseModel):
    """Refuses unknown keys, with the nearest known one."""

    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError(f"must be a mapping with keys among: {', '.join(cls.model_fields)}")
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}: {suggest(str(key), cls.model_fields)}")
        # A key with nothing after it, as when its lines are commented out, has its default.
        return {key: value for key, value in given.items() if value is not None}


class Bounds(Section):
    """Gives a range by both its ends."""

    low: float
    high: float

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g}): swap them")
        return self


class SearchBounds(Bounds):
    """Gives a range to search, on a linear or a logarithmic scale."""

    log: bool = False

    @model_validator(mode="after")
    def _positive_if_log(self) -> Self:
        if self.log and self.low <= 0:
            raise ValueError("a log range needs low above 0: raise low, or drop log")
        return self


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def parse_dimension(given: Any) -> list[Value] | SearchBounds:
    if isinstance(given, dict):
        return SearchBounds.model_validate(given)
    if isinstance(given, list) and given and all(isinstance(value, Value) for value in given):
        return given
    raise ValueError("must be a list of values or {low, high}: a fixed value goes under `params`")


class KeepSeen(Section):
    """Asks for the ω that calls this share of the seen validation images seen."""

    keep_seen: float = Field(gt=0, le=1)


Omega = Literal["auto"] | list[float] | Bounds | KeepSeen


def _parse_omega(given: Any) -> Omega:
    if isinstance(given, dict):
        return (KeepSeen if "keep_seen" in given else Bounds).model_validate(given)
    if given == "auto":
        return "auto"
    values = given if isinstance(given, list) else [given]
    if values and all(map(_is_number, values)):
        return sorted({float(value) for value in values})
    raise ValueError("must be auto, a list of numbers, {low, high} or {keep_seen}")


def _parse_duration(given: Any) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", given) if isinstance(given, str) else None
    seconds = float(match[1]) * _SECONDS[match[2]] if match else given
    if not _is_number(seconds) or seconds <= 0:
        raise ValueError("must be a number of seconds above 0, or a time such as 90m, 12h or 2d")
    return float(seconds)


def _check_name(name: str) -> str:
    if not name.strip() or not name.isprintable() or len(name.encode()) > MAX_NAME_BYTES:
        raise ValueError(f"must be printable text of 1 to {MAX_NAME_BYTES} bytes")
    return name


Name = Annotated[str, AfterValidator(_check_name)]
Fixed = Annotated[Value, expecting("one value: several go under `search`")]
Searched = Annotated[
    list[Value] | SearchBounds, PlainValidator(parse_dimension, list[Value] | SearchBounds)
]


class RangeChange(Section):
    """Changes a range. The keys that it lacks stay as they were."""

    low: float | None = None
    high: float | None = None
    log: bool | None = None


def _parse_change(given: Any) -> list[Value] | RangeChange:
    if isinstance(given, dict):
        return RangeChange.model_validate(given)
    return [] if given == [] else cast(list[Value], parse_dimension(given))


Changed = Annotated[
    list[Value] | RangeChange, PlainValidator(_parse_change, list[Value] | RangeChange)
]


class Layer(Section):
    """Fixes or searches parameters: at the top of a spec, or in one of its entries."""

    params: dict[str, Fixed] = {}
    search: dict[str, Searched] = {}
    ranges: dict[str, Changed] = {}

    @model_validator(mode="after")
    def _fixed_or_searched(self) -> Self:
        for name in self.params.keys() & self.search.keys():
            raise ValueError(f"{name!r} is under both `params` and `search`: keep one")
        for name in (name for name in self.params if self.ranges.get(name)):
            raise ValueError(f"{name!r} is under both `params` and `ranges`: keep one")
        return self


ClassLists = Annotated[
    list[Annotated[list[Annotated[int, Field(ge=0, le=MAX_LABEL)]], Field(min_length=1)]],
    Field(min_length=1),
    expecting("a list of class numbers for each split, as [[0, 1, 2], [1, 2, 3]]"),
]


class DatasetEntry(Layer):
    """Names a data set, and says where it is."""

    name: Name
    path: str | None = None
    features: str | None = None
    splits: str | None = None
    values_of: str | None = None
    allow: list[Literal["copies", "outliers"]] | None = None
    seen: ClassLists | None = None
    unknown: ClassLists | None = None
    backbone: str | None = None
    backbone_size: PositiveInt | None = None
    images_per_class: Annotated[int, Field(ge=2)] | None = None


class MethodEntry(Layer):
    """Names a method, a variant of one, a user's own, or a combination of two entries."""

    name: Name
    method: str | None = None
    source: str | None = None
    gate: str | None = None
    stage_two: str | None = None


def _as_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _as_entries(given: Any) -> Any:
    if not isinstance(entries := _as_list(given), list):
        return given
    return [{"name": entry} if isinstance(entry, str) else entry for entry in entries]


Tracker = Literal["tensorboard", "mlflow", "wandb"]
AutoCount = Annotated[Literal["auto"] | PositiveInt, expecting("auto or a whole number from 1")]


class Resources(Section):
    """Says what each trial reserves, and how many run at once."""

    workers: PositiveInt = 1
    gpus: Annotated[
        Literal["auto"] | Annotated[float, Field(ge=0, le=1)],
        expecting("auto or a number from 0 to 1: for more GPUs per trial, raise `workers`"),
    ] = "auto"
    cpus: AutoCount = "auto"
    max_concurrent: AutoCount = "auto"
    fast_cuda: Annotated[Literal["auto"] | bool, expecting("auto, true or false")] = "auto"
    placement: Literal["pack", "spread"] = "pack"

    @model_validator(mode="after")
    def _whole_gpus_for_ddp(self) -> Self:
        if self.workers > 1 and self.gpus not in ("auto", 0, 1):
            raise ValueError("NCCL cannot share a GPU between workers: set gpus to 1, 0 or auto")
        return self


class Spec(Layer):
    """Says which methods to sweep on which data sets, and how."""

    task: str = "zsl"
    datasets: Annotated[list[DatasetEntry], BeforeValidator(_as_entries), Field(min_length=1)] = []
    methods: Annotated[list[MethodEntry], BeforeValidator(_as_entries), Field(min_length=1)] = [
        MethodEntry(name="gcm-cf")
    ]
    recipe: Recipe = "fast"
    setting: Literal["inductive", "transductive"] = "inductive"
    omega: Annotated[Omega, PlainValidator(_parse_omega, Omega | float), SerializeAsAny()] = "auto"
    openness: Annotated[
        Literal["auto"] | Annotated[list[Annotated[float, Field(ge=0, lt=1)]], Field(min_length=1)],
        expecting("auto or a list of fractions from 0 to below 1, not percentages"),
    ] = "auto"
    objective: str = "auto"
    trials: int = Field(24, ge=1, le=MAX_TRIALS)
    time_budget: Annotated[float | None, PlainValidator(_parse_duration, float | str)] = None
    checkpoint_every: Annotated[float, PlainValidator(_parse_duration, float | str)] = 60.0
    folds: Annotated[
        Literal["auto"] | Annotated[int, Field(ge=1, le=MAX_FOLDS)],
        expecting(f"auto or a whole number from 1 to {MAX_FOLDS}"),
    ] = "auto"
    pruning: Literal["asha", "none"] = "asha"
    seeds: int = Field(3, ge=1, le=MAX_SEEDS)
    class_splits: Annotated[Literal["all"] | PositiveInt, expecting("all or a number")] = "all"
    seed: int = Field(0, ge=0, lt=2**31)
    average_every: NonNegativeInt = 0
    track: Annotated[list[Tracker], BeforeValidator(_as_list)] = []
    resources: Resources = Resources()

    @model_validator(mode="after")
    def _task_and_its_objective(self) -> Self:
        if self.task not in task_names():
            raise ValueError(f"task: there is no {self.task!r}: {suggest(self.task, task_names())}")
        known = ("auto", *find_task(self.task).metrics)
        if self.objective not in known:
            raise ValueError(f"objective: for task {self.task}, use one of: {', '.join(known)}")
        return self

    @property
    def is_transductive(self) -> bool:
        return self.setting == "transductive"

    @property
    def averaging(self) -> dict[str, int]:
        """The settings that change a model if its workers average their weights, or else none."""
        workers, every = self.resources.workers, self.average_every
        return {"average_every": every, "workers": workers} if every and workers > 1 else {}

    @property
    def split_count(self) -> int | None:
        return None if self.class_splits == "all" else self.class_splits


def first_problem(error: ValidationError, prefix: str = "") -> SpecError:
    problem = error.errors()[0]
    key = ".".join(filter(None, [prefix, *map(str, problem["loc"])]))
    if problem["type"] == "value_error":
        return SpecError(key, str(problem["ctx"]["error"]))
    if problem["type"] == "missing":
        return SpecError(key, "is missing: add it")
    message = problem["msg"].replace("Input should", "must")
    found = f", not {problem['input']!r}" if isinstance(problem["input"], Value) else ""
    return SpecError(key, message + found)
