"""Reads the input of `data build` or `predict`, whatever kind of file or folder it is."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from gcm_ray.data.dataset import Dataset
from gcm_ray.data.formats import arrays, npz, pictures
from gcm_ray.data.formats.detection import folder_source, source_at
from gcm_ray.data.formats.files import check_file
from gcm_ray.data.formats.matfile import MatFile
from gcm_ray.data.formats.sheet import SUFFIXES, Table
from gcm_ray.data.formats.xlsa17 import SPLITS_FILE, inputs_in, is_splits_file
from gcm_ray.data.names import some
from gcm_ray.data.user.columns import find_roles, parse_groups
from gcm_ray.data.user.feature_table import Expected, read_feature_table
from gcm_ray.data.user.image_folder import read_folder
from gcm_ray.data.user.items import Items
from gcm_ray.data.user.labels import read_labels, with_labels
from gcm_ray.errors import UserError

_FEATURE_NAMES = ("features", "x", "feats", "embeddings", "data", "images")
_ARRAY_NAMES = {
    "label": ("labels", "label", "y", "targets", "target"),
    "file": ("files", "filenames", "paths", "image_files", "ids"),
    "class names": ("class_names", "classes"),
}
_NOTHING_KNOWN = Expected()


def read_items(
    path: Path, labels: Path | None = None, expected: Expected = _NOTHING_KNOWN
) -> Items:
    """Read `path`. Column options apply to `labels`, if given. Groups may be in either input."""
    if labels is None:
        return _read(path, expected, is_labelled_elsewhere=False)
    options = dict(expected.options)
    table = read_labels(labels, options.values())
    input_options = {}
    if "group" in options and path.is_file() and table.find_column(options["group"]) is None:
        input_options["group"] = options.pop("group")
    has_labels = "label" in find_roles(table, options) or "group" not in options
    expected = replace(expected, options=input_options, ids=options.values())
    return with_labels(_read(path, expected, is_labelled_elsewhere=has_labels), table, options)


def _read(path: Path, expected: Expected, *, is_labelled_elsewhere: bool) -> Items:
    suffix = path.suffix.lower()
    if suffix in (".npz", *arrays.HDF5_SUFFIXES) and not path.is_dir():
        return _named_arrays(path, expected)
    if suffix in SUFFIXES and not path.is_dir():
        return read_feature_table(path, expected)
    find_roles(Table(path, [], []), expected.options)  # Rejects any option: there are no columns.
    is_splits = suffix == ".mat" and path.is_file() and is_splits_file(path)
    if source := (source_at(path) if is_splits else folder_source(path)):
        return _test_images(path, source.load())
    if path.is_dir():
        return read_folder(path, is_labelled_elsewhere=is_labelled_elsewhere)
    check_file(path)
    if pictures.is_image_file(path):
        return Items(path, files=[path], names=[path.name])
    if suffix == ".npy":
        return Items(path, arrays.read_npy(path))
    if suffix == ".mat":
        return _mat(path, expected)
    kinds = ", ".join((".npy", ".npz", ".h5", ".mat", *SUFFIXES))
    raise UserError(f"{path}: is of no known kind. Give a folder, a JPEG or PNG image, or {kinds}.")


def _test_images(path: Path, data: Dataset) -> Items:
    x, names = data.test.features, data.development.class_names
    labels = [names[label] for label in data.test.labels]
    x = x.transpose(0, 2, 3, 1) if x.ndim == 4 else x
    items = Items(path, x, labels=labels, is_test_set=True)
    return replace(items, inputs=data.development.inputs, split_id=data.development.split_id)


def _every_image(path: Path, data: Dataset) -> Items:
    """Returns the features of a data set that `data build` wrote, to be split anew."""
    own = data.development.merge_splits(data.test)
    labels = [own.class_names[label] for label in own.samples.labels]
    with arrays.named_arrays(path) as file:
        parts = arrays.as_texts(np.asarray(file.get("image_parts", ())))
        groups = arrays.as_texts(np.asarray(file.get("image_groups", ())))
    x, names = own.samples.features, [*data.image_names]
    items = Items(path, x, labels=labels, names=names, parts=parts, groups=groups)
    return replace(items, inputs=own.inputs, columns=own.inputs.columns)


def _named_arrays(path: Path, expected: Expected) -> Items:
    shapes = arrays.stored_shapes(path)
    is_built = {"seen", "inputs"} <= shapes.keys() and len(shapes.get("x_train", ())) == 2
    lowered = {name.lower(): name for name in shapes}
    if "x_train" in lowered:  # It is split already, so this rejects any option.
        find_roles(Table(path, [], []), expected.options)
    if is_built and not expected.size:
        return _every_image(path, npz.load_npz(path))
    if is_built or len(shapes.get("x_train", ())) > 2:
        return _test_images(path, npz.load_npz(path))
    if "x_train" in lowered and "x_test" in lowered:
        return _parts(path, lowered)
    matrices = [name for name, shape in shapes.items() if len(shape) > 1 and min(shape[:2]) > 1]
    base_names = {name: name.rpartition("/")[2].lower() for name in shapes}
    matrices = [name for name in matrices if base_names[name] in _FEATURE_NAMES] or matrices
    if len(matrices) != 1:
        cause = f"holds {some([*shapes]) or 'no array'}"
        raise UserError(f"{path}: {cause}. Give one matrix called `features`, and any `labels`.")
    indices = find_roles(Table(path, [*base_names.values()], []), expected.options, _ARRAY_NAMES)
    roles = {role: [*shapes][index] for role, index in indices.items()}
    with arrays.named_arrays(path) as file:
        x = np.asarray(file[matrices[0]])
        texts = {role: arrays.as_texts(np.asarray(file[name])) for role, name in roles.items()}
    classes = texts.pop("class names", [])
    if x.ndim == 2 and {*map(len, texts.values())} == {x.shape[1]} != {len(x)}:
        x = x.T
    for role, values in texts.items():
        if values and len(values) != len(x):
            cause = f"`{roles[role]}` has {len(values):,} values for {len(x):,} images"
            raise UserError(f"{path}: {cause}. Give one each.")
    labels = texts.get("label", [])
    if classes and all(map(str.isdecimal, labels)):
        if max(map(int, labels), default=0) >= len(classes):
            raise UserError(f"{path}: labels must number `{roles['class names']}` from 0.")
        labels = [classes[int(label)] for label in labels]
    others = "".join(f", `{name}` as the {role}" for role, name in roles.items())
    notes = [f"From {path.name}: `{matrices[0]}` as the features{others}."]
    groups = parse_groups(texts.get("group", []))
    return Items(path, x, labels=labels, names=texts.get("file", []), groups=groups, notes=notes)


def _parts(path: Path, names: dict[str, str]) -> Items:
    """Features that the user has split, as `x_train` with `y_train` and so on."""
    x, labels, parts = [], [], []
    with arrays.named_arrays(path) as file:
        for part in (part for part in ("train", "val", "test") if f"x_{part}" in names):
            x.append(np.asarray(file[names[f"x_{part}"]]))
            given = arrays.as_texts(np.asarray(file.get(names.get(f"y_{part}", ""), ())))
            if x[-1].shape != (len(given), *x[0].shape[1:]):
                raise UserError(f"{path}: give `x_{part}` a row of features for each `y_{part}`.")
            labels += given
            parts += [part] * len(given)
    return Items(path, np.concatenate(x), labels=labels, parts=parts)


def _mat(path: Path, expected: Expected) -> Items:
    """The features file of the xlsa17 layout. The splits file beside it names its classes."""
    file, splits = MatFile(path), path.with_name(SPLITS_FILE)
    names = MatFile(splits).texts("allclasses_names") if splits.is_file() else []
    if not file.has("labels"):
        return Items(path, file.numbers("features").T)
    labels = file.indices("labels", len(names) or npz.MAX_LABEL, "the classes")
    features = file.columns_as_rows("features", len(labels), "labels")
    items = Items(path, features, labels=[names[c] if names else str(c + 1) for c in labels])
    if not expected.size:  # For a rebuild, which keeps the files' names and the user's split.
        files = file.texts("image_files")
        items = replace(items, names=files if len(files) == len(labels) else [])
        items = replace(items, parts=file.texts("image_parts"), groups=file.texts("image_groups"))
    inputs = inputs_in(file)
    return replace(items, inputs=inputs, columns=inputs.columns)
