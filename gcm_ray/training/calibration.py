"""Collects the out-of-fold margins that show what a refit will give new images of its classes.

A class fold has fewer images and other classes than the refit, so its margins have another
distribution. `data/calibration_folds.py` defines the folds that are used instead.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from gcm_ray.data.dataset import Development
from gcm_ray.data.folds import Fold
from gcm_ray.evaluation.quantiles import get_class_weights, get_percentiles
from gcm_ray.inference.judging import Columns
from gcm_ray.inference.model import Model, Scale, SeenSample
from gcm_ray.training.scoring import Scales

MAX_KEPT = 400  # Images whose features a checkpoint holds.


@dataclass
class Calibration:
    """Collects the rows of the held-out images and their raw margins, as JSON values."""

    rows: list[int] = field(default_factory=list)
    margins: dict[str, list[float]] = field(default_factory=dict)  # By column.

    def add(self, fold: Fold, columns: Columns) -> None:
        self.rows += fold.scored.tolist()
        for name in (name for name in columns if name.startswith("margin")):
            self.margins.setdefault(name, []).extend(columns[name].tolist())

    def get_scales(self, data: Development) -> Scales:
        """Returns each margin column's mean and standard deviation, with equal class weights."""
        weights = get_class_weights(data.samples.labels[self.rows])
        return {name: Scale.of(np.array(values), weights) for name, values in self.margins.items()}

    def apply(self, model: Model, data: Development) -> Model:
        """Returns `model` with the percentiles of these margins, for `predict --keep-seen`."""
        labels = data.samples.labels[self.rows]
        margins = model.scale.standardise(np.array(self.margins["margin"]))
        groups = data.samples.get_groups()[self.rows] * len(data.class_names) + labels
        percentiles = get_percentiles(margins, get_class_weights(labels), groups)
        sample = None
        if model.method.takes_new_classes:
            kept = np.random.RandomState(0).permutation(len(margins))[:MAX_KEPT]
            features = data.samples.features[np.array(self.rows)[kept]]
            sample = SeenSample(features, margins[kept], get_class_weights(labels[kept]))
        return replace(model, seen_margins=percentiles, seen_sample=sample)
