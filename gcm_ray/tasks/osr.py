"""Defines open-set recognition: an image gets its seen class's name, or else "unknown"."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gcm_ray.data import folds
from gcm_ray.data.backbones.choosing import choose_backbone
from gcm_ray.data.builtin.class_splits import PUBLISHED_SPLITS
from gcm_ray.data.builtin.vision import FILES, VisionData
from gcm_ray.data.check import Findings, listed
from gcm_ray.data.dataset import Dataset, Development, Form
from gcm_ray.data.derived import BackboneFeatures, Derived, FirstImages
from gcm_ray.data.folds import MIN_CLASSES, MIN_SEEN, UNKNOWN, ClassSplit, Fold
from gcm_ray.data.formats import npz
from gcm_ray.data.formats.arrays import named_arrays
from gcm_ray.data.names import is_unknown
from gcm_ray.data.sources import BuiltIn, Source
from gcm_ray.errors import RELATIVE_PATHS, SpecError, UserError
from gcm_ray.evaluation.curve import Floats, OpenSetCurve
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.tasks.base import Methods, Options, Task

# Training images, those of them in class 0, and test images.
_IMAGE_COUNTS = {
    "MNIST": (60_000, 5923, 10_000),
    "SVHN": (73_257, 4948, 26_032),
    "CIFAR10": (50_000, 5000, 10_000),
    "CIFAR+10": (50_000, 5000, 15_100),
    "CIFAR+50": (50_000, 5000, 15_100),
    "digits": (1348, 136, 449),
}
# As Yue et al. report them. Their F1 is our F1_PR.
_PUBLISHED_METHODS = ("GCM-CF", "CGDL", "OpenMax", "Softmax")
_PUBLISHED = {
    "MNIST": "91.37 88.95 85.93 76.82",
    "SVHN": "79.25 76.31 77.95 76.16",
    "CIFAR10": "72.63 71.03 71.38 70.39",
    "CIFAR+10": "79.38 77.92 78.68 77.82",
    "CIFAR+50": "74.60 70.96 67.68 65.96",
}
_NOT_VALIDATED = (
    "With two seen classes, none could be held out as unknown in validation. So the search used "
    "no unknown images, and the default ω is the one that keeps 95% of known images."
)
_NOT_TESTED = (
    "The test set has no unknown class, so how often unknown images are accepted was not measured."
)


class OpenSet(Task):
    """Works on pixels or features, with class splits that each name some classes as seen."""

    name = "osr"
    default_dataset = "digits"
    built_in: ClassVar[dict[str, type[BuiltIn]]] = dict.fromkeys(FILES, VisionData)
    stored_as, form = npz.NpzFile, "pixels"
    entry_keys = ("seen", "unknown", "backbone", "backbone_size", "images_per_class")
    curve, objective, class_draws, names_unseen_classes = OpenSetCurve, "AUROC", 5, False
    table_metrics = ("F1", "F1_PR", "AUROC", "rejected", "accepted")
    metrics = (*table_metrics, "accuracy", "OSCR", "FPR95")
    margin_metrics = ("AUROC", "FPR95")
    seen_class_metrics = ("accuracy", "OSCR")
    further_tables: ClassVar = {"naming and rejecting": ("accuracy", "OSCR", "FPR95")}
    figures, published_splits = ("openness", "counterfactuals"), 5
    fold_parts = 3  # The benchmarks have six seen classes, and one unknown would say little.
    is_scaled_by_calibration = True
    overviews: ClassVar = {"Open-set F1": ("F1", "F1_PR")}

    def source_at(self, path: Path, options: Options) -> Source:
        if not (file := path / npz.FILE if path.is_dir() else path).is_file():
            raise SpecError("path", f"{file} is not a file: give an .npz file. {RELATIVE_PATHS}")
        return npz.NpzFile(file)

    def as_asked(self, source: Source, options: Options, folder: Path, root: Path) -> Source:
        if count := options.get("images_per_class"):
            source = FirstImages(source, count)
        if "backbone" not in options:
            if "backbone_size" in options:
                raise SpecError("backbone_size", "needs a `backbone`: add one, or remove this")
            return source
        if source.form == "features":
            raise SpecError("backbone", "is for images, and this data holds features: remove it")
        try:
            inputs = choose_backbone(
                options["backbone"], side=options.get("backbone_size"), start=folder
            )
        except UserError as error:
            raise SpecError("backbone", str(error)) from None
        return BackboneFeatures(source, inputs.to_json(), root)

    def class_splits(self, name: str, source: Source, options: Options) -> list[ClassSplit]:
        """Takes the entry's own, or its file's, or those of the benchmark of its name."""
        lists = options.get("seen") or (
            [] if isinstance(source, BuiltIn) else [s.seen for s in source.class_splits()]
        )
        unknowns = options.get("unknown")
        if not lists:
            if name not in PUBLISHED_SPLITS or unknowns:
                raise SpecError("seen", "is missing: list each split's classes, as [[0, 1, 2]]")
            return list(PUBLISHED_SPLITS[name])
        if unknowns and len(unknowns) != len(lists):
            raise SpecError("unknown", "must have a list for each list in `seen`")
        splits = []
        for index, classes in enumerate(lists):
            seen = tuple(sorted(set(classes)))
            unknown = tuple(sorted(set(unknowns[index]))) if unknowns else None
            if len(seen) < MIN_CLASSES:
                problem = f"needs at least {MIN_CLASSES} classes, got {len(seen)}"
                raise SpecError(f"seen.{index}", problem)
            if both := set(seen).intersection(unknown or ()):
                raise SpecError(f"unknown.{index}", f"class {min(both)} is seen too: remove it")
            if ClassSplit(seen, unknown) in splits:
                raise SpecError(f"seen.{index}", "repeats an earlier split: remove it")
            splits.append(ClassSplit(seen, unknown))
        return splits

    def benchmark_in(self, source: Source) -> str:
        if isinstance(source, Derived):
            return self.benchmark_in(source.original)
        if not isinstance(source, npz.NpzFile):
            return super().benchmark_in(source)
        with named_arrays(source.path) as arrays:
            found = _counts(*(np.asarray(arrays.get(key, ())) for key in ("y_train", "y_test")))
        return next((name for name, counts in _IMAGE_COUNTS.items() if counts == found), "")

    def validation_fold(self, data: Development, seed: int, seen: tuple[int, ...]) -> Fold:
        # F1 depends on the share of unknown images, so they are thinned as the seen ones are.
        fold = folds.validation_fold(data, seed, seen, requires_unseen=False)
        plays_unknown = np.isin(data.samples.labels, fold.unseen)
        is_scored = np.isin(np.arange(len(plays_unknown)), fold.scored)
        # A group may span seen and unknown classes, so both sides are then drawn together.
        eligible = plays_unknown
        if data.samples.groups is not None:
            eligible = plays_unknown | np.isin(data.samples.labels, fold.seen)
        kept = folds.hold_out(data, eligible, folds.VALIDATION_HOLDOUT, seed, at_least=0)
        kept &= plays_unknown
        if not kept.any():  # Its only class may have only one image.
            kept = plays_unknown & is_scored
        scored = np.union1d(fold.held_out, np.flatnonzero(kept))
        return replace(fold, scored=scored, unseen=np.array([UNKNOWN]))

    def refit_fold(self, data: Development, seen: tuple[int, ...]) -> Fold:
        return replace(folds.refit_fold(data, seen), unseen=np.array([UNKNOWN]))

    @property
    def methods(self) -> Methods:
        from gcm_ray.methods.osr import METHODS

        return METHODS

    @property
    def methods_by_form(self) -> Mapping[Form, Methods]:
        from gcm_ray.methods.osr.on_features import METHODS

        return {"pixels": self.methods, "features": METHODS}

    def sides(self, named: Outcomes, numbers: Mapping[str, int], gate: Floats | None) -> Floats:
        # A seen class without test images is a wrong name, not a rejection.
        rejections = [*named.label[named.unseen], *(n for c, n in numbers.items() if is_unknown(c))]
        return 1.0 - 2 * np.isin(named.seen_class, rejections)

    def examine(self, data: Dataset, source: Source) -> Findings:
        findings, names = super().examine(data, source), data.development.class_names
        findings.facts.extend(
            listed("classes with training images", names, data.development.seen_classes)
        )
        for number, split in enumerate(source.class_splits()):
            findings.facts.extend(listed(f"seen in split {number}", names, np.array(split.seen)))
            if len(split.seen) < MIN_SEEN:
                findings.remarks.append(_NOT_VALIDATED)
            if np.isin(data.test.labels, split.seen).all():
                findings.remarks.append(_NOT_TESTED)
        return findings

    def published(self, benchmark: str) -> dict[str, dict[str, str]]:
        figures = zip(_PUBLISHED_METHODS, _PUBLISHED.get(benchmark, "").split(), strict=False)
        return {method: {"F1_PR": figure} for method, figure in figures}

    def is_as_published(self, benchmark: str, data: Dataset) -> bool:
        found = _counts(data.development.samples.labels, data.test.labels)
        return found == _IMAGE_COUNTS.get(benchmark, found)


def _counts(train: NDArray[Any], test: NDArray[Any]) -> tuple[int, int, int]:
    return train.size, int((train == 0).sum()), test.size


TASK = OpenSet()
