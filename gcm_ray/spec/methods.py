"""Finds the method that a spec's entry names: one of ours, or the user's own."""

from dataclasses import replace
from importlib.util import decode_source
from pathlib import Path

from pydantic import ValidationError

from gcm_ray.errors import RELATIVE_PATHS, SpecError, UserError, suggest
from gcm_ray.methods.base import Recipe
from gcm_ray.methods.identity import MethodId
from gcm_ray.spec.datasets import PlannedData
from gcm_ray.spec.resolve import recipe_values
from gcm_ray.spec.schema import MethodEntry, first_problem
from gcm_ray.tasks.base import Task
from gcm_ray.values import TRIAL_COLUMNS


def method_of(
    prefix: str, entry: MethodEntry, task: Task, recipe: Recipe, spec_folder: Path
) -> MethodId:
    """One of ours comes in its task's usual form, and `for_data` finds its namesake."""
    if entry.source is None:
        return _ours(prefix, entry, task)
    key, (file, _, name) = prefix + "source", entry.source.rpartition(":")
    if entry.method or not file or not name.isidentifier():
        raise SpecError(key, "must be FILE:CLASS, as in my_method.py:Mine, in place of `method`")
    path = spec_folder / Path(file).expanduser()
    try:
        identity = MethodId(task.name, name, decode_source(path.read_bytes()) + "\n")
        method = identity.load()
        values = recipe_values(method, recipe, "")
    except OSError as error:
        raise SpecError(
            key, f"{path} cannot be read ({error.strerror}). {RELATIVE_PATHS}"
        ) from None
    except ValidationError as error:
        raise SpecError(key, f"{name}.recipe: {first_problem(error)}") from None
    except (UserError, SyntaxError, UnicodeDecodeError) as error:
        raise SpecError(key, f"{path}: {error}") from None
    except Exception as error:  # The user's own `recipe` raised it.
        raise SpecError(key, f"{name}.recipe: {type(error).__name__}: {error}") from None
    if unknown := method.default_space.keys() - values.keys():
        raise SpecError(key, f"{name}.default_space: `{min(unknown)}` is not a parameter")
    if taken := method.params_type.model_fields.keys() & TRIAL_COLUMNS:
        raise SpecError(key, f"`{min(taken)}` is a column of trials.parquet: rename the parameter")
    return identity


def for_data(identity: MethodId, data: PlannedData, task: Task, recipe: Recipe) -> MethodId:
    """Returns the method in the form that reads this data."""
    form, name = data.source.form, data.entry.name
    if identity.ours:
        if recipe == "paper" and form != task.form:
            problem = f"`paper` is for {task.form}, and {name!r} has {form}"
            raise SpecError("recipe", f"{problem}: use `fast`")
        return replace(identity, ours=task.methods_by_form[form][identity.name])
    if (reads := identity.load().reads or task.form) != form:
        problem = f"{identity.name} reads {reads}, and {name!r} has {form}"
        raise SpecError("methods", f"{problem}: build that data set with --image-size for pixels")
    return identity


def _ours(prefix: str, entry: MethodEntry, task: Task) -> MethodId:
    name, methods = entry.method or entry.name, task.methods
    if name not in methods:
        key = prefix + ("method" if entry.method else "name")
        variant = "" if entry.method else " (a variant names its `method`, and yours its `source`)"
        raise SpecError(
            key, f"task {task.name} has no method {name!r}{variant}: {suggest(name, methods)}"
        )
    return MethodId(task.name, name, ours=methods[name])
