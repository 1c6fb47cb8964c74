"""Writes a user's images or features as an open-set data set, in one `.npz` file."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gcm_ray.data.backbones.choosing import TRANSFORM_VERSION
from gcm_ray.data.dataset import Inputs
from gcm_ray.data.folds import MIN_SEEN
from gcm_ray.data.formats import npz, pictures
from gcm_ray.data.images import as_pixels
from gcm_ray.data.names import by_key, is_unknown, name_key, some, whole_number
from gcm_ray.data.user.build import numbered, write_dataset
from gcm_ray.data.user.features import FeatureMaker
from gcm_ray.data.user.items import Items
from gcm_ray.data.user.splitting import Choices, Split, split_items
from gcm_ray.errors import UserError

IMAGE_SIZE = 32
THUMBNAIL_SIDE = 16  # At which pixels are compared for near duplicates.
TRAINING_SIDES = (8, 16, 32, 64, 128)  # Those that a method reads.


def build_on_features(items: Items, maker: FeatureMaker, choices: Choices, out: Path) -> list[str]:
    """Returns what the user should know."""
    names = _names(items.labels)
    found = maker.features(names, numbered(items, names), choices)
    keys = "methods: [gcm-cf, softmax, relative-mahalanobis, knn]\n"
    return [*_write(items, names, found.x, found.split, found.inputs, keys, out), *found.notes]


def build_on_pixels(items: Items, side: int | None, choices: Choices, out: Path) -> list[str]:
    """Returns what the user should know."""
    if side is not None and not 0 < side <= TRAINING_SIDES[-1]:
        raise UserError(f"--image-size: give from 1 to {TRAINING_SIDES[-1]}, or add --backbone.")
    names = _names(items.labels)
    if items.array is None:
        size = side or IMAGE_SIZE
        x = pictures.resized(items.files, size, size, grey=False, rescale_depth=True)
    else:
        x = as_pixels(str(items.path), items.array)
        x = x if side is None else pictures.resized_arrays(x, side)
    thumbnails = pictures.resized_arrays(x, THUMBNAIL_SIDE).reshape(len(x), -1).astype(np.float32)
    contents = map(np.ndarray.tobytes, x)
    split = split_items(items, names, numbered(items, names), choices, contents, thumbnails)
    trained, notes = next(size for size in TRAINING_SIDES if size >= (side or IMAGE_SIZE)), []
    if x.shape[1:3] != (trained, trained):
        notes.append(f"Training resizes the images to {trained} × {trained}.")
    if side is None:
        notes.append("Kept the pixels, since the pictures are small. --backbone gives features.")
    keys = "methods: [gcm-cf, softmax]\n"
    keys += "" if side is None else f"params: {{image_size: {trained}}}\n"
    inputs = Inputs(transform={"version": TRANSFORM_VERSION}, height=x.shape[1], width=x.shape[2])
    return [*notes, *_write(items, names, x[split.rows], split, inputs, keys, out)]


def _write(
    items: Items,
    names: list[str],
    x: NDArray[Any],
    split: Split,
    inputs: Inputs,
    keys: str,
    out: Path,
) -> list[str]:
    trained_classes = np.unique(split.labels) if split.is_drawn else split.seen
    for label in trained_classes.tolist():
        if is_unknown(names[label]):
            problem = f"A seen class cannot be called {names[label]!r}"
            raise UserError(f"{problem}. Name it with --unseen.")
    order = np.lexsort((~split.is_test, ~split.is_train))  # Training, test, then unused images.
    arrays: dict[str, Any] = {"class_names": names, "seen": split.seen[None]}
    arrays["inputs"] = inputs.to_json()
    arrays["image_files"] = [*map(items.name, split.rows[order])]
    if items.parts:
        arrays["image_parts"] = np.array(items.parts)[split.rows[order]]
    is_unused = ~split.is_train & ~split.is_test
    for part, mask in {"train": split.is_train, "test": split.is_test, "unused": is_unused}.items():
        if mask.any():
            arrays |= {f"x_{part}": x[mask], f"y_{part}": split.labels[mask]}
    if split.has_groups:
        arrays["image_groups"] = split.groups[order]
    if split.is_drawn:
        arrays["split_id"] = split.compute_id(x)
    if len(split.seen) < MIN_SEEN:
        keys += "objective: accuracy  # No class is left to hold out as unknown.\n"
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    write_dataset(out, {npz.FILE: file.getvalue()}, f"task: osr\n{keys}")
    alike = (each for each in by_key(sorted(set(items.labels))).values() if len(each) > 1)
    notes = [f"Kept {some([*map(repr, each)])} as different classes." for each in alike]
    return [*items.notes, *split.notes, *notes]


def _names(labels: list[str]) -> list[str]:
    """Lists the names by class number. A label that is a whole number keeps that number."""
    kept: dict[int, str] = {}
    others, distinct = [], set(labels)
    for name in sorted(distinct, key=lambda name: (name != name_key(name), name)):
        number = whole_number(name)
        if number is None or not 0 <= number <= npz.MAX_LABEL or number in kept:
            others.append(name)
        else:
            kept[number] = name
    count = max(kept, default=-1) + 1
    if count + len(others) > npz.MAX_LABEL + 1:
        return sorted(distinct)
    return [*(kept.get(number, str(number)) for number in range(count)), *sorted(others)]
