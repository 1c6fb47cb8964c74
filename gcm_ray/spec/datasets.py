"""Turns a spec's data set entry into a source, its class splits and its recipe's values."""

from pathlib import Path
from typing import NamedTuple

from gcm_ray.data.folds import ClassSplit
from gcm_ray.data.sources import FROM_NAMES, Source
from gcm_ray.errors import SpecError, suggest
from gcm_ray.spec.schema import DatasetEntry
from gcm_ray.tasks import all_tasks
from gcm_ray.tasks.base import Task


class PlannedData(NamedTuple):
    """Holds what a plan knows of a data set before it is loaded."""

    entry: DatasetEntry
    source: Source
    splits: list[ClassSplit]
    values_of: str  # What a recipe is told that the data set is.


def plan_data(entry: DatasetEntry, task: Task, spec_folder: Path, root: Path) -> PlannedData:
    keys = {key for each in all_tasks() for key in each.entry_keys}
    options = entry.model_dump(include=keys, exclude_none=True)
    for key in options.keys() - task.entry_keys:
        raise SpecError(key, f"has no meaning for task {task.name}: remove it, or set `task`")
    if entry.path is not None:
        source = task.source_at((spec_folder / Path(entry.path).expanduser()).resolve(), options)
    elif entry.name in task.built_in:
        for key in options.keys() & {"features", "splits"}:
            raise SpecError(key, "names a file in `path`: add `path`")
        source = task.built_in[entry.name](entry.name, root)
    else:
        for other in (other for other in all_tasks() if entry.name in other.built_in):
            raise SpecError("name", f"{entry.name!r} needs `task: {other.name}`")
        fix = f"give it a `path`, or {suggest(entry.name, task.built_in)}"
        raise SpecError("name", f"{entry.name!r} is not built in: {fix}")
    if entry.values_of not in (None, *task.built_in):
        fix = suggest(entry.values_of or "", task.built_in)
        raise SpecError("values_of", f"{entry.values_of!r} is not built in: {fix}")
    # A user's name never passes for a benchmark's.
    is_taken = entry.name.casefold() in map(str.casefold, (*task.built_in, FROM_NAMES))
    splits, name = task.class_splits(entry.name, source, options), "" if is_taken else entry.name
    values_of = entry.values_of or source.kind or task.benchmark_in(source) or name
    return PlannedData(entry, task.as_asked(source, options, spec_folder, root), splits, values_of)
