"""Defines what a plan consists of: studies, which train, and the kinds of row made from them."""

import hashlib
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import pyarrow as pa

from gcm_ray.data.folds import ClassSplit
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.methods.base import Method
from gcm_ray.methods.identity import MethodId
from gcm_ray.spec.space import Choice, Space

SCORINGS_PER_TRIAL = 10  # New ones, beside the recipe's and the best so far.
CHEAP_SCORINGS = 128  # On `digits`, ten found 0.4 less AUROC, and these cost a third of a training.
CLOSED_FORM_TRIALS = 10  # At most. Every network of its study waits for them.
VALUES_PER_RANGE = 6  # What a range counts for, when the number of scorings is decided.


def digest(*identity: Any) -> str:
    """Names an entry's files, whatever characters the user's names hold."""
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Entry(ABC):
    """Stands for anything that has records in a run."""

    dataset: str
    name: str
    class_split: int = field(default=0, kw_only=True)
    split: ClassSplit | None = field(default=None, kw_only=True)

    @property
    def parts(self) -> dict[str, "Study"]:
        """The studies that it is made from, by the role that their records know them in."""
        return {}

    def key(self, fingerprint: str) -> str:
        return digest(self.dataset, self.name, self.class_split)

    @property
    @abstractmethod
    def definition(self) -> dict[str, Any]:
        """The settings that may not change once it has records."""

    @abstractmethod
    def fixed(self) -> Self:
        """Returns it with one trial, which has the recipe's values and the spec's `params`."""


@dataclass(frozen=True)
class Study(Entry):
    """Searches one method's parameters on one data set, or on one split's `seen` classes."""

    identity: MethodId
    space: Space
    seen: tuple[int, ...] = ()
    values_of: str = ""  # The data set whose values it takes from the recipe.
    closed_form: "Study | None" = None  # Searches some of the dimensions first, with no network.
    is_closed_form: bool = False  # Of another study. Then it has no row and no refits.

    @property
    def method(self) -> type[Method[Any]]:
        return self.identity.load()

    @property
    def has_epochs(self) -> bool:
        return self.space.params_type(**self.space.base).schedule.epochs > 0

    def key(self, fingerprint: str) -> str:
        # By content, where any number of splits and data sets may share it.
        return digest(fingerprint, self.name, self.definition) if self.seen else super().key("")

    @property
    def definition(self) -> dict[str, Any]:
        return {
            "method": self.identity.name,
            **({"method code": self.identity.digest} if self.identity.code else {}),
            **({"reads": self.method.reads} if self.method.reads else {}),
            "method version": self.method.version,
            "seen": list(self.seen),
            **{f"params.{name}": value for name, value in self.space.base.items()},
            **{f"search.{name}": d.as_spec() for name, d in self.space.dimensions.items()},
        }

    @cached_property
    def training_space(self) -> Space:
        """The dimensions in which trials differ."""
        names = self.space.dimensions.keys() - self.identity.after_training
        return self.space.part(names - self._settled)

    @cached_property
    def scoring_space(self) -> Space:
        """The dimensions that are searched within a trial."""
        return self.space.part(self.identity.after_training - self._settled)

    @property
    def _settled(self) -> set[str]:
        """The features that suit a network best may not suit the closed form, so those stay."""
        return set(self.closed_form.scoring_space.dimensions if self.closed_form else ())

    @property
    def repeats_recipe(self) -> bool:
        """Whether trial 1 has the recipe's training again, with the rest searched."""
        return bool(self.scorings or self.closed_form)

    @cached_property
    def scorings(self) -> int:
        """How many sets of values are worth trying on one training, besides the recipe's."""
        dimensions = self.scoring_space.dimensions.values()
        sizes = (len(d.values) if isinstance(d, Choice) else VALUES_PER_RANGE for d in dimensions)
        # A searched switch may wake a dimension that is idle at the recipe's values.
        awake = {**self.space.base, **dict.fromkeys(self.training_space.dimensions, "")}
        return replace(self.scoring_space, base=awake).size(min(math.prod(sizes), 1000)) - 1

    def new_scorings(self, trial: int) -> int:
        """Where they cost little, trial 1 tries many on the recipe's training."""
        is_thorough = trial == 1 and self.method.has_cheap_scorings
        return min(self.scorings, CHEAP_SCORINGS if is_thorough else SCORINGS_PER_TRIAL)

    def rounds(self, asked: int) -> int:
        """How many trials may share a training. Several do only if the trainings run out."""
        is_plenty = self.training_space.size(asked) >= asked - 1
        return 1 if is_plenty else max(1, math.ceil(self.scorings / SCORINGS_PER_TRIAL))

    def trials(self, asked: int) -> int:
        """A finite space ends when it is exhausted."""
        asked = min(asked, CLOSED_FORM_TRIALS) if self.is_closed_form else asked
        trainings = self.training_space.size(asked) * self.rounds(asked)
        return min(asked, self.repeats_recipe + trainings)

    @property
    def training_definition(self) -> list[Any]:
        """Studies for which this is equal share their trainings."""
        scored = self.identity.after_training
        return [
            self.identity.trained_as,
            self.seen,
            {name: value for name, value in self.space.base.items() if name not in scored},
            {name: each.as_spec() for name, each in self.training_space.dimensions.items()},
            self.closed_form and self.closed_form.name,
            self.is_closed_form and self.name,
        ]

    def fixed(self) -> Self:
        return replace(self, space=replace(self.space, dimensions={}), closed_form=None)


