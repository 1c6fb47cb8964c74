"""Defines where a data set comes from. Each kind of source stands beside its loader."""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from gcm_ray.data.dataset import Dataset, Form
from gcm_ray.data.folds import ClassSplit

FROM_NAMES = "class names"  # The `kind` of data whose classes have text vectors.


class Source(ABC):
    """Points to a data set, and loads it when asked."""

    @abstractmethod
    def load(self) -> Dataset: ...

    @property
    def form(self) -> Form:
        return "features"

    @property
    def kind(self) -> str:
        """Names the data for a recipe, if it needs values of its own."""
        return ""

    @property
    def needs_download(self) -> bool:
        return False

    @property
    def images(self) -> Hashable:
        """A key that is equal for sources with the same images, whose studies can be shared."""
        return self

    def class_splits(self) -> list[ClassSplit]:
        """Returns the class splits that come with the data, if any do."""
        return []


@dataclass(frozen=True)
class BuiltIn(Source):
    """Points to a data set that a spec names without a path. Downloads go under `root`."""

    name: str
    root: Path


def resolve_data_root(given: str | Path | None) -> Path:
    try:
        root = given or os.environ.get("GCM_RAY_DATA") or user_cache_path("gcm-ray")
        return Path(root).expanduser().resolve()
    except RuntimeError:  # A container's user may have no home.
        return Path("gcm-ray-data").resolve()
