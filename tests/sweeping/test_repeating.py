"""The same run, swept again under another protocol or with a wider search."""

import json
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import gcm_ray
from gcm_ray.errors import UserError
from gcm_ray.report.edges import at_edges
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import write_spec

ORDER = [("method", "ascending"), ("metric", "ascending")]
COMBINED = ["gcm-cf", "gaussian", {"name": "both", "gate": "gcm-cf", "stage_two": "gaussian"}]
OPEN_SET = {"task": "osr", "datasets": ["digits"], "class_splits": 1, "methods": ["softmax"]}
OPEN_SET |= {"params": {"epochs": 1, "width": 4}}


def results(run):
    summary = gcm_ray.summarize(run)
    assert summary.missing == []
    return summary.results.sort_by(ORDER).to_pylist()


@pytest.mark.parametrize("keys", [{"methods": COMBINED}, OPEN_SET], ids=["zsl", "osr"])
@pytest.mark.parametrize("change", ["omega={keep_seen: 0.9}", "openness=[0.01]", "omega=[-1, 0.5]"])
def test_another_protocol_trains_nothing_and_gives_what_a_new_run_does(tmp_path, keys, change):
    spec, run = write_spec(tmp_path, folds=2, **keys), tmp_path / "runs/spec"
    InProcessSweep(spec).work()
    before = results(run)
    assert gcm_ray.sweep(spec, overrides=[change]).missing == []  # Without Ray, since all is done.
    InProcessSweep(spec, change, out=tmp_path / "new").work()
    assert results(run) == results(tmp_path / "new")
    for old in run.glob("summary/best/*/*/model.json"):
        new = tmp_path / "new" / old.relative_to(run)
        assert json.loads(old.read_text()) == json.loads(new.read_text())
    for name in ("evaluations.parquet", "comparisons.parquet"):
        old, new = (pq.read_table(f / "summary" / name) for f in (run, tmp_path / "new"))
        assert len(old) == len(new)
    gcm_ray.sweep(spec)
    assert results(run) == before


def test_another_objective_refits_only_if_the_winner_changes(tmp_path):
    search = {"shrinkage": {"low": 0.01, "high": 100, "log": True}}
    spec = write_spec(tmp_path, methods=["gaussian"], search=search, trials=8, pruning="none")
    (sweep := InProcessSweep(spec)).work()
    refitted, changes = {sweep.histories[0].winner.trial}, 0
    for objective in ("CVb", "U", "AUROC", "AUSUC"):
        jobs = (sweep := InProcessSweep(spec, f"objective={objective}")).work()
        (history,) = sweep.histories
        scores = [history.sign * trial.metrics[objective] for trial in history.trials.values()]
        assert history.sign * history.winner.score == max(scores)
        is_new = history.winner.trial not in refitted
        assert [(job.is_refit, job.trial) for job in jobs] == [
            (True, history.winner.trial)
        ] * is_new
        refitted.add(history.winner.trial)
        changes += is_new
        assert gcm_ray.summarize().missing == []
    assert changes


def test_a_trial_whose_outcomes_are_lost_runs_again_under_a_new_protocol(tmp_path):
    spec = write_spec(tmp_path, methods=["gaussian"], trials=3)
    (sweep := InProcessSweep(spec)).work()
    (history,) = sweep.histories
    loser = next(trial for trial in history.trials.values() if trial is not history.winner)
    (history.folder / loser.artifacts).delete()
    assert InProcessSweep(spec).work() == []
    assert [job.trial for job in InProcessSweep(spec, "omega=[0]").work()] == [loser.trial]
    assert gcm_ray.summarize().missing == []


@pytest.mark.parametrize("keys", [{"methods": ["tf-vaegan"]}, OPEN_SET], ids=["zsl", "osr"])
def test_a_widened_range_keeps_its_trials_and_a_narrowed_one_is_refused(tmp_path, keys):
    spec = write_spec(tmp_path, search={"lr": {"low": 1e-3, "high": 2e-3}}, **keys)
    InProcessSweep(spec).work()
    wider = "search.lr.high=0.5"
    assert InProcessSweep(spec, wider).work() == []
    jobs = [job for job in InProcessSweep(spec, wider, "trials=5").work() if not job.is_refit]
    assert [job.trial for job in jobs] == [2, 3, 4]
    assert max(job.values["lr"] for job in jobs) > 2e-3
    assert [row.trials for row in gcm_ray.summarize().rows] == [5]
    with pytest.raises(UserError, match=r"search\.lr was .*0\.5.* and is now .*new --out"):
        InProcessSweep(spec)


def test_a_winner_at_an_end_that_can_move_is_pointed_out(tmp_path):
    search = {"ridge": {"low": 10, "high": 1000, "log": True}, "pooling": {"low": 0, "high": 1}}
    (sweep := InProcessSweep(write_spec(tmp_path, methods=["gaussian"], search=search))).work()
    (history,) = sweep.histories
    assert history.study.open_ends == ["ridge.low", "ridge.high"]
    for ridge, advice in ((990.0, 1), (500.0, 0)):
        params = history.trials[1].params | {"ridge": ridge, "pooling": 1.0}
        history.trials[1] = replace(history.trials[1], params=params, fold_scores=[100.0])
        assert len(lines := list(at_edges(history))) == advice
        assert all("ridge of 990 is at the high end" in line for line in lines)


def test_a_failed_trial_stays_in_the_results_under_a_new_protocol(tmp_path):
    spec = write_spec(tmp_path, methods=["tf-vaegan"], search={"lr": [1e-3, 1e12]})
    InProcessSweep(spec).work()
    assert InProcessSweep(spec, "omega=[0]").work() == []
    trials = pq.read_table(f"{gcm_ray.summarize().folder}/trials.parquet")
    assert trials["state"].to_pylist() == ["complete", "failed"]
