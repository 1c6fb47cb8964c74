"""Reads a spec file, and applies its `--set` overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from gcm_ray.data.formats.files import refuse_stand_in
from gcm_ray.errors import SpecError, suggest
from gcm_ray.spec.schema import Layer, Spec, first_problem

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16
MAX_VALUES = 200_000  # With aliases expanded.
_SECTIONS = tuple(Layer.model_fields)


def read_spec(path: Path, overrides: Sequence[str]) -> tuple[Spec, Layer]:
    """The spec, and the top-level parameters that `overrides` set, which outrank any entry's."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SpecError("", f"cannot be read ({error.strerror}): check the path") from None
    if len(content) > MAX_BYTES:
        raise SpecError("", f"is over {MAX_BYTES // 1024} KiB, the limit for a spec")
    if content:
        refuse_stand_in(path, content)
    document = _parse(content, "")
    if not isinstance(document, dict):
        raise SpecError("", "must hold keys and values, such as `datasets: [digit-pairs]`")

    forced: dict[str, set[str]] = {section: set() for section in _SECTIONS}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key:
            raise SpecError(f"--set {override}", "must be KEY=VALUE, as in --set params.epochs=5")
        steps, value = key.split("."), _parse(text, f"--set {key}")
        if len(steps) > MAX_DEPTH:
            raise SpecError("--set", f"a key may have {MAX_DEPTH} parts at most")
        document = _with_value(document, steps, value, f"--set {key}")
        if steps[0] in forced:
            names = steps[1:2] or (value if isinstance(value, dict) else ())
            for section in (steps[0], "ranges") if steps[0] == "search" else steps[:1]:
                forced[section].update(names)
    try:
        spec = Spec.model_validate(document)
    except ValidationError as error:
        raise first_problem(error) from None
    sections: dict[str, Any] = {
        section: {name: v for name, v in getattr(spec, section).items() if name in names}
        for section, names in forced.items()
    }
    return spec, Layer.model_construct(**sections)


def _parse(text: bytes | str, key: str) -> Any:
    try:
        _check_limits(text, key)
        return YAML(typ="safe", pure=True).load(text)  # YAML 1.2, in which 1e-4 is a number.
    except MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SpecError(key or line, f"is not valid YAML: {error.problem}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        reason = str(error).splitlines()[0]
        raise SpecError(key, f"is not valid YAML in UTF-8: {reason}") from None


def _check_limits(text: bytes | str, key: str) -> None:
    count, sizes = 0, {}
    opened: list[tuple[str | None, int]] = []  # Open collections' anchors, and the count before.
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, events.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = count - before
        elif isinstance(event, events.CollectionStartEvent):
            opened.append((event.anchor, count))
            sizes[event.anchor] = MAX_VALUES  # An alias inside its own anchor has no end.
        count += sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise SpecError(key, f"is nested more than {MAX_DEPTH} deep, the limit for a spec")
        if count > MAX_VALUES:
            raise SpecError(key, f"has over {MAX_VALUES:,} values with its aliases, the limit")


def _with_value(node: Any, steps: list[str], value: Any, key: str) -> Any:
    """A copy of `node`, since YAML aliases may share it. A value of null removes the key."""
    if not steps:
        return value
    step, *rest = steps
    if isinstance(node, list) and any(isinstance(entry, str | dict) for entry in node):
        entries = [{"name": entry} if isinstance(entry, str) else entry for entry in node]
        names = [str(entry.get("name")) if isinstance(entry, dict) else "" for entry in entries]
        positions = {str(i): i for i in range(len(node))} | {n: i for i, n in enumerate(names)}
        if step not in positions:
            raise SpecError(key, f"there is no entry {step!r}: {suggest(step, names)}")
        index = positions[step]
        return [*node[:index], _with_value(entries[index], rest, value, key), *node[index + 1 :]]
    mapping = dict(node) if isinstance(node, dict) else {}
    if step == "search" and rest and not _has(mapping.get("search"), rest[0]):
        # The spec does not search it here, so this changes one range of whatever space there is.
        step = "ranges"
        if value is None and len(rest) == 1:
            value = []
        elif isinstance(value, dict) and {"low", "high"} <= value.keys():
            value = {"log": False} | value
    mapping[step] = _with_value(mapping.get(step), rest, value, key)
    if mapping[step] is None:
        del mapping[step]
    elif step in _SECTIONS and isinstance(mapping[step], dict) and value not in (None, []):
        # Fixing a parameter ends its search at this level, and the reverse.
        for other in ("search", "ranges") if step == "params" else ("params",):
            if isinstance(mapping.get(other), dict):
                ended = rest[:1] or mapping[step]
                mapping[other] = {n: v for n, v in mapping[other].items() if n not in ended}
    return mapping


def _has(section: Any, name: str) -> bool:
    return isinstance(section, dict) and name in section
