"""Defines a data set. Its test images are a separate object, which a search never gets."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Form = Literal["features", "pixels"]


@dataclass(frozen=True)
class Samples:
    """Pairs each image, or its features, with its class number."""

    features: NDArray[Any]  # Rows of float32, or uint8 images with their channels first.
    labels: Ints
    groups: Ints | None = None  # Related images share a number, and no split divides them.

    def get_groups(self) -> Ints:
        """Returns each image's group. Without any groups, each image is its own."""
        return np.arange(len(self.labels)) if self.groups is None else self.groups


@dataclass(frozen=True)
class Inputs:
    """Records how a user's input became samples, so that `predict` can do the same."""

    backbone: str = ""
    transform: dict[str, Any] = field(default_factory=dict)  # timm's data config.
    height: int = 0
    width: int = 0
    columns: list[str] = field(default_factory=list)  # Of the table that features came from.
    library: str = "timm"  # The one that loads the backbone.
    weights: str = ""  # A digest of the backbone's.
    prompt: str = ""  # The template that made text vectors of the class names.
    attribute_names: list[str] = field(default_factory=list)  # Of a table's columns, quoted.
    attribute_units: dict[str, Any] = field(default_factory=dict)  # If some were rescaled.

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Inputs":
        return cls(**json.loads(text or "{}"))


@dataclass(frozen=True)
class Development:
    """Holds all that may inform a choice: the training images and the table of classes."""

    samples: Samples
    attributes: Floats  # A row of unit length per class. Open-set data has no columns.
    class_names: tuple[str, ...]
    unseen_classes: Ints
    validation_classes: Ints | None = None  # Seen classes that play unseen; None to draw them.
    pools: Ints | None = None  # Generated images of one pool share sources, across all classes.
    inputs: Inputs = field(default_factory=Inputs)
    has_texts: bool = False  # Each class's attributes end in its text vector, among the features.
    split_id: str = ""  # Set if `data build` drew the unseen classes, only to evaluate.
    unused: Samples | None = None  # Images of those classes that neither train nor test.

    @property
    def seen_classes(self) -> Ints:
        return np.unique(self.samples.labels)

    def merge_splits(self, test: Samples) -> "Development":
        """Returns the training data of the final model: every image of every class."""
        parts = [part for part in (self.samples, test, self.unused) if part is not None]
        features = np.concatenate([part.features for part in parts])
        labels = np.concatenate([part.labels for part in parts])
        groups = None
        if self.samples.groups is not None:
            groups = np.concatenate([part.get_groups() for part in parts])
        unseen = np.setdiff1d(self.unseen_classes, labels)
        samples = Samples(features, labels, groups)
        return replace(self, samples=samples, unseen_classes=unseen, unused=None)


@dataclass(frozen=True)
class Dataset:
    """Holds the development data and, apart from it, the test images."""

    development: Development
    test: Samples
    notes: tuple[str, ...] = ()  # What its loader changed.
    image_names: Sequence[str] = ()  # Of the training, the test and the unused images.
    origin: str = ""  # Stands for features that each machine computes with its own rounding.

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the content, whatever file it came from."""
        if self.origin:
            return hashlib.sha256(self.origin.encode()).hexdigest()[:16]
        own, train, test = self.development, self.development.samples, self.test
        digest = hashlib.sha256(json.dumps(own.class_names).encode())
        classes = own.attributes, own.unseen_classes, own.validation_classes, own.pools
        digest.update(own.split_id.encode())
        arrays = train.features, train.labels, *classes, test.features, test.labels, train.groups
        for array in arrays:
            if array is not None:
                digest.update(str(array.shape).encode())
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]
