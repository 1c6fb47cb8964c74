"""Shows live progress: a table on a terminal, or a line per finished job in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from gcm_ray.store.activity import Activity, write_activity
from gcm_ray.sweeping.search.study import StudyScheduler
from gcm_ray.sweeping.sweep import Sweep
from gcm_ray.sweeping.time_left import DAY, as_text, times_left, work_left
from gcm_ray.training.job import Job

LOG_SECONDS, ACTIVITY_SECONDS = 60.0, 5.0
UNKNOWN = "?"
UNUSABLE_GPU = (
    "A node's torch cannot use its GPU, so trials there run on one CPU. Install a CUDA build of "
    "torch that fits the node's driver."
)
SLOW_LINK = (
    "A trial's workers spend about {share:.0%} of their time exchanging with each other. One "
    "worker a trial would use them better. Or {verb} `average_every`, with a new --out."
)
LONG_SWEEP = (
    "At this speed the sweep will take about {days:.1f} days. Ctrl-C stops it, and the same "
    "command continues it. More GPUs, fewer trials or a `time_budget` would shorten it."
)


class Progress:
    """Shows each study's trials, best score, refits and time left."""

    def __init__(
        self, sweep: Sweep, slots: int, console: Console, *, expects_gpu: bool = False
    ) -> None:
        self._studies, self._slots = list(sweep.scheduler.studies.values()), slots
        self._sweep, self._expects_gpu, self._console = sweep, expects_gpu, console
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._last_line = self._last_activity = time.monotonic()
        self._has_warned = self._has_warned_of_link = False
        sweep.scheduler.on_job_end = self._on_job_end

    @contextmanager
    def showing(self, how: str) -> Iterator[Callable[[], None]]:
        """Says `how` the trials run, and gives the function that refreshes the display."""
        verb = "Continuing" if self._sweep.recorder.attempt > 1 else "Writing to"
        self._console.print(
            Text(f"{verb} {self._sweep.run.folder}. Trials run {how}."), soft_wrap=True
        )
        write_activity(self._sweep.run.folder, None)
        try:
            with self._live if self._console.is_interactive else nullcontext():
                self.refresh()
                yield self.refresh
        finally:
            write_activity(self._sweep.run.folder, None)

    def refresh(self) -> None:
        if self._expects_gpu and self._sweep.scheduler.trains_on_cpu:
            self._expects_gpu = False
            self._console.print(UNUSABLE_GPU, soft_wrap=True)
        if (share := self._sweep.scheduler.exchange_share) > 0.5 and not self._has_warned_of_link:
            self._has_warned_of_link = True
            verb = "raise" if self._sweep.plan.spec.averaging else "set"
            self._console.print(SLOW_LINK.format(share=min(share, 0.99), verb=verb), soft_wrap=True)
        if time.monotonic() - self._last_activity > ACTIVITY_SECONDS:
            self._publish()
        if self._console.is_interactive:
            self._live.update(self._table(), refresh=True)
        elif time.monotonic() - self._last_line > LOG_SECONDS:
            for study in self._studies:
                if study.running:
                    self._log(study, f"running ({_running(study)})")

    def _publish(self) -> None:
        """Tells `status` what is running, and the user if the sweep will take days."""
        self._last_activity, times = time.monotonic(), self._times()
        running = {study.key: _running(study) for study in self._studies if study.running}
        write_activity(self._sweep.run.folder, Activity(running, _whole(times)))
        if (whole := max(filter(None, times), default=0)) >= DAY and not self._has_warned:
            self._has_warned = True
            self._console.print(LONG_SWEEP.format(days=whole / DAY), soft_wrap=True)

    def _times(self) -> list[float | None]:
        work = [work_left(study, self._slots, len(self._studies)) for study in self._studies]
        timed = {s.group for s, w in zip(self._studies, work, strict=True) if w is not None}
        return times_left(work, self._slots, len({s.group for s in self._studies} - timed))

    def _table(self) -> Table:
        best, times = f"best {self._studies[0].history.study.objective}", self._times()
        table = Table("study", "trials", best, "refits", "time left", "at", box=box.SIMPLE_HEAD)
        for study, seconds in zip(self._studies, times, strict=True):
            left = "done" if study.is_finished else _text(seconds)
            table.add_row(Text(study.history.label), *_counts(study), left, _running(study))
        table.add_row("whole sweep", "", "", "", _whole(times), style="bold")
        return table

    def _on_job_end(self, study: StudyScheduler, job: Job, crash: str) -> None:
        history = study.history
        name = f"refit with seed {job.seed}" if job.is_refit else f"trial {job.trial}"
        if crash:
            self._log(study, f"{name} crashed: {crash}")
            return
        record = history.refits[job.trial, job.seed] if job.is_refit else history.trials[job.trial]
        if record.error:
            self._log(study, f"{name} failed: {record.error}")
        elif not self._console.is_interactive:
            self._log(study, f"{name} {record.state} in {record.seconds:.1f} s")

    def _log(self, study: StudyScheduler, event: str) -> None:
        (trials, best, refits), history = _counts(study), study.history
        state = f"trials {trials}, best {history.study.objective} {best}"
        state += f", refits {refits}" * bool(history.study.seeds)
        if self._sweep.scheduler.is_finished:
            state += ", done"
        elif (left := _whole(self._times())) != UNKNOWN:
            state += f", {left} left in all"
        self._console.print(Text(f"{history.label}: {event}; {state}"), soft_wrap=True)
        self._last_line = time.monotonic()


def _counts(study: StudyScheduler) -> list[str]:
    history, winner = study.history, study.history.winner
    return [
        f"{len(history.trials)}/{history.trials_asked}",
        f"{winner.score:.1f}" if winner else "–",
        f"{len(history.tested_refits)}/{history.study.seeds}" if history.study.seeds else "–",
    ]


def _whole(times: list[float | None]) -> str:
    """A study that has not shown its speed is taken to be like the others."""
    known = max(filter(None, times), default=0.0)
    if None not in times:
        return as_text(known)
    return f"roughly {as_text(known)}" if known >= 1 else UNKNOWN


def _text(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else as_text(seconds)


def _running(study: StudyScheduler) -> str:
    return ", ".join(map(str, study.running.values()))
