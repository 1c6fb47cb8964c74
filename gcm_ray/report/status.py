"""Tells how far a run has come, from its records alone."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from rich import box
from rich.table import Column, Table
from rich.text import Text

from gcm_ray.report.rows import what_is_missing
from gcm_ray.report.tables.terminal import output_console
from gcm_ray.store.activity import Activity, read_activity
from gcm_ray.store.history import History
from gcm_ray.store.lease import live_host
from gcm_ray.store.run import Run


@dataclass(frozen=True)
class StudyStatus:
    """Counts one study's trials and refits."""

    study: str
    asked: int
    complete: int
    pruned: int
    failed: int
    unfinished: int  # Started, with no result yet.
    best: float | None  # On validation data.
    refits: int
    seeds: int

    @classmethod
    def of(cls, history: History) -> Self:
        states, winner = Counter(trial.state for trial in history.trials.values()), history.winner
        return cls(
            history.label,
            history.trials_asked,
            complete=states["complete"],
            pruned=states["pruned"],
            failed=states["failed"],
            unfinished=len(history.starts.keys() - history.trials.keys()),
            best=winner.score if winner else None,
            refits=len(history.tested_refits),
            seeds=history.study.seeds,
        )


@dataclass(frozen=True)
class Status:
    """Says whether a run is live, how far each study is, and what is missing."""

    run: str
    host: str | None  # Where its driver is alive.
    objective: str
    studies: list[StudyStatus]
    missing: list[str]
    running: dict[str, str] = field(default_factory=dict)  # Its jobs' folds and epochs, by study.
    time_left: str = ""
    can_continue: bool = True

    @classmethod
    def of(cls, run: Run) -> Self:
        host, snapshot = live_host(run.folder), run.read(losses=False)
        histories = list(snapshot.histories.values())
        running, time_left = (host and read_activity(run.folder)) or Activity({}, "")
        return cls(
            str(run.folder),
            host,
            "/".join(dict.fromkeys(history.study.objective for history in histories)),
            [StudyStatus.of(history) for history in histories if not history.parts],
            snapshot.lost + [line for history in histories for line in what_is_missing(history)],
            {h.label: running[h.study.study] for h in histories if h.study.study in running},
            time_left,
            all(history.study.can_continue for history in histories),
        )

    @property
    def state(self) -> str:
        if self.host:
            return f"running on {self.host}" + f", {self.time_left} left" * bool(self.time_left)
        if not self.missing:
            return "finished"
        how = "the same command continues it" if self.can_continue else "only 0.1.0 can continue it"
        return f"stopped; {how}"


def print_status(status: Status) -> None:
    console = output_console()
    console.print(Text(f"{status.run}: {status.state}"), soft_wrap=True)
    table = Table(Column("study", overflow="fold"), box=box.SIMPLE_HEAD, show_edge=False)
    started = "running" if status.host else "unfinished"
    for name in ("trials", "pruned", "failed", started, f"best {status.objective}", "refits"):
        table.add_column(name, justify="right")
    if status.running:
        table.add_column("at")
    for s in status.studies:
        counts = (f"{s.complete + s.pruned + s.failed}/{s.asked}", s.pruned, s.failed, s.unfinished)
        best = "–" if s.best is None else f"{s.best:.1f}"
        refits = f"{s.refits}/{s.seeds}" if s.seeds else "–"
        at = [status.running.get(s.study, "")] * bool(status.running)
        table.add_row(Text(s.study), *map(str, counts), best, refits, *at)
    console.print(table)
    for line in status.missing:
        console.print(Text(line), soft_wrap=True)
