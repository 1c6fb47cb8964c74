"""Defines what a task must tell the rest of the package, which never asks which task it has."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from gcm_ray.data import folds
from gcm_ray.data.check import Findings, examine
from gcm_ray.data.dataset import Dataset, Development, Form
from gcm_ray.data.folds import ClassSplit, Fold
from gcm_ray.data.sources import BuiltIn, Source
from gcm_ray.evaluation.curve import Curve, Floats
from gcm_ray.evaluation.outcomes import Outcomes

if TYPE_CHECKING:
    from gcm_ray.methods.base import Method

Methods = Mapping[str, "type[Method[Any]]"]
Options = Mapping[str, Any]  # Those of `Task.entry_keys` that a data set's entry gives.


@dataclass(frozen=True)  # So that the copies which workers get are equal.
class Task(ABC):
    """Owns one task's sources, folds, methods, metrics, input checks and tables."""

    name: ClassVar[str]

    # Sources.
    built_in: ClassVar[dict[str, type[BuiltIn]]]
    default_dataset: ClassVar[str]
    stored_as: ClassVar[type[Source]]  # The format of a user's data set.
    entry_keys: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def source_at(self, path: Path, options: Options) -> Source:
        """Raises SpecError, with the entry's key, if no data set is there."""

    def as_asked(self, source: Source, options: Options, folder: Path, root: Path) -> Source:
        """Returns the source as an entry's keys change it. Their paths start at `folder`."""
        return source

    def class_splits(self, name: str, source: Source, options: Options) -> list[ClassSplit]:
        """Each split gets its own studies. With none, the data says which classes are seen."""
        return []

    def benchmark_in(self, source: Source) -> str:
        """Names the built-in data set whose split the source has, without loading it."""
        return source.name if isinstance(source, BuiltIn) else ""

    # Folds. `seen` holds a class split's classes, or none.
    fold_parts: ClassVar[int] = 5  # Larger ones would make the folds' ω too unlike a refit's.

    # Whether a refit's margins are put on the scale of its calibration folds, not its class folds.
    is_scaled_by_calibration: ClassVar[bool] = False

    def validation_fold(self, data: Development, seed: int, seen: tuple[int, ...]) -> Fold:
        return folds.validation_fold(data, seed, seen)

    def nth_fold(
        self, data: Development, seed: int, seen: tuple[int, ...], number: int, count: int
    ) -> Fold:
        """One fold is the data's own. Of several, each is the same however many there are."""
        if count > 1:
            data = folds.with_fold_classes(data, seed, seen, number, self.fold_parts)
        return self.validation_fold(data, seed + number, seen)

    def validation_folds(
        self, data: Development, seed: int, seen: tuple[int, ...], count: int
    ) -> list[Fold]:
        return [self.nth_fold(data, seed, seen, number, count) for number in range(count)]

    def refit_fold(self, data: Development, seen: tuple[int, ...]) -> Fold:
        return folds.refit_fold(data, seen)

    # Methods.
    form: ClassVar[Form] = "features"  # The one that `methods` read, and that papers report on.

    @property
    @abstractmethod
    def methods(self) -> Methods:
        """Import them here, so that a summary does not wait for torch."""

    @property
    def methods_by_form(self) -> Mapping[Form, Methods]:
        return {self.form: self.methods}

    @property
    def every_method(self) -> "list[type[Method[Any]]]":
        return [method for each in self.methods_by_form.values() for method in each.values()]

    # Metrics.
    curve: ClassVar[type[Curve]]
    metrics: ClassVar[tuple[str, ...]]
    objective: ClassVar[str]
    chance_metric: ClassVar[str] = "AUROC"  # One of `Curve.chance`, which shows if anything works.
    margin_metrics: ClassVar[tuple[str, ...]] = ("AUROC",)  # The areas that need no classes.
    # Those that need each image's best seen class. All but the first need its margin too.
    seen_class_metrics: ClassVar[tuple[str, ...]] = ()
    class_draws: ClassVar[int] = 1  # Averaged at each openness level.
    names_unseen_classes: ClassVar[bool] = True  # Or else any other name is an unseen class.

    def sides(self, named: Outcomes, numbers: Mapping[str, int], gate: Floats | None) -> Floats:
        """Returns 1 for each row of a predictions file that was called seen, and else −1."""
        return named.margin if gate is None else gate

    # Input checks.
    def examine(self, data: Dataset, source: Source) -> Findings:
        return examine(self.name, data, is_benchmark=bool(self.benchmark_in(source)))

    # Tables.
    table_metrics: ClassVar[tuple[str, ...]]
    further_tables: ClassVar[dict[str, tuple[str, ...]]] = {}  # Of each data set, by title.
    overviews: ClassVar[dict[str, tuple[str, ...]]] = {}  # Metrics across data sets, by title.
    figures: ClassVar[tuple[str, ...]] = ()  # Keys of report/figures/selection.py's KINDS.
    published_splits: ClassVar[int] = 1

    def published(self, benchmark: str) -> dict[str, dict[str, str]]:
        """Returns quoted figures by method and metric. † marks one that is unconfirmed."""
        return {}

    def is_as_published(self, benchmark: str, data: Dataset) -> bool:
        """Says whether those figures were measured on data of this form."""
        return True
