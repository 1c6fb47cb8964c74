"""Defines the commands that run sweeps and read their results."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gcm_ray.api import sweeps as api
from gcm_ray.cli.common import NO_RESULT, DataRoot, argument, exit_codes, option

if TYPE_CHECKING:
    from gcm_ray.spec.plan import Plan
    from gcm_ray.store.run import Run

app = typer.Typer()
cluster = typer.Typer(help="Work with a Ray cluster.", no_args_is_help=True)

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="A YAML file.", readable=False)]
Out = Annotated[
    str | None,
    option("DIR|URI", "The run's folder. By default the spec's name, under $GCM_RAY_RUNS or runs."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a key, as in params.epochs=5."),
]
Address = Annotated[
    str | None,
    option(
        "ADDR", "A Ray cluster to join, or none. By default $RAY_ADDRESS, or else Ray starts here."
    ),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the plan and train nothing.")]
Estimate = Annotated[
    bool,
    typer.Option("--estimate", help="Time a few real steps, print hours and memory, and stop."),
]


def _run(plan: "Plan", run: "Run", address: str | None, dry_run: bool, estimates: bool) -> None:
    from gcm_ray.report.tables.terminal import print_results
    from gcm_ray.sweeping.preview import preview

    if dry_run:
        typer.echo(preview(plan, run))
    if estimates:
        from gcm_ray.sweeping.estimate import estimate

        for line in estimate(plan):
            typer.echo(line)
    if dry_run or estimates:
        return
    summary = api.execute(plan, run, address)
    print_results(summary.rows, summary.missing, summary.advice)
    command = f"gcm-ray summarize {shlex.quote(summary.folder)}"
    typer.echo(f"For tables, figures and checkpoints: {command}", err=True)
    if not summary.has_every_result:
        raise typer.Exit(NO_RESULT)


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Write the shipped specs and cluster files. A file that exists is kept."""
    with exit_codes():
        for path, is_written in api.init(folder).items():
            typer.echo(f"{'Wrote' if is_written else 'Kept'} {path}")


@app.command()
def sweep(
    spec: SpecFile,
    out: Out = None,
    overrides: Overrides = None,
    data_root: DataRoot = None,
    address: Address = None,
    dry_run: DryRun = False,
    estimate: Estimate = False,
) -> None:
    """Search on validation data, then refit and test each winner.

    Run it again to continue an interrupted sweep, or with more trials, seeds, data sets or methods,
    a wider range, or another omega, openness or objective.
    """
    from gcm_ray.sweeping.sweep import prepare

    with exit_codes():
        _run(*prepare(spec, out, overrides or (), data_root), address, dry_run, estimate)


@app.command()
def train(
    spec: SpecFile,
    dataset: Annotated[str | None, option("NAME", "Only this data set.")] = None,
    method: Annotated[str | None, option("NAME", "Only this method.")] = None,
    out: Out = None,
    overrides: Overrides = None,
    data_root: DataRoot = None,
    address: Address = None,
    dry_run: DryRun = False,
    estimate: Estimate = False,
) -> None:
    """Train a fixed configuration, on one worker or many.

    It takes the recipe and the spec's params, chooses omega on validation data, and tests one
    refit per seed. The default folder's name ends in -train.
    """
    from gcm_ray.sweeping.sweep import prepare

    with exit_codes():
        plan, run = prepare(spec, out, overrides or (), data_root, api.TRAIN_SUFFIX)
        _run(plan.without_search(dataset, method), run, address, dry_run, estimate)


@app.command()
def summarize(
    runs: Annotated[
        list[str] | None, argument("[RUN]...", "By default, the run that was last written to.")
    ] = None,
    out: Annotated[str | None, option("DIR|URI", "Write one summary, and only here.")] = None,
) -> None:
    """Print the results, and write tables, figures, a report and the best checkpoints."""
    from gcm_ray.report.tables.terminal import print_results

    with exit_codes():
        summary = api.summarize(*runs or (), out=out)
    print_results(summary.rows, summary.missing, summary.advice)
    typer.echo(f"Wrote {summary.folder}", err=True)


@app.command()
def status(
    run: Annotated[str | None, argument("[RUN]", "By default, the one last written to.")] = None,
) -> None:
    """Show how far a run has come, whether or not it is live."""
    from gcm_ray.report.status import print_status

    with exit_codes():
        print_status(api.status(run))


@cluster.command()
def check(address: Address = None) -> None:
    """Run a DDP step across the nodes, time their link, and write to $GCM_RAY_RUNS from each."""
    with exit_codes():
        typer.echo("Starting a worker on each node. An autoscaler may take minutes.", err=True)
        checks = api.check_cluster(address)
    for node in checks:
        typer.echo(
            f"{node.host} {node.node} {node.device}: {node.problem or 'DDP and storage work'}"
        )
    if speed := min(node.gigabits for node in checks):
        typer.echo(f"The link between them carries {speed:.2f} Gb/s each way.")
    if any(node.problem for node in checks):
        raise typer.Exit(NO_RESULT)
