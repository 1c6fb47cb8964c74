"""Predicts with a checkpoint, and needs neither Ray nor the training data."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gcm_ray.data.backbones.extraction import Extractor
from gcm_ray.data.names import some
from gcm_ray.data.user.items import Items
from gcm_ray.devices import default_device
from gcm_ray.errors import DivergedError, UserError
from gcm_ray.inference.model import Model, read_config
from gcm_ray.inference.model_input import ModelInput
from gcm_ray.inference.ranking import Top
from gcm_ray.store.folder import Folder
from gcm_ray.tasks import find_task


@dataclass(frozen=True)
class Classifier:
    """Keeps a checkpoint loaded: one model, or a combination's two, with their ω."""

    gate: Model
    stage_two: Model | None  # None where the gate's own method names the classes.
    omega: float
    input: ModelInput
    tested_classes: tuple[str, ...] = ()  # If its recorded result leaves some test classes out.

    @classmethod
    def load(
        cls,
        checkpoint: str | Path | Folder,
        *,
        trust_code: bool = False,
        extractor: Extractor | None = None,
    ) -> Self:
        """Open one of the folders that `summarize` writes under `best/`."""
        folder = checkpoint if isinstance(checkpoint, Folder) else Folder.at(checkpoint)
        device = default_device()
        config = read_config(folder)
        parts = [folder / part for part in config["parts"]] or [folder]
        gate, *second = (Model.load(part, device, trust_code=trust_code) for part in parts)
        reader, tested = ModelInput(gate, extractor or Extractor()), (*config["tested_classes"],)
        return cls(gate, second[0] if second else None, config["omega"], reader, tested)

    def predict(
        self,
        inputs: Any,
        omega: float | None = None,
        *,
        keep_seen: float | None = None,
        top: int | None = None,
    ) -> pa.Table:
        """Return the columns `prediction` (a class name), `seen` and `margin`, a row per image.

        `inputs` is a PIL image, an image file's bytes or path, a list of those and of arrays, a
        directory, or one array of images or features. A directory adds the column `file`.

        An open-set model adds `seen_class`, the best one even for an image that it rejects. `top`
        adds `top_1`, which is the prediction, `top_2` and so on. Input other than one array adds
        `error`: the reason why an image could not be read, in which case its other cells are null.
        """
        omega = self.chosen_omega(omega, keep_seen, top)
        items = self.input.read(inputs)
        table, _ = self.predict_items(items, omega, top)
        if items.files and items.path.is_dir():
            return table.add_column(0, "file", pa.array(items.names))
        return table

    def predict_items(
        self, items: Items, omega: float, top: int | None
    ) -> tuple[pa.Table, list[str]]:
        """Return `predict`'s table for the result of `input.read`, and messages for the user."""
        prepared, errors = self.input.prepare_readable(items)
        table = self.classify(prepared, omega, top)
        if items.array is not None:
            return table, prepared.notes
        rows = range(len(items))
        table = table.take(pa.array([None if row in errors else row for row in rows], pa.int64()))
        table = table.append_column("error", pa.array([errors.get(r) for r in rows], pa.string()))
        if not errors:
            return table, prepared.notes
        names = some([items.name(row) or f"image {row}" for row in errors])
        message = f"{len(errors):,} images could not be read (see the column `error`): {names}."
        return table, [*prepared.notes, message]

    def chosen_omega(self, omega: float | None, keep_seen: float | None, top: int | None) -> float:
        """Checks the options, so that a mistake need not wait for a backbone."""
        if top is not None and top < 1:
            raise UserError("--top: give a whole number from 1.")
        if omega is not None and math.isnan(omega):
            raise UserError("omega must be a number.")
        if keep_seen is None:
            return self.omega if omega is None else omega
        if omega is not None:
            raise UserError("--keep-seen sets omega. Drop one of the two.")
        if not 0 < keep_seen <= 1:
            raise UserError("--keep-seen: give a fraction above 0 and up to 1, such as 0.95.")
        if not (margins := self.gate.seen_margins):
            raise UserError(
                "--keep-seen needs held-out images' margins. A checkpoint of 0.1.0 lacks them, as "
                "does an adapted one of a sweep with one fold. Give --omega, or sweep again."
            )
        at = np.interp(1 - keep_seen, np.linspace(0, 1, len(margins)), margins)
        return float(at) if keep_seen < 1 else -math.inf

    def classify(self, items: Items, omega: float, count: int | None) -> pa.Table:
        """As `predict`, for items that `input` has prepared."""
        assert items.array is not None
        second = self.stage_two
        if self.gate.has_placeholder:  # It has no unseen class to predict.
            omega = -math.inf
            count = count and min(count, self.gate.method.shape.seen)
        top = Top(count, is_second_stage=second is not None) if count else None
        try:
            columns = self.gate.judge(items.array, None if second else top)
        except DivergedError:
            problem = "The features are too large to give a margin. Check their scale"
            raise UserError(f"{items.path}: {problem}.") from None
        seen, names = columns["margin"] > omega, pa.array(self.gate.class_names)
        if second is None:
            naming = columns
            classes = np.where(seen, naming["seen_class"], naming["unseen_class"])
        else:
            naming = second.judge(items.array, top)
            classes = np.where(seen, naming["stage_two_seen"], naming["stage_two_unseen"])
        found = {"prediction": names.take(classes), "seen": seen, "margin": columns["margin"]}
        if find_task(self.gate.method.task).seen_class_metrics:
            found["seen_class"] = names.take(columns["seen_class"])
        if top:
            # An infinite lead would leave one side's classes in no order.
            lead = np.clip((columns["margin"] - omega) * self.gate.scale.std, -1e9, 1e9)
            ranked = enumerate(top.merged(naming, lead).T, 1)
            found |= {f"top_{place}": names.take(classes) for place, classes in ranked}
        return pa.table(found)
