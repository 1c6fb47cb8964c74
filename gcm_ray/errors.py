"""Defines the errors that callers are meant to tell apart."""

import difflib
from collections.abc import Iterable

_NAMES_SHOWN = 80
RELATIVE_PATHS = "A relative path starts at the spec's folder"


class UserError(Exception):
    """Reports a mistake in a spec, a file or a command, with its cause and its fix."""


class SpecError(Exception):
    """Names the key of a spec that is wrong. `spec_errors` adds the file, for a `UserError`."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}" if key else problem)


class DivergedError(Exception):
    """Training gave non-finite numbers. Running it again would give the same."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for a name that is not among `known`."""
    names = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {names[close[0]]!r}?"
    listed = [*names.values()]
    return f"use one of: {', '.join(listed[:_NAMES_SHOWN])}" + " …" * (len(listed) > _NAMES_SHOWN)
