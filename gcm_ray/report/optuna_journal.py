"""Exports the studies as a journal for optuna-dashboard, and ranks their parameters."""

import json
import warnings
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import optuna
from optuna import distributions
from optuna.storages.journal import BaseJournalBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from gcm_ray.store.history import History
from gcm_ray.store.records import TrialRecord

# Importances compare the best tenth of the trials with the rest, and fewer would rank by chance.
MIN_TRIALS, MIN_TRIALS_PER_PARAMETER = 20, 5
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}

optuna.logging.set_verbosity(optuna.logging.WARNING)


class _Lines(BaseJournalBackend):
    """Optuna's own file would be flushed to disk once per trial, and cannot be in a bucket."""

    def __init__(self) -> None:
        self.logs: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> Iterable[dict[str, Any]]:
        return self.logs[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.logs += logs


def _distribution(searched: Any) -> distributions.BaseDistribution:
    if isinstance(searched, list):
        return distributions.CategoricalDistribution(searched)
    return (
        distributions.IntDistribution
        if type(searched["low"]) is int
        else distributions.FloatDistribution
    )(**searched)


def _trial(record: TrialRecord, space: dict[str, distributions.BaseDistribution]) -> FrozenTrial:
    active = {name: space[name] for name in space if name not in record.idle}
    trial = optuna.trial.create_trial(
        state=_STATES[record.state],
        # A pruned trial's score covers fewer folds or epochs, so it has only intermediate values.
        value=record.score if record.state == "complete" else None,
        params={name: record.params[name] for name in active},
        distributions=active,
        intermediate_values=dict(enumerate(record.pruning_scores)),
        user_attrs={"trial": record.trial, **record.diagnostics}
        | ({"error": record.error} if record.error else {}),
    )
    assert trial.datetime_complete is not None
    trial.datetime_start = trial.datetime_complete - timedelta(seconds=record.seconds)
    return trial


def trials_for_importance(history: History) -> int:
    return max(MIN_TRIALS, MIN_TRIALS_PER_PARAMETER * len(history.searched))


class Journal:
    """Collects studies in memory, in the format of Optuna's journal."""

    def __init__(self) -> None:
        self._lines = _Lines()
        self._storage = JournalStorage(self._lines)

    def add(self, history: History) -> dict[str, float]:
        """Returns the study's importances, highest first, if it has enough complete trials."""
        taken = optuna.get_all_study_names(self._storage)
        name = history.label + (f" #{len(taken)}" if history.label in taken else "")
        direction = StudyDirection.MAXIMIZE if history.sign > 0 else StudyDirection.MINIMIZE
        study = optuna.create_study(storage=self._storage, study_name=name, direction=direction)
        space = {name: _distribution(searched) for name, searched in history.searched.items()}
        trials = [_trial(record, space) for _, record in sorted(history.trials.items())]
        for trial in trials:
            self._storage.create_new_trial(self._storage.get_study_id_from_name(name), trial)
        scores = [trial.value for trial in trials if trial.state == TrialState.COMPLETE]
        if len(scores) < trials_for_importance(history) or len(set(scores)) < 2 or len(space) < 2:
            return {}
        with warnings.catch_warnings(action="ignore"):
            return optuna.importance.get_param_importances(study)

    def __bytes__(self) -> bytes:
        return "".join(json.dumps(log) + "\n" for log in self._lines.logs).encode()
