"""Turns the seconds that one fold takes into the time that a sweep has left."""

from collections.abc import Sequence
from datetime import timedelta
from statistics import fmean

from gcm_ray.spec.entries import Study
from gcm_ray.sweeping.search.pruning import expected_folds
from gcm_ray.sweeping.search.study import StudyScheduler

REFIT_IN_FOLDS = 1.5  # A refit has about this many times a fold's images.
ENOUGH_TRIALS = 6  # The first trials are never pruned, so their mean would be too high.
DAY = 86_400


def as_text(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def folds_per_trial(study: Study, folds: int, is_pruned: bool) -> float:
    return expected_folds(folds, study.method.min_folds) if is_pruned else folds


def work_left(study: StudyScheduler, slots: int, sharing: int) -> float | None:
    """Seconds of one slot, judged by the study's own jobs. None until one has reported."""
    history, running, folds = study.history, study.running.values(), study.history.study.folds
    ended = [trial for trial in history.trials.values() if trial.state != "failed"]
    by_fold = [trial.seconds / folds for trial in ended if trial.state == "complete"]
    by_fold = by_fold or [report.fold_seconds for report in running if report.fold_seconds]
    if not by_fold:
        return 0.0 if study.is_finished else None
    per_trial = fmean(by_fold) * folds_per_trial(study.study, folds, study.jobs.are_pruned)
    if len(ended) >= ENOUGH_TRIALS:
        per_trial = fmean(trial.seconds for trial in ended)
    searching = study.trials_left * per_trial
    if budget := history.study.time_budget:
        searching = min(searching, max(budget - history.clock, 0) * slots / sharing)
    refits = [refit.seconds for refit in history.tested_refits] or [REFIT_IN_FOLDS * fmean(by_fold)]
    total = searching + len(study.seeds_left) * fmean(refits)
    if study.seeds_left and not history.tested_refits:
        total += (history.study.calibration_folds + history.study.final_folds) * fmean(refits)
    return max(0.0, total - sum(report.seconds for report in running))


def times_left(work: Sequence[float | None], slots: int, untimed: int) -> list[float | None]:
    """Studies get equal time, so one ends when each of the others has had as much or is done.

    `untimed` trainings have not shown their speed, and are taken to be as long as its own.
    """
    known = [each for each in work if each is not None]
    return [
        None if own is None else (sum(min(w, own) for w in known) + untimed * own) / slots
        for own in work
    ]
