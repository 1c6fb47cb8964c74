"""Defines the commands `data fetch`, `data build` and `data check`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gcm_ray.api import data as api
from gcm_ray.cli.common import USER_MISTAKE, DataRoot, argument, exit_codes, option

if TYPE_CHECKING:
    from gcm_ray.data.check import Findings

app = typer.Typer(help="Fetch, build and check data sets.", no_args_is_help=True)

Labels = Annotated[Path | None, option("FILE", "A class for each image: .npy, a list or a table.")]
LabelColumn = Annotated[str | None, option("NAME", "The column or array of class labels.")]
FileColumn = Annotated[str | None, option("NAME", "The column or array of file names or ids.")]
Extracting = Annotated[
    str | None, option("ADDR", "A Ray cluster, whose nodes then share the backbone's work.")
]


def _print(findings: "Findings") -> None:
    typer.echo("\n".join([*findings.facts, *(f"Problem: {p}." for p in findings.problems)]))


@app.command()
def fetch(
    names: Annotated[list[str], argument("NAME...", "Built-in data sets.")],
    data_root: DataRoot = None,
) -> None:
    """Download benchmarks now, rather than on first use."""
    with exit_codes():
        typer.echo(api.fetch_data(names, data_root=data_root))


@app.command()
def build(
    images: Annotated[
        Path, argument("IMAGES", "A folder of class folders, or a file of features.")
    ],
    out: Annotated[Path, option("DIR", "A new folder.")],
    attributes: Annotated[
        Path | None, option("TABLE", "A row per class, for zero-shot recognition.")
    ] = None,
    from_names: Annotated[
        bool, typer.Option("--from-names", help="Zero-shot recognition from the classes' names.")
    ] = False,
    prompt: Annotated[
        str | None, option("TEXT", "Where a name goes. By default 'a photo of a {}.'")
    ] = None,
    labels: Labels = None,
    label_column: LabelColumn = None,
    file_column: FileColumn = None,
    group_column: Annotated[
        str | None,
        option("NAME", "The column or array of groups, such as patients, that no split divides."),
    ] = None,
    classes: Annotated[
        Path | None,
        option("FILE", "Names for numbered labels or a table's rows, and classes without images."),
    ] = None,
    backbone: Annotated[
        str | None,
        option("NAME|DIR", "A timm model, by default DINOv2-small. For names, open_clip's SigLIP."),
    ] = None,
    unseen: Annotated[
        list[str] | None, option("CLASS|FILE", "An unseen class, or a list of them. Repeatable.")
    ] = None,
    unseen_share: Annotated[
        float | None, typer.Option(help="The share of classes to draw as unseen. By default 0.25.")
    ] = None,
    image_size: Annotated[
        int | None,
        typer.Option(
            help="Keep open-set images as pixels of this side. Or else a backbone's input size."
        ),
    ] = None,
    keep_column: Annotated[
        list[str] | None, option("NAME", "A column that only looks like an id. Repeatable.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Draws the classes and the test images.")] = 0,
    address: Extracting = None,
    data_root: DataRoot = None,
) -> None:
    """Make a data set, and a spec for it, from your own images or features.

    The task is open-set, unless --attributes or --from-names describe the classes.
    """
    from gcm_ray.data.user.build import spec_in

    with exit_codes():
        findings = api.build_data(
            images,
            out,
            attributes=attributes,
            from_names=from_names,
            prompt=prompt,
            labels=labels,
            label_column=label_column,
            file_column=file_column,
            group_column=group_column,
            classes=classes,
            backbone=backbone,
            unseen=unseen or (),
            unseen_share=unseen_share,
            image_size=image_size,
            keep_columns=keep_column or (),
            seed=seed,
            address=address,
            data_root=data_root,
        )
    _print(findings)
    if findings.refusals:
        typer.echo(f"Error: {out} was written, but no sweep will take it as it is.", err=True)
        raise typer.Exit(USER_MISTAKE)
    typer.echo(f"To train on it: gcm-ray sweep {shlex.quote(str(spec_in(out)))}", err=True)


@app.command()
def check(
    data: Annotated[str, argument("DATA", "A folder, an .npz file or a built-in name.")],
    features: Annotated[
        str | None, option("NAME", "The features file, if there are several.")
    ] = None,
    splits: Annotated[str | None, option("NAME", "The splits file, if not att_splits.mat.")] = None,
    data_root: DataRoot = None,
) -> None:
    """Show sizes, classes and splits, and any leak, outlying row or empty class."""
    with exit_codes():
        findings = api.check_data(data, features=features, splits=splits, data_root=data_root)
    _print(findings)
    if findings.problems:
        raise typer.Exit(USER_MISTAKE)
    typer.echo("No leak, outlying row, empty class or non-finite value was found.")
