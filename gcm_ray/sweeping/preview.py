"""Describes what a plan would do, for `--dry-run` and for the start of a sweep."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gcm_ray.data.dataset import Dataset
from gcm_ray.data.folds import Fold
from gcm_ray.data.names import some
from gcm_ray.evaluation.openness import openness, unseen_counts
from gcm_ray.spec.entries import Combination, PartResult, Row, Study
from gcm_ray.spec.plan import Plan
from gcm_ray.spec.resolve import recipe_values
from gcm_ray.store.run import Run
from gcm_ray.sweeping.loading import CheckedData, load_data
from gcm_ray.sweeping.search.recording import Recorder


def preview(plan: Plan, run: Run) -> str:
    """Checks the data that is present, and downloads and writes nothing."""
    spec, studies = plan.spec, plan.studies
    data = load_data(plan, download=False)
    datasets = {name: each.dataset for name, each in data.items()}
    if len(data) == len(plan.data):
        Recorder(run, plan, data)
    trials = sum(study.trials(spec.trials) for study in studies)
    resources = ", ".join(f"{key} {value}" for key, value in spec.resources.model_dump().items())
    lines = [
        f"run: {run.folder}",
        f"studies: {len(studies)}, trials: {trials}, refits: {sum(map(plan.seeds, studies))}",
        f"recipe: {spec.recipe}, objective: validation {plan.protocol.objective}, "
        f"folds: {spec.folds}, pruning: {spec.pruning}, omega: {spec.omega}, seed: {spec.seed}",
        f"resources: {resources}",
        *notices(plan, data),
    ]
    for name, planned in plan.data.items():
        lines += ["", name if name in datasets else f"{name} (to be downloaded or extracted)"]
        rows = [row for row in plan.rows if row.dataset == name]
        own = list(plan.studies_on(name))
        for index, split in enumerate(planned.splits):
            names = _names(datasets[name], split.seen) if name in datasets else ""
            lines.append(f"  class split {index}: seen {' '.join(map(str, split.seen))}{names}")
            if name in datasets:
                lines += (
                    f"    {line}" for line in _describe_data(plan, own, datasets[name], *split)
                )
        if name in datasets and not planned.splits:
            lines += (f"  {line}" for line in _describe_data(plan, own, datasets[name], (), None))
        for row in {row.name: row for row in rows}.values():
            lines += _describe_row(plan, row)
        lines += _unequal_tuning(plan, name)
    return "\n".join(lines)


def notices(plan: Plan, data: Mapping[str, CheckedData]) -> list[str]:
    """What the user should know before anything trains."""
    lines = [f"{name}: {remark}" for name, each in data.items() for remark in each.remarks]
    if unused := plan.unused_keys:
        lines.append(f"No method in this spec has {', '.join(unused)}, so that changes nothing.")
    for study in (study for study in plan.studies if not study.is_closed_form):
        base, first = study.space.base, study.space.first_point()
        lines += [
            f"{study.dataset} / {study.name}: the spec's search leaves out the recipe's {name} of "
            f"{base[name]}, so the first trial has {value}."
            for name, value in first.items()
            if value != base[name]
        ]
    return list(dict.fromkeys(lines))


def _names(dataset: Dataset, classes: Sequence[int]) -> str:
    names = [dataset.development.class_names[number] for number in classes]
    return "" if names == [*map(str, classes)] else f" ({some(names)})"


def _unequal_tuning(plan: Plan, dataset: str) -> list[str]:
    studies = (s for s in plan.studies if s.dataset == dataset and not s.is_closed_form)
    efforts = {study.name: _effort(plan, study) for study in studies}
    if len(set(efforts.values())) < 2:
        return []
    return [f"  Tuning is unequal: {'; '.join(f'{n} has {e}' for n, e in efforts.items())}."]


def _effort(plan: Plan, study: Study) -> str:
    trials, searched = study.trials(plan.spec.trials), len(study.space.dimensions)
    if trials == 1:
        return "1 trial"
    return f"{trials} trials over {searched} parameter{'s' * (searched > 1)}"


def _describe_data(
    plan: Plan,
    studies: list[Study],
    dataset: Dataset,
    only: tuple[int, ...],
    unknown: tuple[int, ...] | None,
) -> Iterator[str]:
    def describe(name: str, fold: Fold, labels: np.ndarray) -> str:
        seen, unseen = len(fold.seen), len(np.setdiff1d(labels, fold.seen))
        counts = unseen_counts(plan.protocol.openness, seen, unseen)
        levels = ", ".join(f"{openness(seen, count):.3f}" for count in counts)
        return (
            f"{name}: {seen} seen and {unseen} unseen classes, {len(fold.train):,} images to "
            f"train on, {len(labels):,} to score, openness {levels}"
        )

    data, seed, tested = dataset.development, plan.spec.seed, dataset.test.labels
    counts = sorted({plan.folds(study, data) for study in studies if study.seen == only})
    fold = plan.task.nth_fold(data, seed, only, 0, counts[0])
    title = f"validation, the first of {' or '.join(map(str, counts))} folds"
    yield describe("validation" if counts == [1] else title, fold, data.samples.labels[fold.scored])
    if unknown:
        tested = tested[np.isin(tested, only + unknown)]
    yield describe("test", plan.task.refit_fold(data, only), tested)


def _describe_row(plan: Plan, row: Row) -> Iterator[str]:
    if isinstance(row, Combination):
        gate, second = row.gate.name, row.stage_two.name
        yield f"  {row.name}: the gate of {gate} before the second stage of {second}"
    elif not isinstance(row, PartResult):
        yield from _describe_study(plan, row if isinstance(row, Study) else row.study)


def _describe_study(plan: Plan, study: Study) -> Iterator[str]:
    yield f"  {study.name}: {_effort(plan, study)}"
    space, recipe = study.space, recipe_values(study.method, plan.spec.recipe, study.values_of)
    is_searched = study.trials(plan.spec.trials) > 1
    for name, value in {**space.base, **space.first_point()}.items():
        if is_searched and name in space.dimensions:
            when = "" if name in study.training_space.dimensions else ", in closed form beforehand"
            when = ", within each trial" if name in study.scoring_space.dimensions else when
            yield f"    {name} in {space.dimensions[name]}, first {value}{when}"
        elif value != recipe[name] or name in (*space.dimensions, *study.method.default_space):
            yield f"    {name} = {value}"
