"""Runs a plan to its end. Whatever the run already holds is not done again."""

from contextlib import AbstractContextManager, nullcontext

from rich.console import Console
from rich.text import Text

from gcm_ray.devices import default_device
from gcm_ray.errors import UserError
from gcm_ray.spec.plan import Plan, spec_errors
from gcm_ray.store.history import History
from gcm_ray.store.lease import Lease
from gcm_ray.store.run import Run
from gcm_ray.sweeping import in_process
from gcm_ray.sweeping.loading import load_data
from gcm_ray.sweeping.on_ray.machine import some_home
from gcm_ray.sweeping.on_ray.resources import allocate
from gcm_ray.sweeping.preview import notices
from gcm_ray.sweeping.progress import Progress
from gcm_ray.sweeping.sweep import Sweep

NO_RAY = "none"  # As an address.


def run_plan(plan: Plan, run: Run, address: str | None, console: Console) -> list[History]:
    if plan.spec.track:
        from gcm_ray.sweeping.tracking import prepare_trackers

        prepare_trackers(plan.spec.track, has_ray=address != NO_RAY)
    data = load_data(plan)
    with Lease(run.folder) as lease:
        sweep = Sweep(plan, run, data)
        rebuilt = [f"{problem}, and will be made again." for problem in sweep.scheduler.damage]
        for line in (*notices(plan, data), *rebuilt):
            console.print(Text(line), soft_wrap=True)
        if sweep.scheduler.is_finished:
            sweep.recorder.open(lease.check)
        elif address == NO_RAY:
            _run_here(sweep, lease, console)
        else:
            _run_on_ray(sweep, lease, address, console)
        sweep.scheduler.derive()
        run.compact()
    return sweep.histories


def _tracking(sweep: Sweep, console: Console) -> AbstractContextManager[None]:
    if not sweep.plan.spec.track:
        return nullcontext()
    from gcm_ray.sweeping.tracking import tracking  # It imports Ray, which a sweep may do without.

    return tracking(sweep, console)


def _run_here(sweep: Sweep, lease: Lease, console: Console) -> None:
    resources = sweep.plan.spec.resources
    if resources.workers > 1:
        raise UserError(f"--address {NO_RAY} runs one worker: set resources.workers to 1.")
    runner = in_process.local_runner(sweep, default_device(resources.gpus != 0))
    sweep.recorder.open(lease.check)
    progress = Progress(sweep, 1, console)
    with progress.showing("one at a time, in this process") as refresh, _tracking(sweep, console):
        in_process.run_jobs(sweep, runner, refresh=refresh)


@some_home()
def _run_on_ray(sweep: Sweep, lease: Lease, address: str | None, console: Console) -> None:
    # Imported late: a mistake in the spec or a finished run should not wait for Ray.
    from gcm_ray.sweeping.on_ray import connection, tuner
    from gcm_ray.sweeping.on_ray.capacity_monitor import CapacityMonitor

    spec, demand = sweep.plan.spec, sweep.scheduler.widest_demand
    with connection.connect(address):
        with spec_errors(sweep.plan.path):
            allocation = allocate(spec.resources, spec.recipe, connection.capacity(), demand)
        sweep.recorder.open(lease.check)
        connection.check_shared_storage(sweep.run)
        how = str(allocation)
        if (now := allocation.slots_on(connection.present())) < allocation.slots:
            waiting = "The rest wait for the autoscaler, whose progress `ray status` shows"
            how += f".\nThere is room for {now} now. {waiting}"
        progress = Progress(sweep, allocation.slots, console, expects_gpu=bool(allocation.gpus))
        with progress.showing(how) as refresh, _tracking(sweep, console):
            tuner.run_jobs(sweep, allocation, refresh, CapacityMonitor(allocation, console).check)
