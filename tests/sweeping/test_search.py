"""Folds, scorings of one training, closed forms, and studies that share their trainings."""

from collections import Counter
from statistics import fmean
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gcm_ray
from gcm_ray.choice import choose
from gcm_ray.inference.judging import judge
from gcm_ray.methods.zsl import GcmCf
from gcm_ray.methods.zsl.gcm_cf_params import GcmCfParams
from gcm_ray.spec.space import Choice, Range, Space
from gcm_ray.store.artifacts import read_outcomes
from gcm_ray.sweeping.in_process import InProcessSweep
from gcm_ray.sweeping.search.first_steps import first_step
from gcm_ray.sweeping.search.pruning import expected_folds, pruning_folds
from gcm_ray.training.trainer import Trainer
from tests.helpers import TINY, choices, count_trainings, write_spec

LAMBDA = {"gp_lambda": {"low": 1, "high": 100}}
WEIGHT = {"residual_weight": {"low": 0, "high": 1}}
BASELINES = ["softmax", "openmax", "max-logit", "energy", "mahalanobis", "relative-mahalanobis"]
BASELINES += ["knn"]


def summary_table(name):
    return pq.read_table(f"{gcm_ray.summarize().folder}/{name}.parquet").to_pylist()


def test_the_recipe_stays_unless_the_folds_show_a_better_one():
    recipe = [40, 50, 60]
    assert choose({0: recipe, 1: [46, 48, 59]}, 1) == 0  # A lead of 1 ± 2.5.
    assert choose({0: recipe, 1: [46, 48, 59], 2: [40.4, 50.5, 60.6]}, 1) == 2
    assert choose({0: recipe, 1: [52, 52, 63]}, 1) == 1  # A lead of 5.7 ± 3.2.
    assert choose({0: recipe, 1: [39, 49, 59]}, -1) == 1
    assert choose({0: [40], 1: [40.1]}, 1) == 1
    assert choose({3: recipe, 2: recipe, 5: [40, 50, 59]}, 1) == 2


@pytest.mark.parametrize("deals", [1, 2, 4])
def test_dealing_the_same_classes_again_does_not_make_a_small_lead_steady(deals):
    recipe = [50] * 5 * deals
    assert choose({0: recipe, 1: [50, 50.2, 50.6, 51, 51.2] * deals}, 1) == 0
    assert choose({0: recipe, 1: [50.4, 50.5, 50.6, 50.7, 50.8] * deals}, 1) == 1


@given(st.lists(st.lists(st.floats(0, 100), min_size=3, max_size=3), min_size=1, max_size=6))
def test_the_choice_is_never_below_the_recipe(scores):
    assert fmean(scores[choose(dict(enumerate(scores)), 1)]) >= fmean(scores[0])


def test_a_trial_may_stop_after_one_two_and_four_folds():
    assert [*map(pruning_folds, (1, 2, 3, 5, 10))] == [(), (1,), (1, 2), (1, 2, 4), (1, 2, 4, 8)]
    assert expected_folds(5, min_folds=1) == pytest.approx(1 + 1 / 3 + 2 / 9 + 1 / 27)
    assert expected_folds(5, min_folds=4) == pytest.approx(4 + 1 / 3)


def test_every_trial_gets_a_fold_and_only_promising_ones_get_more(tmp_path):
    sweep = InProcessSweep(
        write_spec(tmp_path, search={"lr": {"low": 1e-4, "high": 0.1}}, trials=9, folds=3)
    )
    sweep.work()
    trials = sweep.histories[0].trials
    assert {(t.state, len(t.fold_scores)) for t in trials.values()} >= {
        ("complete", 3),
        ("pruned", 1),
    }
    for trial in trials.values():
        assert trial.score == pytest.approx(fmean(trial.fold_scores))
        assert trial.score == pytest.approx(trial.metrics["AUSUC"])
        assert (trial.state == "complete") == (len(trial.fold_scores) == 3)


@pytest.mark.parametrize(
    ("keys", "folds"),
    [({}, [10, 10]), ({"recipe": "paper"}, [1, 1]), ({"datasets": ["digit-pairs"]}, [5, 10])],
)
def test_auto_takes_more_folds_where_they_are_cheap(tmp_path, keys, folds):
    spec = write_spec(tmp_path, methods=["tf-vaegan", "gaussian"], folds="auto", **keys)
    assert [history.study.folds for history in InProcessSweep(spec).histories] == folds