@dataclass(frozen=True)
class Combination(Entry):
    """Sends each image to a side by one study's margin, and lets another name its class."""

    gate: Study
    stage_two: Study

    @property
    def parts(self) -> dict[str, Study]:
        return {"gate": self.gate, "stage_two": self.stage_two}

    @property
    def definition(self) -> dict[str, Any]:
        return {role: study.name for role, study in self.parts.items()}

    def fixed(self) -> Self:
        return replace(self, gate=self.gate.fixed(), stage_two=self.stage_two.fixed())

    def outcomes(self, tables: Mapping[str, pa.Table]) -> Outcomes:
        seen, unseen = (
            tables["stage_two"][f"stage_two_{s}"].to_numpy() for s in ("seen", "unseen")
        )
        return replace(Outcomes.from_table(tables["gate"]), seen_class=seen, unseen_class=unseen)

    def stages(self, gate: str, stage_two: str) -> tuple[str, str]:
        return f"{gate} ({self.gate.name})", f"{stage_two} ({self.stage_two.name})"


@dataclass(frozen=True)
class SplitResult(Entry):
    """Tests a study against the unknown classes of one class split, if its data has splits."""

    study: Study

    @property
    def parts(self) -> dict[str, Study]:
        return {"training": self.study}

    @property
    def definition(self) -> dict[str, Any]:
        return self.study.definition | {"unknown": list((self.split and self.split.unknown) or ())}

    def fixed(self) -> Self:
        return replace(self, study=self.study.fixed())

    def outcomes(self, tables: Mapping[str, pa.Table]) -> Outcomes:
        return Outcomes.from_table(tables["training"])

    def stages(self, gate: str, stage_two: str) -> tuple[str, str]:
        return gate, stage_two


@dataclass(frozen=True)
class PartResult(SplitResult):
    """Tests the verdict of a part of the method, which a study records beside that of the whole."""

    role: Literal["alone", "without"] = field(kw_only=True)  # Ends the names of its columns.

    @property
    def parts(self) -> dict[str, Study]:
        return {self.role: self.study}

    def outcomes(self, tables: Mapping[str, pa.Table]) -> Outcomes:
        table, ending = tables[self.role], f"_{self.role}"
        own = {n.removesuffix(ending): table[n] for n in table.column_names if n.endswith(ending)}
        return replace(Outcomes.from_table(table), **{n: c.to_numpy() for n, c in own.items()})

    def stages(self, gate: str, stage_two: str) -> tuple[str, str]:
        if self.role == "alone":
            return self.study.method.alone, stage_two
        return self.study.method.stages_without(gate, stage_two)


Row = Study | Combination | SplitResult
