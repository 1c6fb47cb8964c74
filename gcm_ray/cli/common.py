"""Holds the options and exit codes that the commands share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from gcm_ray.errors import UserError

NO_RESULT, USER_MISTAKE, INTERRUPTED = 1, 2, 130


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def argument(metavar: str, text: str) -> Any:
    return typer.Argument(metavar=metavar, help=text)


DataRoot = Annotated[
    Path | None,
    option(
        "DIR",
        "Where benchmarks and features are kept. By default $GCM_RAY_DATA or the user's cache.",
    ),
]


@contextmanager
def exit_codes() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(USER_MISTAKE) from None
    except OSError as error:
        fix = "Nothing finished is lost: mend that, and the same command continues."
        typer.echo(f"Error: {error}. {fix}", err=True)
        raise typer.Exit(NO_RESULT) from None
    except MemoryError as error:
        typer.echo(f"Error: out of memory. {error}", err=True)
        raise typer.Exit(NO_RESULT) from None
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command continues from here.", err=True)
        raise typer.Exit(INTERRUPTED) from None
