"""Finds the tasks. Each is a module of this package, whose `TASK` is a `base.Task`."""

import pkgutil
from importlib import import_module

from gcm_ray.tasks.base import Task


def task_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__) if module.name != "base"]


def find_task(name: str) -> Task:
    """Raises KeyError if there is none of that name."""
    if name not in task_names():
        raise KeyError(name)
    task: Task = import_module(f"{__name__}.{name}").TASK
    return task


def all_tasks() -> list[Task]:
    return [*map(find_task, task_names())]


def built_in_data() -> dict[str, Task]:
    """Returns each built-in data set's task, by the data set's name."""
    return {name: task for task in all_tasks() for name in task.built_in}