def test_the_refit_trains_on_every_image_and_takes_the_folds_scale(tmp_path):
    sweep = InProcessSweep(write_spec(tmp_path, methods=["gaussian"], trials=1, folds=4))
    *_, job = sweep.work()
    (history,), data = sweep.histories, sweep.datasets["toy"]
    train = sweep.job_runner.folds.get(job, job.folds - 1).train
    assert train.shape.images == len(data.development.samples.labels)
    raw = judge(Trainer(job.method.load(), job.values, train, 0).fit(), data.test.features)[
        "margin"
    ]
    mean, std = history.winner.scales["margin"]
    stored = read_outcomes(history.folder, history.tested_refits[0])["margin"]
    np.testing.assert_allclose(stored, (raw - mean) / std, atol=1e-5)


def test_seeds_share_a_calibration_which_a_restart_continues(tmp_path, monkeypatch):
    spec = open_set(tmp_path, ["softmax"], trials=1, folds=2, seeds=2, checkpoint_every=1e-9)
    trainings = count_trainings(monkeypatch)
    (unbroken := InProcessSweep(spec, "params.epochs=2", out=tmp_path / "unbroken")).work()
    assert len(trainings) == 2 + 4 + 2
    monkeypatch.setattr("gcm_ray.training.resuming.MAX_SHARE_OF_TIME", 1e9)
    (broken := InProcessSweep(spec, "params.epochs=2")).work(1)
    reports = broken.job_runner.run(broken.scheduler.next_job())
    next(report for report in reports if report.place == (2, 2))
    trainings.clear()
    (resumed := InProcessSweep(spec, "params.epochs=2")).work()
    assert len(trainings) == 1 + 2
    results = ([r.metrics for r in s.histories[0].tested_refits] for s in (resumed, unbroken))
    assert next(results) == next(results)
    assert not list(tmp_path.rglob("state.safetensors"))


