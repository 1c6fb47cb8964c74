"""Runs a sweep's jobs one at a time in this process, with no Ray."""

from collections.abc import Callable

import torch

from gcm_ray.sweeping.loading import load_data
from gcm_ray.sweeping.sweep import Location, Sweep, prepare
from gcm_ray.training.epoch_loop import JobData, JobRunner
from gcm_ray.training.job import Job


def local_runner(sweep: Sweep, device: torch.device) -> JobRunner:
    data = sweep.datasets
    return JobRunner(
        JobData(lambda name: data[name].development, lambda name: data[name].test), device
    )


def run_jobs(
    sweep: Sweep,
    runner: JobRunner,
    limit: int | None = None,
    refresh: Callable[[], None] = lambda: None,
) -> list[Job]:
    """Runs up to `limit` jobs, and returns them. A job's error is raised here."""
    jobs: list[Job] = []
    while len(jobs) != limit and (job := sweep.scheduler.next_job()):
        jobs.append(job)
        for report in runner.run(job):
            if not sweep.scheduler.on_report(job, report):
                break
            refresh()
    return jobs


class InProcessSweep(Sweep):
    """Lets a test or a benchmark take a sweep job by job, on the CPU and without a lease."""

    def __init__(self, spec: Location, *overrides: str, out: Location | None = None) -> None:
        plan, run = prepare(spec, out, overrides, None)
        super().__init__(plan, run, load_data(plan))
        self.recorder.open(check_lease=lambda: None)
        self.job_runner = local_runner(self, torch.device("cpu"))

    def work(self, limit: int | None = None) -> list[Job]:
        return run_jobs(self, self.job_runner, limit)
