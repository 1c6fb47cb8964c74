"""Adds unseen classes to a model, from attribute rows or names."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gcm_ray.data.dataset import Floats
from gcm_ray.data.formats.attribute_units import Units, at_unit_length, class_vectors
from gcm_ray.data.names import join, some
from gcm_ray.data.user.class_list import ClassList
from gcm_ray.data.user.new_attributes import read_new_attributes
from gcm_ray.data.user.prompts import describe_prompts, prompts_for
from gcm_ray.devices import fast_matmul
from gcm_ray.errors import UserError
from gcm_ray.inference.model import Model
from gcm_ray.inference.model_input import ModelInput
from gcm_ray.methods.adapting import grown_copy
from gcm_ray.models.randomness import seeded_layers

SAME_ROW = 0.01  # Between rows of unit length. A table that was saved rounded still matches.


@dataclass(frozen=True)
class NewClasses:
    """Holds the classes that a model lacks, with attributes in the form that its own have."""

    names: list[str]
    vectors: Floats
    notes: list[str]


def read_new_classes(
    reader: ModelInput, attributes: Path | None, classes: Path | None
) -> NewClasses:
    model, listed = reader.model, ClassList.read(classes) if classes else None
    inputs, shape = model.inputs, model.method.shape
    count = shape.attributes - shape.features * bool(inputs.prompt)
    if bool(count) != bool(attributes):
        raise UserError(
            f"This checkpoint knows its classes by {count:,} attributes. Give --attributes."
            if count
            else "This checkpoint knows its classes by name. Give --classes, not --attributes."
        )
    if listed and any(listed.descriptions.values()) and not inputs.prompt:
        raise UserError(f"{classes}: this checkpoint reads no text. Drop the descriptions.")
    names, values, notes = listed.names if listed else [], None, []
    if attributes:
        table = read_new_attributes(attributes, count, inputs.attribute_names, listed)
        names, values, notes = table.classes, table.values, table.notes
        if inputs.attribute_units:
            values = Units(**inputs.attribute_units).rescaled(values)
        _check_known_rows(model, attributes, names, at_unit_length(values))
    known = join(names, model.class_names[:-1] if model.has_placeholder else model.class_names)
    if not (rows := [row for row, name in enumerate(names) if name not in known]):
        raise UserError(f"{classes or attributes}: the checkpoint has all its classes already.")
    if known:
        notes.append(f"Kept as they were, since the checkpoint has them: {some([*known])}.")
    names, texts = [names[row] for row in rows], None
    if inputs.prompt:
        prompts = prompts_for(names, inputs.prompt, listed)
        texts = reader.backbone.text_vectors(prompts)
        notes.append(describe_prompts(prompts))
    return NewClasses(names, class_vectors(None if values is None else values[rows], texts), notes)


def _check_known_rows(model: Model, path: Path, names: list[str], rows: Any) -> None:
    """A class that the model has shows whether the table is in the model's order and units."""
    stored = model.method.state_dict().get("attributes")
    numbers, pairs = {n: c for c, n in enumerate(model.class_names)}, join(names, model.class_names)
    if stored is not None and stored.any():
        own = at_unit_length(stored[:, : rows.shape[1]].cpu().numpy())
        for name, row in zip(names, rows, strict=True):
            if name in pairs and np.linalg.norm(own[numbers[pairs[name]]] - row) > SAME_ROW:
                raise UserError(
                    f"{path}: the row {name!r} differs from the checkpoint's. "
                    "Check the table's columns and units, or remove that row."
                )


@torch.no_grad()
@fast_matmul(enabled=False)
def with_classes(model: Model, new: NewClasses) -> Model:
    method = grown_copy(model.method, len(new.names) - model.has_placeholder)
    device = method.device
    with seeded_layers(0, device):
        generator = torch.Generator(device).manual_seed(0)
        method.place_classes(torch.from_numpy(new.vectors).to(device), generator)
    return model.with_method(method, f"new classes: {len(new.names)}", new.names)
