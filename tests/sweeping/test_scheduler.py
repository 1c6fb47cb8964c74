import json
from dataclasses import replace

import pytest

import gcm_ray
from gcm_ray.errors import UserError
from gcm_ray.report.rows import what_is_missing
from gcm_ray.store.lease import Lease
from gcm_ray.sweeping.in_process import InProcessSweep
from gcm_ray.sweeping.search.crashes import Crash
from tests.helpers import REPOSITORY, choices, write_spec, write_xlsa17, xlsa17_variables


@pytest.fixture
def spec(tmp_path):
    return write_spec(tmp_path, methods=["gaussian"], trials=3)


def test_a_broken_sweep_ends_as_an_unbroken_one(tmp_path):
    search = {"lr": {"low": 1e-3, "high": 0.1}, "residual_weight": {"low": 0, "high": 1}}
    spec = write_spec(tmp_path, trials=9, params={"hidden_size": 8, "epochs": 5}, search=search)
    unbroken = InProcessSweep(spec, out=tmp_path / "unbroken")
    unbroken.work()
    for _ in range(3):
        broken = InProcessSweep(spec)
        broken.work(2)
        broken.scheduler.next_job()  # Started, and never finished.
    broken = InProcessSweep(spec)
    assert len(broken.work()) == 9 - 6 + 1
    assert choices(broken.histories[0]) == choices(unbroken.histories[0])
    assert {trial.state for trial in broken.histories[0].trials.values()} == {"complete", "pruned"}


def test_extending_runs_only_what_is_new(spec):
    assert len(InProcessSweep(spec).work()) == 4
    assert InProcessSweep(spec).work() == []
    assert [job.seed for job in InProcessSweep(spec, "seeds=2").work()] == [1]
    assert {
        job.method.name for job in InProcessSweep(spec, "methods=[lisgan, gaussian]").work()
    } == {"lisgan"}
    longer = InProcessSweep(spec, "trials=20")
    assert [job.trial for job in longer.work() if not job.is_refit] == list(range(3, 20))
    (history,) = longer.histories
    assert [run.trial for run in history.tested_refits] == [history.winner.trial]


@pytest.mark.parametrize(
    ("override", "difference"),
    [
        ("params.scaling=minmax", "params.scaling was root and is now minmax"),
        ("search.ridge=[1]", r"search.ridge was .* and is now \[1.0\]"),
        ("seed=1", "seed was 0 and is now 1"),
        ("folds=2", "folds was 1 and is now 2"),
    ],
)
def test_a_changed_study_is_refused_with_the_difference(spec, override, difference):
    InProcessSweep(spec).work(1)
    with pytest.raises(UserError, match=difference + ".*new --out"):
        InProcessSweep(spec, override)


@pytest.mark.parametrize("methods", ["[gaussian]", "[gcm-cf]"])
def test_changed_data_is_refused_even_for_a_new_method(spec, methods):
    InProcessSweep(spec).work(1)
    write_xlsa17(spec.parent / "toy", *xlsa17_variables(seed=1))
    with pytest.raises(UserError, match=r"data.*new --out"):
        InProcessSweep(spec, f"methods={methods}")


def test_a_finite_space_is_tried_once_through(spec):
    sweep = InProcessSweep(
        spec, "trials=50", "search={ridge: [0.1, 1, 3], scaling: [root, minmax], pooling: [0, 1]}"
    )
    _, *trials, _ = sweep.work()  # Between the recipe's own trial and the refit.
    points = [str(job.values | scoring) for job in trials for scoring in job.scorings]
    assert len(points) == len(set(points)) == 12
    assert what_is_missing(sweep.histories[0]) == []


def test_studies_take_turns(tmp_path):
    scheduler = InProcessSweep(
        write_spec(tmp_path, methods=["lisgan", "tf-vaegan", "gaussian"])
    ).scheduler
    assert len({scheduler.next_job().method for _ in range(3)}) == 3


def test_refits_wait_for_the_last_trial(spec):
    sweep = InProcessSweep(spec)
    slow = sweep.scheduler.next_job()
    assert len(sweep.work()) == 2
    sweep.scheduler.on_report(slow, next(sweep.job_runner.run(slow)))
    assert [job.is_refit for job in sweep.work()] == [True]
    assert sweep.scheduler.is_finished


def test_a_trial_that_diverges_fails_and_the_sweep_goes_on(tmp_path):
    sweep = InProcessSweep(write_spec(tmp_path, search={"lr": [1e-3, 1e12]}))
    sweep.work()
    history = sweep.histories[0]
    assert history.trials[1].state == "failed"
    assert "not finite" in history.trials[1].error
    assert [run.trial for run in history.tested_refits] == [0]


