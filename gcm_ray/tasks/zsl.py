"""Defines generalized zero-shot learning: unseen classes have attributes, and get their names."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from gcm_ray.data.builtin.digit_pairs import DigitPairs
from gcm_ray.data.builtin.download import BENCHMARK_SIZES, Xlsa17Benchmark
from gcm_ray.data.check import Findings, listed
from gcm_ray.data.dataset import Dataset
from gcm_ray.data.formats.matfile import stored_shapes
from gcm_ray.data.formats.xlsa17 import SPLITS_FILE, Xlsa17Folder, features_file_in, other_files
from gcm_ray.data.sources import BuiltIn, Source
from gcm_ray.errors import RELATIVE_PATHS, SpecError, suggest
from gcm_ray.evaluation.curve import Floats, ZeroShotCurve
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.tasks.base import Methods, Options, Task

# The sizes of the features and the attributes, then U, S and H as Yue et al. report them.
PUBLISHED_SIZES = {"CUB": (2048, 312), "AWA2": (2048, 85), "SUN": (2048, 102), "APY": (2048, 64)}
_PUBLISHED = {
    "CUB": {"GCM-CF": "61.0 59.7† 60.3", "TF-VAEGAN": "50.7† 62.5† 56.0†"},
    "AWA2": {"GCM-CF": "60.4 75.1 67.0", "TF-VAEGAN": "52.5 82.4 64.1"},
    "SUN": {"GCM-CF": "47.9† 37.8† 42.2", "TF-VAEGAN": "41.0 39.1 40.0"},
    "APY": {"GCM-CF": "37.1† 56.8† 44.9†", "TF-VAEGAN": "31.7† 61.5† 41.8†"},
}


class ZeroShot(Task):
    """Works on feature vectors, with the seen and unseen classes that the data set names."""

    name = "zsl"
    default_dataset = "digit-pairs"
    built_in: ClassVar[dict[str, type[BuiltIn]]] = {
        **dict.fromkeys(BENCHMARK_SIZES, Xlsa17Benchmark),
        default_dataset: DigitPairs,
    }
    stored_as, entry_keys = Xlsa17Folder, ("features", "splits")
    curve, objective = ZeroShotCurve, "AUSUC"
    metrics = ("U", "S", "H", "CVb", "AUSUC", "T1", "AUROC")
    chance_metric = "T1"
    table_metrics, figures = metrics[:5], ("seen-unseen",)
    overviews: ClassVar = {"Zero-shot accuracy": ("U", "S", "H"), "Balance of the gate": ("CVb",)}

    def source_at(self, path: Path, options: Options) -> Source:
        features = options.get("features") or features_file_in(path)
        if not (path / (splits := options.get("splits", SPLITS_FILE))).is_file():
            problem = f"{path / splits} does not exist: give the folder that holds it"
            raise SpecError(
                "splits" if "splits" in options else "path", f"{problem}. {RELATIVE_PATHS}"
            )
        if not (path / features).is_file():
            others = other_files(path)
            fix = suggest(features, others) if others else "put the features file there"
            raise SpecError("features", f"{path / features} does not exist: {fix}")
        return Xlsa17Folder(path, features, splits)

    def benchmark_in(self, source: Source) -> str:
        if not isinstance(source, Xlsa17Folder):
            return super().benchmark_in(source)
        shapes, sides = (
            stored_shapes(source.folder / source.splits),
            ("trainval", "test_seen", "test_unseen"),
        )
        found = tuple(math.prod(shapes.get(f"{side}_loc", ())) for side in sides)
        return next((name for name, sizes in BENCHMARK_SIZES.items() if sizes == found), "")

    @property
    def methods(self) -> Methods:
        from gcm_ray.methods.zsl import METHODS

        return METHODS

    def sides(self, named: Outcomes, numbers: Mapping[str, int], gate: Floats | None) -> Floats:
        # Only the gate knows the side of a predicted class that has no test images.
        is_tested = np.isin(named.seen_class, named.label)
        return named.margin if gate is None else np.where(is_tested, named.margin, gate)

    def examine(self, data: Dataset, source: Source) -> Findings:
        findings, development = super().examine(data, source), data.development
        names, seen, unseen = (
            development.class_names,
            development.seen_classes,
            development.unseen_classes,
        )
        texts = data.test.features.shape[1] * development.has_texts
        if count := development.attributes.shape[1] - texts:
            findings.facts.append(f"attributes: {count}")
        for title, classes in {
            "seen classes": seen,
            "of which validate": development.validation_classes,
            "unseen classes": np.intersect1d(unseen, data.test.labels),
            "candidates without images": np.setdiff1d(unseen, data.test.labels),
        }.items():
            findings.facts.extend(listed(title, names, classes))
        competing = np.union1d(seen, unseen)
        _, twin, twins = np.unique(development.attributes[competing], False, True, True, axis=0)
        alike = competing[(twins[twin] > 1) & np.isin(competing, unseen)]
        empty = np.setdiff1d(np.arange(len(names)), competing)
        findings.problems.extend(
            listed("unseen classes with another class's attributes", names, alike)
        )
        findings.problems.extend(
            listed("empty classes, which have no image in any split", names, empty)
        )
        return findings

    def published(self, benchmark: str) -> dict[str, dict[str, str]]:
        rows = _PUBLISHED.get(benchmark, {})
        return {name: dict(zip("USH", text.split(), strict=True)) for name, text in rows.items()}

    def is_as_published(self, benchmark: str, data: Dataset) -> bool:
        sizes = data.test.features.shape[1], data.development.attributes.shape[1]
        return sizes == PUBLISHED_SIZES.get(benchmark, sizes)


TASK = ZeroShot()
