from statistics import fmean

import numpy as np
import optuna
import pytest

from gcm_ray.report.html import charts
from gcm_ray.report.html.page import StudySection
from gcm_ray.report.optuna_journal import Journal
from gcm_ray.report.paired_scores import pair_scores
from gcm_ray.store.folder import Folder
from gcm_ray.store.history import History
from gcm_ray.store.records import StudyRecord, TrialRecord


def make_trial(number, state, fold_scores, pruning_scores=()):
    return TrialRecord(
        study="study",
        attempt=1,
        trial=number,
        params={"gp_lambda": 1.0 + number},
        state=state,
        seconds=1.0,
        score=fmean(fold_scores) if len(fold_scores) else None,
        fold_scores=list(fold_scores),
        pruning_scores=list(pruning_scores),
    )


@pytest.fixture
def history(tmp_path):
    """Fold 1 is the hardest, and trial 1 beats the winner on it."""
    study = StudyRecord(
        study="study",
        attempt=1,
        task="osr",
        dataset="toy",
        method="gcm-cf",
        position=0,
        recipe="fast",
        objective="AUROC",
        trials=4,
        seeds=1,
        definition={"search.gp_lambda": {"low": 1.0, "high": 100.0, "log": True}},
        versions={},
    )
    trials = [
        make_trial(0, "complete", [90, 94, 98], [90, 92]),
        make_trial(1, "pruned", [91], [91]),
        make_trial(2, "pruned", [88, 92], [88, 90]),
        make_trial(3, "failed", []),
    ]
    return History(study, Folder.at(tmp_path), trials=dict(enumerate(trials)))


def test_history_and_slices_compare_trials_on_their_shared_folds(history):
    history_chart, slice_chart = StudySection(history, {}).progress
    for chart in (history_chart, slice_chart):
        heights = [charts.BOTTOM - dot.y for dot in chart.dots]
        point_height = heights[1] - heights[0]
        assert point_height > 0
        assert heights[2] - heights[0] == pytest.approx(-2 * point_height, abs=0.2)
        assert chart.dots[1].hint == "trial 1, 1 of 3 folds: 91.00; the winner: 90.00"


def test_the_journal_has_no_final_value_for_a_pruned_trial(history, tmp_path):
    journal = Journal()
    journal.add(history)
    (tmp_path / "optuna.log").write_bytes(bytes(journal))
    backend = optuna.storages.journal.JournalFileBackend(str(tmp_path / "optuna.log"))
    study = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(backend))
    assert [trial.value for trial in study.trials] == [94, None, None, None]
    assert study.trials[2].intermediate_values == {0: 88, 1: 90}


@pytest.mark.parametrize("seed", range(10))
def test_a_paired_difference_does_not_depend_on_the_difficulty_of_the_folds(seed):
    random = np.random.default_rng(seed)
    difficulties = random.uniform(50, 90, random.integers(2, 9))
    offset = random.normal()
    reference = make_trial(0, "complete", difficulties)
    for fold_count in range(1, len(difficulties) + 1):
        trial = make_trial(1, "pruned", difficulties[:fold_count] + offset)
        assert pair_scores(trial, reference).difference == pytest.approx(offset)


def test_with_one_fold_a_pruned_trial_is_compared_at_its_pruning_step():
    reference = make_trial(0, "complete", [90], [60, 80])
    pruned = make_trial(1, "pruned", [62], [62])
    assert pair_scores(pruned, reference).difference == 2
    assert pair_scores(make_trial(2, "complete", [87], [70, 85]), reference).difference == -3
    assert pair_scores(pruned, make_trial(0, "complete", [90])) is None
