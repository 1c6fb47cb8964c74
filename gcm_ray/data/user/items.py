"""Defines the input of `data build` and `predict`: files or an array, with any labels."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcm_ray.data.dataset import Inputs
from gcm_ray.data.formats.decoding import ImageSource
from gcm_ray.data.formats.feature_rows import as_feature_rows
from gcm_ray.data.formats.files import escape_surrogates
from gcm_ray.data.images import as_pixels, is_stack_of_images
from gcm_ray.errors import UserError

_PARTS = {
    "train": re.compile(r"train(ing|val)?([\W_]?(set|data|images))?"),
    "val": re.compile(r"(val|valid|validation|dev)([\W_]?(set|data|images))?"),
    "test": re.compile(r"(test|testing|eval)([\W_]?(set|data|images|seen|unseen))?|ood|unseen"),
}


@dataclass(frozen=True)
class Items:
    """Holds an `array`, `sources` or `files`. Each list is empty, or has an entry per image."""

    path: Path
    array: NDArray[Any] | None = None
    files: list[Path] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)  # Of the images, for the user to tell them by.
    ids: dict[str, list[str]] = field(default_factory=dict)  # Other keys, by their heading.
    parts: list[str] = field(default_factory=list)  # Of the user's own split, as they call them.
    groups: list[str] = field(default_factory=list)  # From `--group-column`. "" is no group.
    columns: list[str] = field(default_factory=list)  # The features' headings.
    notes: list[str] = field(default_factory=list)  # How the input was read, and what was skipped.
    is_test_set: bool = False  # Of a data set, whose other images are left out.
    split_id: str = ""  # Of that data set, if `data build` drew its unseen classes.
    inputs: Inputs = field(default_factory=Inputs)  # How `data build` made these features.
    sources: list[ImageSource] = field(default_factory=list)  # Images that a program passed.

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", [escape_surrogates(name) for name in self.names])

    def __len__(self) -> int:
        return len(self.images if self.array is None else self.array)

    @property
    def has_images(self) -> bool:
        return self.array is None or is_stack_of_images(self.array.shape)

    @property
    def images(self) -> Sequence[ImageSource]:
        if self.array is None:
            return self.sources or self.files
        return list(as_pixels(str(self.path), self.array))

    def check_kept(self, keep: Collection[str], headings: Sequence[str] = ()) -> None:
        """Refuses a `--keep-column` that neither its own table nor those `headings` have."""
        for name in set(keep) - {*self.columns} - {heading.strip("'") for heading in headings}:
            if not name.isdecimal():
                raise UserError(f"--keep-column: no table has a column of numbers called {name!r}.")

    def name(self, row: int) -> str:
        return self.names[row] if self.names else f"row {row + 1}"


def part_of(name: str) -> str:
    """What a folder or a cell of that name holds: "train", "val", "test", or else ""."""
    return next((part for part, names in _PARTS.items() if names.fullmatch(name.lower())), "")


def as_features(items: Items) -> NDArray[np.float32]:
    assert items.array is not None
    return as_feature_rows(f"{items.path}:", items.array)