def test_a_trial_continues_in_its_second_fold_as_if_unbroken(tmp_path):
    spec = write_spec(tmp_path, search=LAMBDA | WEIGHT, trials=3, folds=3, checkpoint_every=1e-9)
    (unbroken := InProcessSweep(spec, out=tmp_path / "unbroken")).work()
    (broken := InProcessSweep(spec)).work(2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gcm_ray.training.resuming.MAX_SHARE_OF_TIME", 1e9)
        reports = broken.job_runner.run(broken.scheduler.next_job())
        next(report for report in reports if report.place == (1, 3))
    resumed = InProcessSweep(spec)
    reports = list(resumed.job_runner.run(job := resumed.scheduler.next_job()))
    assert reports[0].place == (1, 3)
    all(resumed.scheduler.on_report(job, report) for report in reports)
    resumed.work()
    assert choices(resumed.histories[0]) == choices(unbroken.histories[0])


def test_parameters_that_follow_training_train_nothing(tmp_path, monkeypatch):
    trainings = count_trainings(monkeypatch)
    search = {"residual_weight": [0, 0.3, 0.6, 1], "shortlist": [1, 5]}
    InProcessSweep(write_spec(tmp_path, search=search, trials=24, folds=2)).work()
    assert len(trainings) == 2 + 4 + 1  # The folds, the calibration and the refit.
    lines = [line for line in summary_table("scorings") if line["trial"] == 1]
    assert len({(s["residual_weight"], s["shortlist"]) for s in lines if s["fold"] == 0}) == 8
    assert len([line for line in lines if line["fold"] == 1]) == 1 + 4  # The better half goes on.
    (trial,) = [t for t in summary_table("trials") if (t["method"], t["trial"]) == ("gcm-cf", 1)]
    assert fmean(line["score"] for line in lines if line["chosen"]) == pytest.approx(trial["score"])
    assert not list(tmp_path.rglob("state.safetensors"))


def test_closed_forms_are_searched_before_any_network_trains(tmp_path):
    search = LAMBDA | {"ridge": [0.003, 0.03, 30], "pooling": [0, 0.9]}
    sweep = InProcessSweep(write_spec(tmp_path, search=search, trials=4, folds=2))
    jobs = sweep.work()
    assert [job.method.name for job in jobs] == ["gaussian"] * 2 + ["gcm-cf"] * 5
    closed = next(h for h in sweep.histories if h.study.method == "gcm-cf: closed form")
    best = max(closed.trials.values(), key=lambda trial: trial.score)
    for job in jobs[3:6]:
        assert all(job.values[name] == best.params[name] for name in ("ridge", "pooling"))
    assert Counter(t["method"] for t in summary_table("trials"))["gcm-cf: closed form"] == 2
    assert [row.method for row in gcm_ray.summarize().rows] == [
        "gcm-cf",
        "gcm-cf: without counterfactuals",
    ]


def test_a_closed_form_drops_nothing_on_fewer_than_four_folds(tmp_path):
    search = {"shrinkage": {"low": 0.01, "high": 100, "log": True}, "ridge": {"low": 1, "high": 99}}
    spec = write_spec(tmp_path, methods=["gaussian"], params={}, search=search, trials=7, folds=5)
    (sweep := InProcessSweep(spec)).work()
    trials = sweep.histories[0].trials.values()
    assert {len(trial.fold_scores) for trial in trials} == {4, 5}
    assert {len(scores) for trial in trials for scores in trial.scoring_scores} == {4, 5}


def test_a_network_keeps_the_recipes_features_until_a_step_tries_the_closed_forms(tmp_path):
    search = {"epochs": [6, 7], "components": [1, 2, 2048], "ridge": [0.003, 0.03]}
    params = {"hidden_size": 8, "batch_size": 32}
    spec = write_spec(tmp_path, params=params, search=search, trials=5, folds=2)
    with mock.patch.dict(GcmCf.recipe_table, components=(1, 1)):
        (sweep := InProcessSweep(spec)).work()
    closed, network = map(sweep.recorder.history, sweep.plan.studies)
    assert closed.ranked[0].params["components"] == 2048
    *stepped, sampled = [
        (t.params["components"], t.params["epochs"]) for t in network.current_trials
    ]
    assert [components for components, _ in stepped] == [1, 1, 2048, 2048]
    assert sampled not in stepped


def steps_from(trials, hints, **dimensions):
    """Takes each earlier trial's values and folds' scores."""
    records = [SimpleNamespace(params=values, fold_scores=scores) for values, scores in trials]
    history = SimpleNamespace(ranked=sorted(records, key=lambda r: -fmean(r.fold_scores)), sign=1)
    space = Space(GcmCfParams, start := GcmCf.recipe("fast", "CUB"), dimensions)
    return [first_step(history, start, space, place, hints) for place in range(4)]


def test_a_search_over_epochs_starts_by_changing_one_value_of_the_best_trial():
    space = {"epochs": Choice((2, 6, 7)), "beta": Range(0.01, 100.0, log=True)}
    space["shrinkage"] = Choice((0.3, 1.0, 3.0))
    best = {"beta": 0.25, "epochs": 6, "shrinkage": 3.0}
    trials = [(best | {"shrinkage": 1.0}, [40, 50]), (best, [41, 50])]
    assert steps_from(trials, {}, **space) == [
        best | {"beta": pytest.approx(0.05)},
        best | {"epochs": 7},
        best | {"shrinkage": 1.0},
        None,
    ]
    assert steps_from(trials, {"shrinkage": 0.3}, **space)[2] == best | {"shrinkage": 0.3}
    assert steps_from(trials, {}, beta=space["beta"]) == [None] * 4
    hinted = steps_from(trials, {"shrinkage": 0.3}, shrinkage=space["shrinkage"])
    assert hinted == [{"shrinkage": 0.3}, None, None, None]


@pytest.mark.parametrize(("scores", "epochs"), [([42, 49], 6), ([41, 51], 16)])
def test_later_steps_take_more_epochs_only_if_those_were_shown_better(scores, epochs):
    trials = [({"epochs": 6, "lr": 0.1}, [40, 50]), ({"epochs": 16, "lr": 0.1}, scores)]
    steps = steps_from(trials, {}, epochs=Choice((6, 16)), lr=Choice((0.1, 0.2)))
    assert steps[1] == {"epochs": epochs, "lr": 0.2}


@given(st.lists(st.integers(1, 50), min_size=3, max_size=3), st.booleans(), st.booleans())
def test_a_neighbour_lies_in_its_range_and_is_of_its_kind(numbers, is_whole, log):
    low, value, high = sorted(numbers if is_whole else map(float, numbers))
    neighbour = Range(low, high, log).neighbour(value)
    assert low <= neighbour <= high
    assert type(neighbour) is type(value)
    assert is_whole or (neighbour == value) == (low == high)


def open_set(tmp_path, methods, **keys):
    params = {"epochs": 1, "width": 4}
    keys |= {"task": "osr", "datasets": ["digits"], "class_splits": 1, "methods": methods}
    return write_spec(tmp_path, params=params, **keys)


def test_seven_baselines_share_each_training_and_get_what_they_would_alone(tmp_path, monkeypatch):
    (
        alone := InProcessSweep(open_set(tmp_path, ["knn"], trials=2, folds=2), out=tmp_path / "a")
    ).work()
    trainings = count_trainings(monkeypatch)
    (together := InProcessSweep(open_set(tmp_path, BASELINES, trials=2, folds=2))).work()
    assert len(trainings) == 2 + 4 + 1  # The folds, the calibration and the refit.
    knn = [next(h for h in s.histories if h.study.method == "knn") for s in (alone, together)]
    assert knn[0].tested_refits[0].metrics == knn[1].tested_refits[0].metrics
    assert not list(tmp_path.rglob("state.safetensors"))


def test_on_pixels_only_trial_1_tries_many_scorings(tmp_path, monkeypatch):
    trainings = count_trainings(monkeypatch)
    sweep = InProcessSweep(open_set(tmp_path, ["gcm-cf"], trials=3))
    jobs = sweep.work(2)
    assert len({str(scoring) for scoring in jobs[1].scorings}) == 1 + 128
    assert len(trainings) == 1
    assert len(sweep.scheduler.next_job().scorings) == 2 + 10


def test_studies_that_share_try_the_same_trainings_and_never_two_at_once(tmp_path, monkeypatch):
    trainings = count_trainings(monkeypatch)
    sweep = InProcessSweep(open_set(tmp_path, BASELINES[:3], trials=5, pruning="none"))
    while jobs := list(iter(sweep.scheduler.next_job, None)):  # As on a large cluster.
        assert len({job.shared_as for job in jobs}) == len(jobs)
        for job in jobs:
            all(sweep.scheduler.on_report(job, report) for report in sweep.job_runner.run(job))
    assert sweep.scheduler.is_finished
    studies = [history for history in sweep.histories if not history.parts]
    rates = [{trial.params["lr"] for trial in history.trials.values()} for history in studies]
    assert rates[0] == rates[1] == rates[2]
    assert len(trainings) == len(rates[0]) + len({h.winner.params["lr"] for h in studies})


@pytest.mark.parametrize("own", ["", "after_training = frozenset({'residual_weight'})"])
def test_a_users_subclass_shares_a_training_only_if_it_says_so(tmp_path, monkeypatch, own):
    (tmp_path / "mine.py").write_text(
        "from gcm_ray.methods.zsl.gcm_cf import GcmCf, GcmCfParams\n"
        f"class Params(GcmCfParams):\n    {own or 'pass'}\n"
        "class Mine(GcmCf):\n    params_type = Params\n"
    )
    trainings, methods = count_trainings(monkeypatch), [{"name": "m", "source": "mine.py:Mine"}]
    search = {"residual_weight": [0, 0.3, 1]}
    InProcessSweep(
        write_spec(tmp_path, methods=methods, search=search, trials=9, pruning="none")
    ).work()
    assert len(trainings) == (1 if own else 3) + 1


def test_with_both_weights_at_zero_the_row_without_counterfactuals_is_the_same(tmp_path):
    off = {"residual_weight": 0, "transfer_weight": 0}
    methods = ["gcm-cf", {"name": "none", "method": "gcm-cf", "params": off}]
    spec = write_spec(
        tmp_path, methods=methods, params=TINY | {"lr": 0.03, "residual_weight": 1}, trials=1
    )
    (sweep := InProcessSweep(spec)).work()
    margins = {
        h.study.method: read_outcomes(h.folder, h.tested_refits[0])["margin"]
        for h in sweep.histories
    }
    np.testing.assert_allclose(margins["none"], margins["none: without counterfactuals"], atol=1e-4)
    assert not np.allclose(margins["gcm-cf"], margins["gcm-cf: without counterfactuals"], atol=1e-3)


def test_a_worker_keeps_folds_only_within_its_budget(tmp_path, monkeypatch):
    sweep = InProcessSweep(write_spec(tmp_path, methods=["gaussian"], folds=4))
    job, folds = sweep.scheduler.next_job(), sweep.job_runner.folds
    first = folds.get(job, 0)
    monkeypatch.setattr("gcm_ray.training.fold_cache.MAX_BYTES", 1.5 * first.train.nbytes)
    assert [folds.get(job, number) is first for number in (1, 0, 1, 2, 0)] == [
        False,
        True,
        *[False] * 3,
    ]
