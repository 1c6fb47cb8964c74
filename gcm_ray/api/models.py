"""Predicts with a checkpoint, adapts one, and scores predictions."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from gcm_ray.api.data import collect_column_options, extractor

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import ArrayLike


def predict(
    checkpoint: str | Path,
    inputs: "str | Path | ArrayLike",
    *,
    out: str | Path | None = None,
    labels: str | Path | None = None,
    label_column: str | None = None,
    file_column: str | None = None,
    omega: float | None = None,
    keep_seen: float | None = None,
    top: int | None = None,
    trust_code: bool = False,
    address: str | None = None,
    data_root: str | Path | None = None,
    report: Callable[[str], object] = lambda note: None,
) -> "pa.Table":
    """A row for each image of a file, a folder or an array. With `out`, it is saved there too.

    `report` is given each note on how the input was read.
    """
    from gcm_ray.inference.predictions import predict_input

    table, notes = predict_input(
        checkpoint,
        inputs,
        extractor(data_root, address),
        out=out,
        labels=labels,
        column_options=collect_column_options(label=label_column, file=file_column),
        omega=omega,
        keep_seen=keep_seen,
        top=top,
        trust_code=trust_code,
    )
    for note in notes:
        report(note)
    return table


def adapt(
    checkpoint: str | Path,
    out: str | Path,
    *,
    attributes: str | Path | None = None,
    classes: str | Path | None = None,
    unlabelled: "str | Path | ArrayLike | None" = None,
    trust_code: bool = False,
    data_root: str | Path | None = None,
) -> list[str]:
    """Writes to `out` a checkpoint with new classes, or one that suits some unlabelled images.

    It returns notes on what it did.
    """
    from gcm_ray.inference.adapting import adapt_checkpoint

    return adapt_checkpoint(
        checkpoint,
        out,
        extractor(data_root),
        attributes=Path(attributes) if attributes else None,
        classes=Path(classes) if classes else None,
        unlabelled=unlabelled,
        trust_code=trust_code,
    )


def score(
    predictions: str | Path,
    *,
    task: str | None = None,
    report: Callable[[str], object] = warnings.warn,
) -> dict[str, float]:
    """Return the metrics of a CSV or Parquet file with the columns label, unseen and prediction.

    `report` receives each warning: about rows that are left out, or a `margin` of reversed sign.
    """
    from gcm_ray.inference.score import score_file

    return score_file(Path(predictions), task, report)
