"""Reads the xlsa17 layout of Xian et al.: a features file and a splits file of MATLAB's."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from gcm_ray.data.dataset import Dataset, Development, Inputs, Ints, Samples
from gcm_ray.data.formats import limits
from gcm_ray.data.formats.attribute_units import Table, Units, at_unit_length, class_vectors
from gcm_ray.data.formats.limits import MAX_FEATURES
from gcm_ray.data.formats.matfile import MatFile, stored_shapes
from gcm_ray.data.groups import number_groups
from gcm_ray.data.names import some
from gcm_ray.data.sources import FROM_NAMES, Source

FEATURES_FILE = "res101.mat"
SPLITS_FILE = "att_splits.mat"
TEXTS = "text_vectors"  # In the splits file: each class's vector among the features.


@dataclass(frozen=True)
class Xlsa17Folder(Source):
    """Points to a user's data set of features and attributes."""

    folder: Path
    features: str
    splits: str

    def load(self) -> Dataset:
        return load_xlsa17(self.folder, self.features, self.splits)

    @property
    def kind(self) -> str:
        return FROM_NAMES if TEXTS in stored_shapes(self.folder / self.splits) else ""


def is_splits_file(path: Path) -> bool:
    variables = stored_shapes(path)
    return path.name == SPLITS_FILE or ("trainval_loc" in variables and "features" not in variables)


def other_files(folder: Path) -> list[str]:
    """The MATLAB files that may hold features."""
    return [file.name for file in sorted(folder.glob("[!.]*.mat")) if not is_splits_file(file)]


def features_file_in(folder: Path) -> str:
    """The folder's only other MATLAB file, or else the usual name."""
    return others[0] if len(others := other_files(folder)) == 1 else FEATURES_FILE


def load_xlsa17(
    folder: Path, features_file: str = FEATURES_FILE, splits_file: str = SPLITS_FILE
) -> Dataset:
    if min(shape := stored_shapes(folder / features_file).get("features") or (0,)) > MAX_FEATURES:
        limits.check_shape(folder / features_file, shape, rows_first=False)
    splits, images = MatFile(folder / splits_file), MatFile(folder / features_file)
    names = _class_names(splits, images)
    texts = _nonzero(splits, TEXTS, len(names)) if splits.has(TEXTS) else None
    table, units = _attributes(splits, len(names), texts)
    labels = images.indices("labels", len(names), "the classes in `att`")
    features = images.columns_as_rows("features", len(labels), "labels")
    if not 0 < features.shape[1] <= MAX_FEATURES:
        raise images.error(f"has {features.shape[1]} dimensions. Use from 1 to {MAX_FEATURES}")
    if texts is not None and texts.shape[1] != features.shape[1]:
        sizes = f"{texts.shape[1]} dimensions, and the features {features.shape[1]}"
        raise splits.error(f"`{TEXTS}` has {sizes}. Take both from one image-text model")

    train, test_seen, test_unseen = (
        splits.rows(f"{name}_loc", len(labels)) for name in ("trainval", "test_seen", "test_unseen")
    )
    test = np.concatenate([test_seen, test_unseen])
    if len(leaked := np.intersect1d(train, test)):
        raise splits.error(
            f"{len(leaked)} of the images in `trainval_loc` are also test images (the first is "
            f"number {leaked[0] + 1}). Remove them from one side"
        )
    if len(both := np.intersect1d(labels[train], labels[test_unseen])):
        raise splits.error(
            f"class {names[both[0]]!r} is in both `trainval_loc` and `test_unseen_loc`. An unseen "
            "class may have no training images"
        )
    if len(untrained := np.setdiff1d(labels[test_seen], labels[train])):
        raise splits.error(
            f"class {names[untrained[0]]!r} is in `test_seen_loc` but not in `trainval_loc`. "
            "Move its images to `test_unseen_loc`"
        )

    groups = number_groups(images.texts("image_groups"), len(labels), folder / features_file)

    def samples(rows: Ints) -> Samples:
        x = np.ascontiguousarray(features[rows], dtype=np.float32)
        return Samples(x, labels[rows], None if groups is None else groups[rows])

    validation = _validation_classes(splits, labels, train)
    unseen = np.unique(labels[test_unseen])
    if splits.has("candidate_classes"):
        candidates = splits.indices("candidate_classes", len(names), "the classes in `att`")
        unseen = np.union1d(unseen, np.setdiff1d(candidates, labels[train]))
    headings, notes = splits.texts("attribute_names"), list[str]()
    inputs = replace(inputs_in(images), attribute_names=headings)
    if units:
        inputs = replace(inputs, attribute_units=asdict(units))
        large = some([headings[c] if c < len(headings) else f"number {c + 1}" for c in units.large])
        notes.append(f"Rescaled the attributes that are far larger than the others: {large}.")
    classes = class_vectors(table, texts), names, unseen, validation
    development = Development(samples(train), *classes, inputs=inputs, has_texts=texts is not None)
    if split_id := "".join(splits.texts("split_id")):
        unused = np.setdiff1d(np.arange(len(labels)), np.concatenate([train, test]))
        development = replace(development, split_id=split_id, unused=samples(unused))
    files = images.texts("image_files")
    called = files if len(files) == len(labels) else [f"image {n + 1}" for n in range(len(labels))]
    return Dataset(development, samples(test), (*notes,), [called[row] for row in (*train, *test)])


def inputs_in(images: MatFile) -> Inputs:
    return Inputs.from_json("".join(images.texts("inputs")))


def _nonzero(splits: MatFile, name: str, classes: int) -> Table:
    stored = splits.columns_as_rows(name, classes, "class names").astype(np.float64)
    for column in np.flatnonzero(~stored.any(1))[:1]:
        problem = f"column {column + 1} of `{name}` is all zeros"
        raise splits.error(f"{problem}. Every class needs attributes")
    return stored


def _attributes(
    splits: MatFile, classes: int, texts: Table | None
) -> tuple[Table | None, Units | None]:
    """Returns them in one unit, or None if they are the texts, with any rescaling that took."""
    measured = stored = _nonzero(splits, "att", classes)
    if texts is not None and np.array_equal(stored, texts):
        return None, None
    original = np.asarray(splits.variables.get("original_att", ())).T
    is_like = original.shape == stored.shape and original.dtype.kind in "biuf"
    is_like = is_like and bool(original.any(1).all())
    if is_like and np.allclose(at_unit_length(original), at_unit_length(stored)):
        measured = original.astype(np.float64)
    units = Units.of(measured)
    return units.rescaled(measured) if units else stored, units


def _class_names(splits: MatFile, images: MatFile) -> tuple[str, ...]:
    if splits.has("allclasses_names"):
        return tuple(splits.texts("allclasses_names"))
    rows, columns = splits.numbers("att").shape
    is_transposed = rows == images.numbers("labels").max(initial=0) != columns
    return tuple(str(number + 1) for number in range(rows if is_transposed else columns))


def _validation_classes(splits: MatFile, labels: Ints, train: Ints) -> Ints | None:
    if not splits.has("val_loc"):
        return None
    # Old split files list the seen test images here too, so only `trainval_loc` counts.
    validation = np.intersect1d(splits.rows("val_loc", len(labels)), train)
    classes = np.unique(labels[validation])
    if not len(classes) or np.isin(labels[np.setdiff1d(train, validation)], classes).any():
        raise splits.error(
            "`val_loc` must list whole classes of `trainval_loc`, to play unseen. Delete it to "
            "have them drawn from the seed"
        )
    return classes
