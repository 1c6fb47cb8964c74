"""Turns a spec into a plan: the rows of its tables, and the studies that they need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gcm_ray.data.calibration_folds import MAX_FOLDS, create_calibration_folds
from gcm_ray.data.dataset import Dataset, Development
from gcm_ray.data.sources import BuiltIn
from gcm_ray.errors import SpecError, UserError, suggest
from gcm_ray.evaluation.protocol import Protocol
from gcm_ray.spec.datasets import PlannedData, plan_data
from gcm_ray.spec.document import read_spec
from gcm_ray.spec.entries import Entry, Row, SplitResult, Study
from gcm_ray.spec.methods import for_data, method_of
from gcm_ray.spec.resolve import check_names
from gcm_ray.spec.rows import rows_of
from gcm_ray.spec.schema import (
    Bounds,
    DatasetEntry,
    KeepSeen,
    Layer,
    RangeChange,
    Spec,
)
from gcm_ray.tasks import find_task
from gcm_ray.tasks.base import Task

FEW_IMAGES, FEW_CLASSES = 2000, 40
LARGE_DATA = 10_000_000  # Numbers in the training images.
FOLDS_IF_LARGE = 3


@dataclass(frozen=True)
class Plan:
    """Holds a checked spec with its data sets, by name, and the rows of its tables, in order."""

    path: Path
    spec: Spec
    task: Task
    data: dict[str, PlannedData]
    rows: list[Row]

    @property
    def studies(self) -> list[Study]:
        """Each study once, however many rows share it."""
        distinct: dict[tuple[object, str, str], Study] = {}
        for dataset, planned in self.data.items():
            for study in self.studies_on(dataset):
                data = planned.source.images if study.seen else dataset
                distinct.setdefault((data, study.name, str(study.definition)), study)
        return list(distinct.values())

    def studies_on(self, dataset: str) -> Iterator[Study]:
        """Yields what each of its rows needs, a closed form before the study that builds on it."""
        for row in (row for row in self.rows if row.dataset == dataset):
            for study in [row] if isinstance(row, Study) else row.parts.values():
                yield from filter(None, (study.closed_form, study))

    @property
    def protocol(self) -> Protocol:
        spec, task = self.spec, self.task
        protocol = Protocol(
            curve=task.curve,
            class_draws=task.class_draws,
            objective=task.objective if spec.objective == "auto" else spec.objective,
            openness=None if spec.openness == "auto" else tuple(sorted(set(spec.openness))),
            seed=spec.seed,
        )
        if isinstance(spec.omega, Bounds):
            return replace(protocol, omega_low=spec.omega.low, omega_high=spec.omega.high)
        if isinstance(spec.omega, KeepSeen):
            return replace(protocol, keep_seen=spec.omega.keep_seen)
        return replace(protocol, omega_choices=() if spec.omega == "auto" else tuple(spec.omega))

    def definition(self, entry: Entry, fingerprint: str) -> dict[str, Any]:
        """Returns all that gives an entry's records their meaning, as JSON values."""
        spec, protocol = self.spec, self.protocol
        return {
            "task": spec.task,
            "data": fingerprint,
            "seed": spec.seed,
            "objective": protocol.objective,
            "omega": spec.model_dump(include={"omega"})["omega"],
            "openness": list(protocol.openness) if protocol.openness else "auto",
            "recipe": spec.recipe,
            "pruning": spec.pruning,
            "folds": spec.folds,
            **({"setting": spec.setting} if spec.is_transductive else {}),
            **spec.averaging,
            **entry.definition,
        }

    def folds(self, study: Study, data: Development) -> int:
        """`auto` takes a round of the task's parts, more where they are cheap, and fewer if not."""
        if self.spec.folds != "auto" or self.spec.recipe == "paper":
            return 1 if self.spec.folds == "auto" else self.spec.folds
        is_trained_on = np.isin(data.samples.labels, study.seen or data.seen_classes)
        images, classes = is_trained_on.sum(), len(study.seen or data.seen_classes)
        trains = study.is_closed_form or study.has_epochs
        if not trains or (images <= FEW_IMAGES and classes <= FEW_CLASSES):
            return 2 * self.task.fold_parts
        is_large = images * data.samples.features[0].size > LARGE_DATA
        return FOLDS_IF_LARGE if is_large else self.task.fold_parts

    def calibration_folds(self, study: Study, data: Development) -> int:
        """Returns the number of calibration folds of the study's tested refit."""
        return self._count_calibration_folds(study, data, study.seen, self.folds(study, data))

    def count_final_folds(self, study: Study, dataset: Dataset) -> int:
        """Returns the number of trainings that the study's final model takes, or 0 without one.

        It has one if its unseen classes are those that `data build` drew.
        """
        data = dataset.development
        drawn = [split.seen for split in self.data[study.dataset].source.class_splits()] or [()]
        if not data.split_id or study.is_closed_form or study.seen not in drawn:
            return 0
        merged = data.merge_splits(dataset.test)
        return self._count_calibration_folds(study, merged, (), self.folds(study, data)) + 1

    def _count_calibration_folds(
        self, study: Study, data: Development, seen: tuple[int, ...], class_fold_count: int
    ) -> int:
        max_count = get_max_calibration_folds(class_fold_count)
        if not max_count or study.is_closed_form:
            return 0
        refit = self.task.refit_fold(data, seen)
        return len(create_calibration_folds(data, refit, self.spec.seed, max_count))

    def fast_cuda(self, study: Study) -> bool:
        """A graph replays kernels and skips Python, which a user's own step may rely on."""
        asked = self.spec.resources.fast_cuda
        return study.identity.ours is not None if asked == "auto" else asked

    def seeds(self, entry: Entry) -> int:
        return 0 if isinstance(entry, Study) and entry.is_closed_form else self.spec.seeds

    @property
    def unused_keys(self) -> list[str]:
        """The parameters that the spec sets although none of its methods has them."""
        spec, used = self.spec, {name for study in self.studies for name in study.space.base}
        given = ([*at.params, *at.search, *at.ranges] for at in (spec, *spec.datasets))
        return sorted({name for names in given for name in names} - used)

    def is_benchmark(self, entry: Entry) -> bool:
        source = self.data[entry.dataset].source
        is_comparable = isinstance(source, BuiltIn) and not self.spec.is_transductive
        return is_comparable and entry.split in (None, *source.class_splits())

    def spec_of(self, entry: Entry) -> dict[str, Any]:
        """Returns the keys of a spec for just this row, less its parameters, if it trains."""
        study = entry if isinstance(entry, Study) else entry.parts.get("training")
        if study is None or study.is_closed_form:
            return {}
        own = (
            self.data[entry.dataset].entry,
            next(m for m in self.spec.methods if m.name == study.name),
        )
        left_out = set(Layer.model_fields)
        dataset, method = (each.model_dump(exclude=left_out, exclude_none=True) for each in own)
        if entry.split:
            dataset |= {side: [list(c)] for side, c in entry.split._asdict().items() if c}
        kept = {"task", "recipe", "omega", "openness", "objective", "folds", "seed", "seeds"}
        kept |= {"setting"} if self.spec.is_transductive else set()
        keys = self.spec.model_dump(include=kept)
        if self.spec.averaging:
            keys |= self.spec.model_dump(include={"average_every": True, "resources": {"workers"}})
        return {**keys, "datasets": [dataset], "methods": [method]}

    def without_search(self, dataset: str | None, method: str | None) -> "Plan":
        """Returns the plan with fixed values only, for every entry or for the named ones."""
        with spec_errors(self.path):
            for key, wanted, names in (
                ("--dataset", dataset, list(self.data)),
                ("--method", method, [entry.name for entry in self.spec.methods]),
            ):
                if wanted is not None and wanted not in names:
                    raise SpecError(key, f"the spec has no {wanted!r}: {suggest(wanted, names)}")
        asked = (entry for entry in self.spec.methods if method in (None, entry.name))
        needed = {name for entry in asked for name in (entry.name, entry.gate, entry.stage_two)}
        data = {name: each for name, each in self.data.items() if dataset in (None, name)}
        rows = [
            r for r in self.rows if (r.study if isinstance(r, SplitResult) else r).name in needed
        ]
        return replace(self, data=data, rows=[row.fixed() for row in rows if row.dataset in data])


