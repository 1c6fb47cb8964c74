"""Turns a method's verdicts into outcomes, and draws a refit's counterfactuals."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from gcm_ray.data.dataset import Development, Ints, Samples
from gcm_ray.data.folds import UNKNOWN, Fold
from gcm_ray.data.names import UNKNOWN_NAME
from gcm_ray.evaluation.quantiles import get_class_weights
from gcm_ray.inference.judging import Columns
from gcm_ray.inference.model import Model, Scale
from gcm_ray.methods.base import Method

GRID_CLASSES = 10
GRID_UNKNOWN = 4

Scales = dict[str, Scale]  # By the margin's column.


def outcomes_of(columns: Columns, fold: Fold, labels: Ints) -> pa.Table:
    """Sets a method's verdicts beside the truth, in the data's own class numbers."""
    judged = {n: c if n.startswith("margin") else fold.classes[c] for n, c in columns.items()}
    return pa.table({"label": labels, "unseen": ~np.isin(labels, fold.seen), **judged})


def scales_of(outcomes: pa.Table, *, balances_classes: bool) -> Scales:
    """Returns each margin column's scale on the seen images, with equal class weights or not."""
    seen = outcomes.filter(~outcomes["unseen"].to_numpy())
    weights = get_class_weights(seen["label"].to_numpy()) if balances_classes else None
    names = (name for name in outcomes.column_names if name.startswith("margin"))
    return {name: Scale.of(seen[name].to_numpy(), weights) for name in names}


def standardised(outcomes: pa.Table, scales: Scales) -> pa.Table:
    columns = dict(zip(outcomes.column_names, outcomes.columns, strict=True))
    return pa.table(columns | {n: s.standardise(columns[n].to_numpy()) for n, s in scales.items()})


def model_of(method: Method[Any], data: Development, fold: Fold, scale: Scale) -> Model:
    names = tuple(UNKNOWN_NAME if c == UNKNOWN else data.class_names[c] for c in fold.classes)
    return Model(method, names, scale, data.inputs)


@torch.no_grad()
def counterfactual_grid(
    method: Method[Any], data: Development, fold: Fold, test: Samples
) -> bytes | None:
    """An `.npz` of the first test image of each of some classes, beside its counterfactuals."""
    seen, unknown = fold.seen[:GRID_CLASSES], np.setdiff1d(test.labels, fold.seen)[-GRID_UNKNOWN:]
    rows = [np.argmax(test.labels == label) for label in (*seen, *unknown)]
    features = torch.tensor(test.features[rows], device=method.device)
    pictures = method.counterfactuals(features, len(seen))
    if pictures is None:
        return None
    columns = [data.class_names[label] for label in seen]
    file = io.BytesIO()
    np.savez_compressed(
        file,
        pictures=(255 * pictures).round().byte().permute(0, 1, 3, 4, 2).cpu().numpy(),
        rows=columns + [f"{data.class_names[label]} (unknown)" for label in unknown],
        columns=columns,
    )
    return file.getvalue()
