"""Names a method in a form that can be sent to a worker and saved in a checkpoint."""

import ast
import hashlib
import inspect
import linecache
import sys
import traceback
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

from gcm_ray.errors import UserError, suggest
from gcm_ray.methods.base import Method


@dataclass(frozen=True)
class MethodId:
    """Names one of `ours`, or with `code`, the class of that name in a user's file."""

    task: str
    name: str
    code: str = ""
    ours: type[Method[Any]] | None = None

    @property
    def digest(self) -> str:
        """A hash of the code, whatever its comments and layout."""
        return hashlib.sha256(ast.unparse(ast.parse(self.code)).encode()).hexdigest()[:12]

    @property
    def after_training(self) -> frozenset[str]:
        """A user's method may train on a parameter that ours does not, so it inherits none."""
        params = self.load().params_type
        is_own = self.ours or not params.__module__.startswith("gcm_ray.")
        names = params.after_training if self.ours else vars(params).get("after_training", ())
        return frozenset(names if is_own else ())

    @property
    def has_counterfactuals(self) -> bool:
        """A user's method may judge in its own way, so it must say so itself."""
        return bool(vars(self.load()).get("has_counterfactuals"))

    @property
    def trained_as(self) -> str:
        """A name that is equal for methods which train alike."""
        return (self.ours.trained_as or self.name) if self.ours else f"{self.name} {self.digest}"

    def load(self) -> type[Method[Any]]:
        if self.ours:
            return self.ours
        classes = {
            name: value
            for name, value in vars(_run(self.code)).items()
            if inspect.isclass(value) and issubclass(value, Method)
        }
        if self.name not in classes:
            fix = suggest(self.name, classes) if classes else "derive one from Method"
            raise UserError(f"has no method class {self.name!r}: {fix}")
        method = classes[self.name]
        missing = sorted(method.__abstractmethods__)
        missing += [] if hasattr(method, "params_type") else ["params_type"]
        if missing:
            raise UserError(f"{self.name} lacks {', '.join(missing)}: define them")
        if method.task != self.task:
            raise UserError(f"{self.name} is for task {method.task}, not {self.task}")
        return method


@cache
def _run(code: str) -> ModuleType:
    module = ModuleType(f"gcm_ray_user_{hashlib.sha256(code.encode()).hexdigest()[:12]}")
    sys.modules[module.__name__] = module  # pydantic and dataclasses look their module up.
    file = f"your method ({module.__name__})"
    linecache.cache[file] = len(code), None, code.splitlines(keepends=True), file  # For tracebacks.
    try:
        exec(compile(code, file, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"line {frame.lineno}: " for frame in frames if frame.filename == file]
        raise UserError(f"{''.join(lines[-1:])}{type(error).__name__}: {error}") from None
    return module
