"""Writes a user's images or features as a zero-shot data set, in the xlsa17 layout."""

import io
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import savemat

from gcm_ray.data.dataset import Inputs
from gcm_ray.data.folds import draw_validation_classes
from gcm_ray.data.formats.attribute_units import at_unit_length
from gcm_ray.data.formats.xlsa17 import FEATURES_FILE, SPLITS_FILE, TEXTS
from gcm_ray.data.names import join
from gcm_ray.data.user.attributes import Attributes, read_attributes
from gcm_ray.data.user.build import numbered, write_dataset
from gcm_ray.data.user.class_list import ClassList
from gcm_ray.data.user.features import FeatureMaker, Features
from gcm_ray.data.user.items import Items
from gcm_ray.data.user.prompts import describe_prompts, prompts_for
from gcm_ray.data.user.splitting import Choices
from gcm_ray.errors import UserError


@dataclass(frozen=True)
class ClassSources:
    """Says what describes the classes: a table, their names in a `template`, or both."""

    attributes: Path | None
    template: str
    listed: ClassList | None
    keep: Collection[str]


def build_zero_shot(
    items: Items, maker: FeatureMaker, given: ClassSources, choices: Choices, out: Path
) -> list[str]:
    """Returns what the user should know."""
    table = _table(items, given)
    names = table.classes if table else _with_listed(sorted(set(items.labels)), given.listed)
    prompts = prompts_for(names, given.template, given.listed) if given.template else []
    classes: dict[str, Any] = {"allclasses_names": np.array(names, dtype=object)}
    found = maker.features(names, numbered(items, names), replace(choices, is_zero_shot=True))
    notes = [*items.notes, *(table.notes if table else ()), *found.split.notes, *found.notes]
    if prompts:
        classes["att"] = classes[TEXTS] = maker.text_vectors(prompts).T
        classes["prompts"] = np.array(prompts, dtype=object)
        found = replace(found, inputs=replace(found.inputs, prompt=given.template))
        notes.append(describe_prompts(prompts))
    if table:
        classes["att"], classes["original_att"] = at_unit_length(table.values).T, table.values.T
        classes["attribute_names"] = np.array(table.headings, dtype=object)
    splits = _sides(found, len(names), choices.seed) | classes
    files = {FEATURES_FILE: _mat(_images(items, found)), SPLITS_FILE: _mat(splits)}
    methods = "gcm-cf, gaussian, prompt" if prompts else "gcm-cf, tf-vaegan, gaussian"
    write_dataset(out, files, f"task: zsl\nmethods: [{methods}]\n")
    return notes


def _table(items: Items, given: ClassSources) -> Attributes | None:
    table = None
    if given.attributes:
        classes = sorted(set(items.labels))
        table = read_attributes(given.attributes, classes, given.listed, given.keep)
    items.check_kept(given.keep, table.headings if table else ())
    return table


def _with_listed(names: list[str], listed: ClassList | None) -> list[str]:
    """The list's other classes have no images, and come last."""
    known = set(join(names, listed.names).values()) if listed else set()
    others = [name for name in (listed.names if listed else ()) if name not in known]
    for name, twin in join(others, names).items():
        raise UserError(f"--classes: {name!r} has no images, and may be {twin!r} again. Remove it.")
    return [*names, *others]


def _images(items: Items, found: Features) -> dict[str, Any]:
    rows = found.split.rows
    images: dict[str, Any] = {"features": found.x.T, "labels": found.split.labels + 1}
    images["image_files"] = np.array([*map(items.name, rows)], dtype=object)
    if items.parts:
        images["image_parts"] = np.array(items.parts, dtype=object)[rows]
    if found.split.has_groups:
        images["image_groups"] = found.split.groups.astype(str).astype(object)
    return images | ({} if found.inputs == Inputs() else {"inputs": found.inputs.to_json()})


def _sides(found: Features, classes: int, seed: int) -> dict[str, Any]:
    split = found.split
    validation = draw_validation_classes(split.seen, seed)
    is_seen, validates = np.isin(split.labels, split.seen), np.isin(split.labels, validation)
    sides = {
        "trainval": split.is_train,
        "train": split.is_train & ~validates,
        "val": split.is_train & validates,
        "test_seen": split.is_test & is_seen,
        "test_unseen": split.is_test & ~is_seen,
    }
    variables: dict[str, Any] = {f"{side}_loc": np.flatnonzero(m) + 1 for side, m in sides.items()}
    tested_classes = split.labels[split.is_test]
    variables["candidate_classes"] = np.setdiff1d(np.arange(classes), tested_classes) + 1
    if split.is_drawn:
        variables["split_id"] = split.compute_id(found.x)
    return variables


def _mat(variables: dict[str, Any]) -> bytes:
    savemat(file := io.BytesIO(), variables, oned_as="column")
    return file.getvalue()
