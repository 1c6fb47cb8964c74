"""Runs every study's jobs in one Ray Tuner, which leaves each decision to `SweepScheduler`."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from gcm_ray.sweeping.on_ray.data_references import DataReferences
from gcm_ray.sweeping.on_ray.machine import environment
from gcm_ray.sweeping.on_ray.private_api import HEAD_RESOURCE, release_abandoned_workers
from gcm_ray.sweeping.on_ray.resources import Allocation
from gcm_ray.sweeping.on_ray.trainable import JobTrainable
from gcm_ray.sweeping.search.crashes import Crash
from gcm_ray.sweeping.search.scheduler import SweepScheduler
from gcm_ray.sweeping.sweep import Sweep

# A DDP trial's own actor only passes messages. A CPU for it could starve its workers.
_SLIVER_OF_HEAD = {HEAD_RESOURCE: 0.001}
_RELEASE_SECONDS = 5.0
_CAPACITY_CHECK_SECONDS = 2.0
_TUNE_SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # Our records are the truth, not Tune's snapshots.
    "RAY_AIR_NEW_OUTPUT": "0",
    # Otherwise Tune retries a preempted job that `SweepScheduler` also retries, and it runs twice.
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",
}


class _Unsaved:
    """Tune pickles its parts for `Tuner.restore`, which we never use."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Guard(_Unsaved, tune.Stopper):
    """Stops Tune on an error of ours, which it would otherwise bury in one of its own."""

    def __init__(self) -> None:
        self.error: Exception | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.error is not None


class _JobSearcher(_Unsaved, Searcher):
    def __init__(self, scheduler: SweepScheduler, guard: _Guard) -> None:
        super().__init__()
        self._scheduler, self._guard = scheduler, guard

    def suggest(self, trial_id: str) -> Any:
        with self._guard.watching():
            if not self._guard.error and (job := self._scheduler.next_job()):
                return {"job": job}
        return Searcher.FINISHED if self._guard.error or self._scheduler.is_finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Does nothing, since `_JobScheduler` has passed on the last report already."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        """Tune asks for a snapshot when it ends."""


class _JobScheduler(_Unsaved, FIFOScheduler):
    def __init__(self, scheduler: SweepScheduler, guard: _Guard) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._scheduler, self._guard = scheduler, guard

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        report = result["report"]
        with self._guard.watching():
            if report is None or self._scheduler.on_report(trial.config["job"], report):
                return str(self.CONTINUE)
        return str(self.STOP)

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        with self._guard.watching():
            crash = Crash.of(Path(trial.error_file).read_text())
            self._scheduler.on_crash(trial.config["job"], crash)


class _Ticker(_Unsaved, tune.Callback):
    def __init__(self, tick: Callable[[], None], seconds: float) -> None:
        self._tick, self._seconds, self._due = tick, seconds, 0.0

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        if time.monotonic() >= self._due:
            self._tick()
            self._due = time.monotonic() + self._seconds


def _reservation(allocation: Allocation, config: dict[str, Any]) -> tune.PlacementGroupFactory:
    own = allocation.bundle(is_exclusive=config["job"].is_exclusive)
    return tune.PlacementGroupFactory([_SLIVER_OF_HEAD if allocation.workers > 1 else own])


def run_jobs(
    sweep: Sweep,
    allocation: Allocation,
    refresh: Callable[[], None],
    check_capacity: Callable[[], None],
) -> None:
    """Returns when the sweep is finished. Ctrl-C stops the jobs and is raised again."""
    scheduler, references = sweep.scheduler, DataReferences.of(sweep.datasets)
    release = release_abandoned_workers if allocation.workers > 1 else lambda: None
    tickers = [
        _Ticker(refresh, 0.25),
        _Ticker(release, _RELEASE_SECONDS),
        _Ticker(check_capacity, _CAPACITY_CHECK_SECONDS),
    ]
    guard = _Guard()
    trainable = tune.with_parameters(JobTrainable, references=references, allocation=allocation)
    tune_logger = logging.getLogger("ray.tune")
    level = tune_logger.level
    with (
        tempfile.TemporaryDirectory(prefix="gcm-ray-tune-") as scratch,
        environment(**_TUNE_SETTINGS),
    ):
        try:
            tune_logger.setLevel(logging.CRITICAL)
            tune.Tuner(
                tune.with_resources(trainable, partial(_reservation, allocation)),
                tune_config=tune.TuneConfig(
                    search_alg=_JobSearcher(scheduler, guard),
                    scheduler=_JobScheduler(scheduler, guard),
                    num_samples=-1,
                    max_concurrent_trials=allocation.slots,
                    reuse_actors=True,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    storage_path=scratch,
                    verbose=0,
                    stop=guard,
                    callbacks=list(tickers),
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                ),
            ).fit()
        finally:
            tune_logger.setLevel(level)
            release()
    if guard.error:
        raise guard.error
    if not scheduler.is_finished:  # Tune catches Ctrl-C and returns.
        raise KeyboardInterrupt