def test_a_crash_uses_up_no_trial(spec):
    sweep = InProcessSweep(spec)
    sweep.scheduler.on_crash(sweep.scheduler.next_job(), Crash.of("ActorDiedError"))
    assert [job.trial for job in sweep.work(3)] == [0, 1, 2]
    assert {trial.state for trial in sweep.histories[0].trials.values()} == {"complete"}


def test_a_study_that_only_crashes_stops_early_and_is_tried_again_on_resume(spec):
    sweep = InProcessSweep(spec, "trials=10")
    while job := sweep.scheduler.next_job():
        sweep.scheduler.on_crash(job, Crash("KeyError"))
    assert sweep.scheduler.is_finished
    assert len(sweep.histories[0].trials) == 3
    assert "no trial is complete (KeyError)" in str(what_is_missing(sweep.histories[0]))
    resumed = InProcessSweep(spec, "trials=10")
    assert len(resumed.work()) == 11
    assert what_is_missing(resumed.run.read().histories[job_key(resumed)]) == []


def job_key(sweep):
    return sweep.histories[0].study.study


def test_a_job_that_ran_out_of_memory_waits_for_a_whole_device(spec):
    sweep = InProcessSweep(spec)
    crash = Crash.of("Traceback\ntorch.OutOfMemoryError: CUDA out of memory.")
    sweep.scheduler.on_crash(sweep.scheduler.next_job(), crash)
    again = sweep.scheduler.next_job()
    assert (again.trial, again.is_exclusive, sweep.scheduler.next_job()) == (0, True, None)
    sweep.scheduler.on_report(again, next(sweep.job_runner.run(again)))
    assert [job.is_exclusive for job in sweep.work()] == [False] * 3


def test_a_time_budget_ends_the_search_with_refits_and_is_not_spent_twice(tmp_path):
    spec = write_spec(tmp_path, methods=["tf-vaegan", "gaussian"], trials=50, time_budget=1e-6)
    sweep = InProcessSweep(spec)
    first, _, late = (sweep.scheduler.next_job() for _ in range(3))
    all(sweep.scheduler.on_report(first, report) for report in sweep.job_runner.run(first))
    assert not sweep.scheduler.on_report(late, next(sweep.job_runner.run(late)))
    resumed = InProcessSweep(spec)
    assert sorted(job.is_refit for job in resumed.work()) == [False, True, True]
    summary = gcm_ray.summarize()
    assert (summary.missing, [(row.trials, row.refits) for row in summary.rows]) == (
        [],
        [(2, 1), (1, 1)],
    )
    assert InProcessSweep(spec).work() == []
    assert len(InProcessSweep(spec, "time_budget=1h", "trials=4").work()) >= 2 + 3


def test_an_orphaned_workers_files_are_ignored(spec):
    first = InProcessSweep(spec)
    first.work(3)
    orphan = first.scheduler.next_job()
    second = InProcessSweep(spec)
    second.work()
    gcm_ray.summarize()
    best = spec.parent / "runs/spec/summary/best/toy/gaussian/model.safetensors"
    before = best.read_bytes()
    list(first.job_runner.run(replace(orphan, values=orphan.values | {"ridge": 9.0})))
    gcm_ray.summarize()
    assert best.read_bytes() == before


def test_status_counts_from_the_records(spec):
    sweep = InProcessSweep(spec)
    sweep.work(2)
    sweep.scheduler.next_job()
    (study,) = gcm_ray.status().studies
    assert (study.asked, study.complete, study.unfinished, study.refits) == (3, 2, 1, 0)
    assert study.best == sweep.histories[0].winner.score
    assert gcm_ray.status().state.startswith("stopped")
    with Lease(sweep.run.folder):
        assert gcm_ray.status().state.startswith("running on")
    InProcessSweep(spec).work()
    assert gcm_ray.status().state == "finished"


def test_the_published_experiment_runs_when_cut_down(tmp_path):
    toy = json.dumps([{"name": "toy", "path": str(write_xlsa17(tmp_path / "toy"))}])
    small = "params={epochs: 1, hidden_size: 8, latent_size: 4, synthetic_per_class: 90}"
    InProcessSweep(REPOSITORY / "sweeps/zsl_paper.yaml", f"datasets={toy}", small, "seeds=1").work()
    summary = gcm_ray.summarize()
    assert summary.missing == []
    assert summary.rows[-1].setup_cells[:3] == ["paper", "literal (gcm-cf)", "softmax (tf-vaegan)"]


def test_only_a_row_that_trains_is_marked_as_averaged(tmp_path):
    keys = {"methods": ["tf-vaegan", "gaussian"], "average_every": 3, "resources": {"workers": 2}}
    histories = InProcessSweep(write_spec(tmp_path, **keys)).histories
    assert [history.study.recipe for history in histories] == ["fast, averaged", "fast"]
