"""Follows a sweep's jobs in the spec's trackers, which can neither delay nor fail one."""

import importlib.util
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.text import Text

from gcm_ray.errors import UserError
from gcm_ray.spec.entries import digest
from gcm_ray.store.folder import file_name
from gcm_ray.sweeping.on_ray.trackers import TRACKERS, TrackedJob, Tracker
from gcm_ray.sweeping.search import changes
from gcm_ray.sweeping.search.study import StudyScheduler
from gcm_ray.sweeping.sweep import Sweep
from gcm_ray.training.job import EpochReport, Job

FOLDER = "track"
PATIENCE_SECONDS = 120.0  # For one call, once the sweep has ended.
# The libraries would otherwise report on their own use.
SILENCE = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


def prepare_trackers(names: Sequence[str], *, has_ray: bool) -> None:
    """Refuses one that cannot work. Call it before their libraries are imported."""
    for name in names:
        if not importlib.util.find_spec(module := TRACKERS[name].module):
            raise UserError(f"track: {name} needs its library. Run: pip install {module}")
        if name == "wandb" and not has_ray:
            raise UserError("track: wandb logs from Ray actors, so it needs another --address.")
    os.environ.update(SILENCE | os.environ)


class _Follower:
    """Makes one tracker's calls in a thread of its own, and reports its first failure."""

    def __init__(self, name: str, tracker: Tracker, console: Console) -> None:
        self._name, self._tracker, self._console = name, tracker, console
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._jobs: dict[str, TrackedJob] = {}  # Those that have not ended, by id.
        self._made, self._has_failed = 0, False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def _open(self) -> None:
        self._tracker.folder.mkdir(parents=True, exist_ok=True)
        self._tracker.open()

    def _work(self) -> None:
        is_open = self._succeeds(self._open)
        while call := self._calls.get():
            self._made += is_open and self._succeeds(call)

    def _succeeds(self, call: Callable[[], None]) -> bool:
        try:
            call()
        except Exception as error:
            self._report_failure(f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")
            return False
        return True

    def _report_failure(self, cause: str) -> None:
        if not self._has_failed:
            line = f"{self._name} failed, and will lack some figures. The run has them all. {cause}"
            self._console.print(Text(line), soft_wrap=True)
        self._has_failed = True

    def report(self, study: StudyScheduler, job: Job, report: EpochReport, ends: bool) -> None:
        tracker, tracked = self._tracker, _tracked(study, job)
        if tracked.trial_id not in self._jobs:
            self._calls.put(partial(tracker.start, tracked))
        tracked = self._jobs.setdefault(tracked.trial_id, tracked)
        for step, figures in _figures(job, report).items():
            self._calls.put(partial(tracker.log, tracked, step, figures))
        if ends:
            chosen = {**job.values, **job.scorings[report.scoring]}
            if late := {name: chosen[name] for name in _varied(job)}:
                self._calls.put(partial(tracker.add_params, tracked, late))
            del self._jobs[tracked.trial_id]
            self._calls.put(partial(tracker.end, tracked, bool(report.diverged)))

    def close(self) -> None:
        for job in self._jobs.values():
            self._calls.put(partial(self._tracker.end, job, True))
        self._calls.put(self._tracker.close)
        self._calls.put(None)
        made = -1
        while self._thread.is_alive() and made < self._made:
            made = self._made
            self._thread.join(PATIENCE_SECONDS)
        if self._thread.is_alive():
            self._report_failure(f"It did not answer for {PATIENCE_SECONDS:.0f} seconds.")


def _varied(job: Job) -> set[str]:
    """Returns the parameters whose value the trial chooses itself."""
    return {name for scoring in job.scorings for name in scoring}


def _tracked(study: StudyScheduler, job: Job) -> TrackedJob:
    record, label = study.history.study, study.history.label
    own = f"refit of trial {job.trial}, seed {job.seed}" if job.is_refit else f"trial {job.trial}"
    settings = changes.fixed_digest(record.definition)
    identity = digest(str(job.run.folder), job.study, settings, own, job.values)
    parts = [record.dataset, record.method]
    if job.seen:  # A label may cut a long list of classes short.
        parts.append(f"{label.rpartition(' / ')[2]} ({digest(job.seen)[:4]})")
    varied = _varied(job)
    params = {name: value for name, value in job.values.items() if name not in varied}
    path = "/".join(map(file_name, [*parts, own]))
    return TrackedJob(f"{label} / {own}", identity, label, path, params)


def _figures(job: Job, report: EpochReport) -> dict[int, dict[str, float]]:
    """Returns them by step. The steps run on from one fold to the next."""
    figures = {
        step: {f"loss/{name}": mean for name, mean in means.items()}
        for step, means in report.new_losses.items()
    }
    if found := report.assessment:
        part, scores = "test" if job.is_refit else "validation", found.metrics
        figures.setdefault(report.step, {}).update(
            {f"{part}/{name}": value for name, value in scores.items()}, omega=found.omega
        )
    return figures


@contextmanager
def tracking(sweep: Sweep, console: Console) -> Iterator[None]:
    run, followers = sweep.run.folder, []
    root = Path(run.path, FOLDER) if run.is_local else Path(FOLDER, run.name).absolute()
    for name in dict.fromkeys(sweep.plan.spec.track):
        tracker = TRACKERS[name](run.name, root / name)
        console.print(Text(f"Tracking with {name} in {tracker.place}"), soft_wrap=True)
        followers.append(_Follower(name, tracker, console))
    sweep.scheduler.report_listeners += [follower.report for follower in followers]
    try:
        yield
    finally:
        for follower in followers:
            follower.close()
