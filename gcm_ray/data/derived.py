"""Defines the sources that a spec's entry makes from another: a subset, and its features."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gcm_ray.data.backbones.extraction import Extractor, load_backbone
from gcm_ray.data.dataset import Dataset, Form, Inputs, Samples
from gcm_ray.data.folds import ClassSplit, places_in_class, take
from gcm_ray.data.sources import Source


@dataclass(frozen=True)
class Derived(Source):
    """Keeps the classes and the class splits of its original."""

    original: Source

    @property
    def form(self) -> Form:
        return self.original.form

    @property
    def needs_download(self) -> bool:
        return self.original.needs_download

    @property
    def images(self) -> Hashable:
        return self.original.images, *(v for name, v in vars(self).items() if name != "original")

    def class_splits(self) -> list[ClassSplit]:
        return self.original.class_splits()


@dataclass(frozen=True)
class FirstImages(Derived):
    """Has only the first `count` training images of each class, and every test image."""

    count: int

    def load(self) -> Dataset:
        data = self.original.load()
        train, names = data.development.samples, data.image_names
        order = np.argsort(train.labels, kind="stable")
        rows = np.sort(order[places_in_class(train.labels[order]) < self.count])
        if len(rows) == len(order):
            return data
        return replace(
            data,
            development=replace(data.development, samples=take(train, rows)),
            notes=(*data.notes, f"Only the first {self.count:,} training images of a class train."),
            image_names=[*(names[row] for row in rows), *names[len(order) :]] if names else (),
        )


@dataclass(frozen=True)
class BackboneFeatures(Derived):
    """Has a backbone's features in place of the pixels. They are cached under `root`."""

    inputs: str  # As JSON, which can be hashed.
    root: Path

    form = "features"
    needs_download = True  # Its weights may, and a dry run should not wait for the network either.

    def load(self) -> Dataset:
        data = self.original.load()
        # Nothing stores these features, so a run resumes only if the legacy transform is kept.
        inputs = Inputs.from_json(self.inputs)
        transform = {key: value for key, value in inputs.transform.items() if key == "input_size"}
        backbone = load_backbone(replace(inputs, transform=transform))
        extractor = Extractor(self.root)

        def extract(samples: Samples) -> Samples:
            images = [*samples.features.transpose(0, 2, 3, 1)]
            return replace(samples, features=extractor.extract(backbone, images).features)

        development = replace(
            data.development,
            samples=extract(data.development.samples),
            unused=data.development.unused and extract(data.development.unused),
            inputs=backbone.inputs,
        )
        origin = f"{data.fingerprint} {backbone.fingerprint}"
        return replace(data, development=development, test=extract(data.test), origin=origin)
