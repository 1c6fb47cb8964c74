"""Provides what `data build` does for either task: checks its labels, and writes its folder."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from gcm_ray.data.dataset import Ints
from gcm_ray.data.formats import npz
from gcm_ray.data.formats.xlsa17 import FEATURES_FILE, SPLITS_FILE
from gcm_ray.data.user.class_list import ClassList
from gcm_ray.data.user.items import Items
from gcm_ray.errors import UserError
from gcm_ray.store.folder import Folder


def check_destination(out: Path) -> None:
    for name in (FEATURES_FILE, SPLITS_FILE, npz.FILE, spec_in(out).name):
        if (out / name).exists() or out.is_file():
            raise UserError(f"--out: {out} is in use, and would be overwritten. Give a new folder.")


def labelled(items: Items, listed: ClassList | None) -> Items:
    """Refuses what cannot be built from, and turns numbers into the list's names."""
    if items.is_test_set:
        raise UserError(f"{items.path}: is a data set already. Give it to a spec as its `path`.")
    if not items.labels:
        depth = 2 if items.parts else 1
        loose = next((name for name in items.names if name.count("/") < depth), "")
        fix = (
            f"Move {loose} into its class's folder"
            if items.files
            else "Add a column or an array called `label`"
        )
        raise UserError(f"{items.path}: not every image has a class. {fix}, or give --labels.")
    return replace(items, labels=listed.named(items.labels)) if listed else items


def numbered(items: Items, names: list[str]) -> Ints:
    numbers = {name: number for number, name in enumerate(names)}
    return np.array([numbers[name] for name in items.labels])


def spec_in(out: Path) -> Path:
    """Named after the folder, as its run will be."""
    return out / f"{out.resolve().name}.yaml"


def write_dataset(out: Path, files: dict[str, bytes], keys: str) -> None:
    """Adds a spec with these `keys`."""
    name = json.dumps(out.resolve().name[:20].strip() or "mine", ensure_ascii=False)
    spec = f"datasets:\n  - {{name: {name}, path: .}}\n{keys}trials: 8\nseeds: 3\n"
    for file, content in (files | {spec_in(out).name: spec.encode()}).items():
        Folder.at(out).write(file, content)
