"""Runs sweeps and reads their results."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gcm_ray.report.status import Status
    from gcm_ray.report.summary import Summary
    from gcm_ray.spec.plan import Plan
    from gcm_ray.store.run import Run
    from gcm_ray.sweeping.on_ray.cluster_check import NodeCheck

Location = str | Path
TRAIN_SUFFIX = "-train"


def sweep(
    spec: Location,
    *,
    out: Location | None = None,
    overrides: Sequence[str] = (),
    data_root: Location | None = None,
    address: str | None = None,
) -> "Summary":
    """Search, refit and test. Called again, it does only what is missing.

    `overrides` are `KEY=VALUE` strings, as for `--set`. Raises `UserError` on a mistake.
    """
    from gcm_ray.sweeping.sweep import prepare

    return execute(*prepare(spec, out, overrides, data_root), address)


def train(
    spec: Location,
    *,
    dataset: str | None = None,
    method: str | None = None,
    out: Location | None = None,
    overrides: Sequence[str] = (),
    data_root: Location | None = None,
    address: str | None = None,
) -> "Summary":
    """As `sweep`, but with each entry's fixed configuration in place of a search."""
    from gcm_ray.sweeping.sweep import prepare

    plan, run = prepare(spec, out, overrides, data_root, TRAIN_SUFFIX)
    return execute(plan.without_search(dataset, method), run, address)


def summarize(*runs: Location, out: Location | None = None) -> "Summary":
    """Write `summary/` in each run, by default the one that was last written to.

    Several runs also get a joint summary, under the runs' root. With `out`, only that is written.
    """
    from gcm_ray.report.writing import write_summaries
    from gcm_ray.store.folder import Folder
    from gcm_ray.store.run import find_run

    found = [find_run(run) for run in runs or (None,)]
    return write_summaries(found, None if out is None else Folder.at(out))


def init(folder: Location = ".") -> dict[Path, bool]:
    """Write `sweeps/` and `cluster/`. Says of each file whether it was written or already there."""
    from gcm_ray.shipped.init import write_starter

    return write_starter(Path(folder))


def status(run: Location | None = None) -> "Status":
    """How far a run has come, by default the one that was last written to."""
    from gcm_ray.report.status import Status
    from gcm_ray.store.run import find_run

    return Status.of(find_run(run))


def check_cluster(address: str | None = None) -> list["NodeCheck"]:
    """Run a DDP step across the nodes, and write to the runs' root from each."""
    from gcm_ray.store.run import runs_root
    from gcm_ray.sweeping.on_ray.machine import some_home

    with some_home():
        from gcm_ray.sweeping.on_ray import cluster_check

        return cluster_check.check_cluster(address, runs_root())


def execute(plan: "Plan", run: "Run", address: str | None) -> "Summary":
    from rich.console import Console

    from gcm_ray.report.summary import Summary
    from gcm_ray.sweeping.driver import run_plan

    return Summary.of(run.folder, run_plan(plan, run, address, Console(stderr=True)))
