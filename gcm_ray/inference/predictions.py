"""Predicts for a user's file or folder, and saves the predictions."""

import csv
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gcm_ray.data.backbones.extraction import Extractor
from gcm_ray.data.names import join, spreadsheet_text
from gcm_ray.data.user.columns import Options
from gcm_ray.data.user.items import Items
from gcm_ray.errors import UserError
from gcm_ray.inference.classifier import Classifier
from gcm_ray.inference.model import CONFIG_FILE, Model
from gcm_ray.inference.model_input import Place
from gcm_ray.inference.score import TASK_COLUMN, is_self_evident
from gcm_ray.store.folder import Folder
from gcm_ray.store.records import EVALUATED_DIRECTORY
from gcm_ray.tasks import find_task

_USED_TESTED_REFIT = (
    "The checkpoint was trained on this data set's test images. These predictions are from the "
    f"tested refit in its {EVALUATED_DIRECTORY}/ directory, which was not."
)


def predict_input(
    checkpoint: Place,
    inputs: Any,
    extractor: Extractor,
    *,
    out: Place | None,
    labels: Place | None,
    column_options: Options,
    omega: float | None,
    keep_seen: float | None,
    top: int | None,
    trust_code: bool,
) -> tuple[pa.Table, list[str]]:
    """Returns the predictions for `Classifier.predict`'s inputs, and notes on reading them."""
    if out is not None:
        _check_destination(Path(out), [Path(p) for p in (inputs, labels) if isinstance(p, Place)])
    classifier = Classifier.load(checkpoint, trust_code=trust_code, extractor=extractor)
    threshold = classifier.chosen_omega(omega, keep_seen, top)
    items = classifier.input.read(inputs, labels, column_options)
    if items.split_id and items.split_id == classifier.gate.split_id:
        classifier = _load_tested_refit(checkpoint, extractor, trust_code)
        threshold = classifier.chosen_omega(omega, keep_seen, top)
        items = replace(items, notes=[*items.notes, _USED_TESTED_REFIT])
    if items.is_test_set and classifier.tested_classes and items.array is not None:
        rows = np.isin(items.labels, classifier.tested_classes)
        tested = np.array(items.labels)[rows].tolist()
        items = replace(items, array=items.array[rows], labels=tested)
    predictions, notes = classifier.predict_items(items, threshold, top)
    table = _add_input_columns(predictions, items, classifier.gate)
    if out is not None:
        _write(table, Path(out))
    return table, notes


def _load_tested_refit(checkpoint: Place, extractor: Extractor, trust_code: bool) -> Classifier:
    directory = Folder.at(checkpoint) / EVALUATED_DIRECTORY
    if not directory.has(CONFIG_FILE):
        raise UserError(
            f"{checkpoint} was trained on this data set's test images, and {directory}, the refit "
            "that was not, is missing. Copy the whole checkpoint, or give other images."
        )
    return Classifier.load(directory, trust_code=trust_code, extractor=extractor)


def _add_input_columns(predictions: pa.Table, items: Items, model: Model) -> pa.Table:
    """Prepend `file`, `label` and `unseen`, and append `task` if `score` could not infer it."""
    columns: dict[str, Any] = {"file": items.names} if items.names else {}
    if items.labels:
        columns |= _build_label_columns(model, items.labels)
    table = pa.table(columns | {name: predictions[name] for name in predictions.column_names})
    if "unseen" not in columns:
        return table
    task_name = find_task(model.method.task).name
    scorable_rows = table.filter(table["label"].is_valid())
    scorable_rows = scorable_rows.filter(scorable_rows["prediction"].is_valid())
    if is_self_evident(scorable_rows, task_name):
        return table
    return table.append_column(TASK_COLUMN, pa.repeat(task_name, len(table)))


def _build_label_columns(model: Model, labels: list[str]) -> dict[str, list[Any]]:
    """Return `label` in the checkpoint's spelling, and `unseen` if the checkpoint determines it.

    Both are null where a label is "".
    """
    distinct_labels = [label for label in dict.fromkeys(labels) if label]
    class_names = join(distinct_labels, model.class_names)
    columns: dict[str, list[Any]] = {
        "label": [class_names.get(label, label) or None for label in labels]
    }
    has_unmatched_labels = len(class_names) < len(distinct_labels)
    if not (has_unmatched_labels and find_task(model.method.task).names_unseen_classes):
        seen_names = set(model.class_names[: model.method.shape.seen])
        columns["unseen"] = [
            class_names.get(label) not in seen_names if label else None for label in labels
        ]
    return columns


def _check_destination(out: Path, sources: list[Path]) -> None:
    if out.suffix.lower() not in (".csv", ".parquet") or out.is_dir():
        raise UserError(f"--out: {out} must be a file that ends in .csv or .parquet.")
    if out.exists() and any(source.exists() and out.samefile(source) for source in sources):
        raise UserError(f"--out: {out} is an input, and would be overwritten. Give another name.")


def _write(table: pa.Table, out: Path) -> None:
    folder = Folder.at(out.parent)
    if out.suffix.lower() == ".parquet":
        folder.write_table(out.name, table)
        return
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(table.column_names)
    writer.writerows(zip(*map(_cells, table.columns), strict=True))
    folder.write(out.name, text.getvalue().encode())


def _cells(column: pa.ChunkedArray) -> list[Any]:
    if pa.types.is_string(column.type):
        return [text and spreadsheet_text(text) for text in column.to_pylist()]
    return list((column.cast(pa.int8()) if column.type == pa.bool_() else column).to_pylist())
