"""Assembles the `gcm-ray` command from its groups."""

from importlib.metadata import version
from typing import Annotated

import typer

from gcm_ray.cli import data, models, sweeps
from gcm_ray.cli.streams import outlive_readers

app = typer.Typer(
    help="Sweeps for counterfactual zero-shot and open-set recognition (GCM-CF) on Ray.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"gcm-ray {version('gcm-ray')}")
        raise typer.Exit


@app.callback()
def configure_streams(
    _version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    outlive_readers()


app.add_typer(sweeps.app)
app.add_typer(models.app)
app.add_typer(data.app, name="data")
app.add_typer(sweeps.cluster, name="cluster")