def get_max_calibration_folds(class_fold_count: int) -> int:
    """The limit follows what a study can afford in class folds: with one, it gets none."""
    return 0 if class_fold_count == 1 else min(2 * class_fold_count, MAX_FOLDS)


@contextmanager
def spec_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        message = f"{path}: {error}"
        raise UserError(message if message.endswith((".", "?")) else message + ".") from None


def load_plan(path: Path, overrides: Sequence[str], data_root: Path) -> Plan:
    with spec_errors(path):
        spec, forced = read_spec(path, overrides)
        task = find_task(spec.task)
        datasets = spec.datasets or [DatasetEntry(name=task.default_dataset)]
        spec = spec.model_copy(update={"datasets": datasets})
        _check_distinct("datasets", [entry.name for entry in datasets])
        _check_distinct("methods", [entry.name for entry in spec.methods])
        trained = {
            entry.name: method_of(f"methods.{index}.", entry, task, spec.recipe, path.parent)
            for index, entry in enumerate(spec.methods)
            if entry.gate is None and entry.stage_two is None
        }
        known = [*task.every_method, *(each.load() for each in trained.values())]
        check_names("", spec, known, lacking := f"no {spec.task} method has a")
        plan = Plan(path, spec, task, {}, [])
        for index, entry in enumerate(datasets):
            check_names(prefix := f"datasets.{index}.", entry, known, lacking)
            try:
                data = plan_data(entry, task, path.parent, data_root)
            except SpecError as error:
                raise SpecError("", f"{prefix}{error}") from None
            if spec.split_count and not data.splits:
                raise SpecError("class_splits", f"task {task.name} has none: remove this key")
            plan.data[entry.name] = data = data._replace(splits=data.splits[: spec.split_count])
            own = {n: for_data(each, data, task, spec.recipe) for n, each in trained.items()}
            plan.rows.extend(rows_of(spec, data, own, [("", spec), (prefix, entry)], ("", forced)))
        for index, method in enumerate(spec.methods):
            if forms := {study.method for study in plan.studies if study.name == method.name}:
                check_names(
                    f"methods.{index}.", method, forms, f"{trained[method.name].name} has no"
                )
        _check_changes(plan)
    return plan


def _check_changes(plan: Plan) -> None:
    """One end of a range can move only where there is a range."""
    spec, searched = plan.spec, {name for study in plan.studies for name in study.space.dimensions}
    for layer in (spec, *spec.datasets, *spec.methods):
        for name, change in layer.ranges.items():
            if isinstance(change, RangeChange) and name not in searched:
                for end in (end for end in ("low", "high") if getattr(change, end) is None):
                    problem = f"is missing, and no method searches a range of {name}: add it"
                    raise SpecError(f"search.{name}.{end}", problem)


def _check_distinct(key: str, names: Sequence[str]) -> None:
    taken = set()
    for index, name in enumerate(names):
        if name.casefold() in taken:  # Names become folders, and some file systems ignore case.
            raise SpecError(f"{key}.{index}.name", f"{name!r} is used twice: rename one")
        taken.add(name.casefold())
