"""Defines the commands `predict`, `adapt` and `score`."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gcm_ray.api import models as api
from gcm_ray.cli.common import DataRoot, argument, exit_codes, option
from gcm_ray.cli.data import Extracting, FileColumn, LabelColumn, Labels

app = typer.Typer()

Checkpoint = Annotated[str, argument("CHECKPOINT", "As RUN/summary/best/DATASET/METHOD.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the method.py of a user's own method.")
]


@app.command()
def predict(
    checkpoint: Checkpoint,
    source: Annotated[
        Path, argument("INPUT", "An image, a folder of them, a file of features or a data set.")
    ],
    out: Annotated[Path, option("FILE", "A .csv or .parquet file.")],
    labels: Labels = None,
    label_column: LabelColumn = None,
    file_column: FileColumn = None,
    omega: Annotated[
        float | None, typer.Option(help="In place of the checkpoint's. Higher calls fewer seen.")
    ] = None,
    keep_seen: Annotated[
        float | None, option("SHARE", "Take the omega that calls this share of known images seen.")
    ] = None,
    top: Annotated[int | None, option("K", "Add each image's K best classes.")] = None,
    trust_code: TrustCode = False,
    address: Extracting = None,
    data_root: DataRoot = None,
) -> None:
    """Classify images or features with a checkpoint."""
    with exit_codes():
        table = api.predict(
            checkpoint,
            source,
            out=out,
            labels=labels,
            label_column=label_column,
            file_column=file_column,
            omega=omega,
            keep_seen=keep_seen,
            top=top,
            trust_code=trust_code,
            address=address,
            data_root=data_root,
            report=partial(typer.echo, err=True),
        )
    typer.echo(f"Wrote {len(table):,} predictions to {out}", err=True)
    if "label" in table.column_names and "unseen" not in table.column_names:
        problem = "Some labels are not among the checkpoint's class names"
        typer.echo(f"{problem}, so there is no `unseen` column for `score`.", err=True)


@app.command()
def adapt(
    checkpoint: Checkpoint,
    out: Annotated[str, option("DIR", "A new folder.")],
    attributes: Annotated[Path | None, option("TABLE", "A row for each new class.")] = None,
    classes: Annotated[
        Path | None, option("FILE", "The new classes' names, with any descriptions.")
    ] = None,
    unlabelled: Annotated[
        Path | None, option("INPUT", "Images or features, many of them of unseen classes.")
    ] = None,
    trust_code: TrustCode = False,
    data_root: DataRoot = None,
) -> None:
    """Write a zero-shot checkpoint with new classes, or one that suits your unlabelled images."""
    with exit_codes():
        notes = api.adapt(
            checkpoint,
            out,
            attributes=attributes,
            classes=classes,
            unlabelled=unlabelled,
            trust_code=trust_code,
            data_root=data_root,
        )
    typer.echo("\n".join([*notes, f"Wrote {out}"]), err=True)


@app.command()
def score(
    predictions: Annotated[
        Path, argument("PREDICTIONS", "With columns label, unseen and prediction.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    task: Annotated[
        str | None, option("zsl|osr", 'By default osr if "unknown" is predicted.')
    ] = None,
) -> None:
    """Print the metrics of anyone's predictions, in percent."""
    with exit_codes():
        metrics = api.score(predictions, task=task, report=partial(typer.echo, err=True))
    lines = (f"{name:8}{value:7.2f}" for name, value in metrics.items())
    typer.echo(json.dumps(metrics) if as_json else "\n".join(lines))
