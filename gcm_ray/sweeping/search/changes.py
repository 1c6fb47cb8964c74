"""Says why a run cannot go on as asked. Each `of_` function returns the reason, or no text."""

from typing import Any

from gcm_ray.spec.entries import digest
from gcm_ray.store.history import PROTOCOL_KEYS, History
from gcm_ray.store.records import StudyRecord

_CONTENTS = {"data": "data's content", "method code": "method's code"}
_DIFFERENCES_SHOWN = 6
REMEDY = "Use a new --out, or change them back"

Definition = dict[str, Any]


def _is_fixed(key: str) -> bool:
    return key not in PROTOCOL_KEYS and not key.startswith("search.")


def fixed_digest(definition: Definition) -> str:
    """Returns a digest of the settings that can never change."""
    return digest({key: value for key, value in definition.items() if _is_fixed(key)})


def _holds(new: Any, old: Any) -> bool:
    """Says whether one dimension, as a spec has it, holds all of another."""
    if isinstance(new, list):
        return isinstance(old, list) and all(value in new for value in old)
    ends = old if isinstance(old, list) else [old["low"], old["high"]]
    return all(new["low"] <= end <= new["high"] for end in ends)


def of_release(held: StudyRecord) -> str:
    problem = "from release 0.1.0, whose refits left out a tenth of the images, unlike today's"
    return "" if held.can_continue else f"{problem}. Use a new --out"


def of_settings(old: Definition, new: Definition) -> str:
    """The protocol may change, and the search may widen."""

    def is_allowed(key: str) -> bool:
        if key.startswith("search.") and key in new:
            before = old.get(key, [old.get(key.replace("search.", "params.", 1))])
            return before != [None] and _holds(new[key], before)
        return key in PROTOCOL_KEYS

    keys = [key for key in old | new if not is_allowed(key)]
    found = _difference(*({key: each[key] for key in keys if key in each} for each in (old, new)))
    return found and f"with other settings ({found}). {REMEDY}"


def of_neighbour(old: StudyRecord, asked: History) -> str:
    """`old` is no longer in the spec, but will share the summary."""
    new = asked.study
    if old.task != new.task:
        return f"for task {old.task}. Use a new --out"
    keys = (*PROTOCOL_KEYS, "folds", "setting")
    if found := _difference(
        *({k: v for k, v in s.definition.items() if k in keys} for s in (old, new))
    ):
        problem = f"under another protocol ({found}), which one table would mix with this one"
        return f"{problem}. List it too, or use a new --out"
    names, old_names = f"{new.dataset}/{new.method}", f"{old.dataset}/{old.method}"
    if names != old_names and names.casefold() == old_names.casefold():
        return f"where the spec has {asked.label}. Use the same case, or a new --out"
    is_other = any(old.definition[key] != new.definition[key] for key in ("data", "seed"))
    if old.dataset == new.dataset and is_other:
        return "with other data or another seed, which one table would mix. Use a new --out"
    return ""


def _difference(old: Definition, new: Definition) -> str:
    changes = [
        f"the {_CONTENTS[key]} changed"
        if key in _CONTENTS
        else f"{key} was {old.get(key, 'unset')} and is now {new.get(key, 'unset')}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    hidden = len(changes) - _DIFFERENCES_SHOWN
    return "; ".join(changes[:_DIFFERENCES_SHOWN]) + (f"; and {hidden} more" if hidden > 0 else "")
