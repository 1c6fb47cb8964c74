"""Matches the names in one file to those in another. Within a file, names stay as they are."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

UNKNOWN_NAME = "unknown"
# Not between digits, where "1 11" is not "11 1", nor at an end, where "C+" is not "C".
_SEPARATORS = re.compile(r"(?<=[^\d\s_+-])[\s_+-]+(?=[^\s_+-])|(?<=\d)[\s_+-]+(?=[^\d\s_+-])")

Key = Callable[[str], str]


def as_name(value: object) -> str:
    """Trims a value's text and composes its accents, which some systems store apart."""
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()


def is_number(text: str) -> bool:
    return re.fullmatch(r"[+-]?(\d{1,99}([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,3})?", text) is not None


def whole_number(text: str) -> int | None:
    """3 for "3", "03" and "3.0"."""
    if is_number(text) and (number := Decimal(text.replace(",", "."))) == int(number):
        return int(number)
    return None


def name_key(name: str) -> str:
    """Returns one key for names that differ in case, in word separators, or as 3 and 3.0."""
    text = unicodedata.normalize("NFKC", name).casefold().strip()
    number = whole_number(text)
    return _SEPARATORS.sub("", text) if number is None else str(number)


def is_unknown(name: str) -> bool:
    return name_key(name) == UNKNOWN_NAME


def _unnumbered(name: str) -> str:
    """CUB's lists write 001.Black_footed_Albatross."""
    return name_key(re.sub(r"^\d+\.(?=\D)", "", name))


def by_key(names: Iterable[str], key: Key = name_key) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        groups[key(name)].append(name)
    return groups


def join(
    names: Iterable[str], others: Iterable[str], keys: Sequence[Key] = (name_key, _unnumbered)
) -> dict[str, str]:
    """Each name's partner: its equal, or else by one of `keys`, where that is one to one."""
    left, right = dict.fromkeys(names), dict.fromkeys(others)
    pairs = {name: name for name in left if name in right}
    for key in keys:
        if unpaired := [name for name in left if name not in pairs]:
            taken = set(pairs.values())
            free = by_key((other for other in right if other not in taken), key)
            for shared, (name, *rivals) in by_key(unpaired, key).items():
                if not rivals and len(free[shared]) == 1:
                    pairs[name] = free[shared][0]
    return pairs


def is_count(texts: Sequence[str]) -> bool:
    """Whether they are 0, 1, 2 and so on, or the same from 1."""
    first = int(texts[:1] == ["1"])
    return bool(texts) and all(text == str(n) for n, text in enumerate(texts, first))


def some(names: Sequence[object], shown: int = 12) -> str:
    """The first few, for a message."""
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(str, names[:shown])) + more


def spreadsheet_text(text: str) -> str:
    """Puts ' before a text that a spreadsheet would run as a formula."""
    # Also before a name that has one already, so that two names never become one.
    return "'" + text if re.match(r"'*\s*[=+@-]", text) else text
