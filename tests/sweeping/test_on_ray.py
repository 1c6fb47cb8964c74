"""Whole sweeps on a real local Ray."""

import os
import re
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import ray

import gcm_ray
from gcm_ray.store.run import find_run
from gcm_ray.sweeping.in_process import InProcessSweep
from gcm_ray.sweeping.search.crashes import Crash
from tests.helpers import (
    REPOSITORY,
    TINY,
    choices,
    documented,
    needs_real_data,
    write_spec,
    write_true_shapes,
    write_xlsa17,
    xlsa17_variables,
)

pytestmark = pytest.mark.usefixtures("local_ray")

METHODS = [
    "gcm-cf",
    "tf-vaegan",
    "gaussian",
    {"name": "both", "gate": "gcm-cf", "stage_two": "tf-vaegan"},
]
SERIAL = {
    "methods": METHODS,
    "search": {
        "gp_lambda": {"low": 1, "high": 100, "log": True},
        "latent_size": [4, 8],
        "lr": {"low": 1e-3, "high": 0.3, "log": True},
        "ridge": {"low": 0.01, "high": 10, "log": True},
        "residual_weight": [0.3, 0.6],
    },
    "trials": 7,
    "folds": 2,
    "seeds": 2,
    "resources": {"max_concurrent": 1, "gpus": 0, "cpus": 1},
}


def histories(out):
    return list(find_run(out).read().histories.values())


@pytest.fixture(scope="module")
def finished(tmp_path_factory, local_ray):
    folder = tmp_path_factory.mktemp("finished")
    assert gcm_ray.sweep(write_spec(folder, **SERIAL), out=folder / "run").missing == []
    gcm_ray.summarize(folder / "run")
    return folder


def test_the_same_seed_gives_the_same_scores(finished, tmp_path):
    gcm_ray.sweep(finished / "spec.yaml", out=tmp_path / "again")
    for first, second in zip(
        histories(finished / "run"), histories(tmp_path / "again"), strict=True
    ):
        assert choices(first) == choices(second)
        assert [run.metrics for run in first.tested_refits] == [
            run.metrics for run in second.tested_refits
        ]


def test_noise_for_test_features_changes_no_score_and_no_choice(finished, tmp_path):
    images, splits = xlsa17_variables()
    test = np.r_[splits["test_seen_loc"], splits["test_unseen_loc"]].ravel() - 1
    images["features"][:, test] = 50 * np.random.default_rng(1).normal(size=(24, len(test)))
    write_xlsa17(tmp_path / "toy", images, splits)
    gcm_ray.sweep(write_spec(tmp_path, **SERIAL), out=tmp_path / "run")
    gcm_ray.summarize(tmp_path / "run")
    for real, noisy in zip(histories(finished / "run"), histories(tmp_path / "run"), strict=True):
        assert choices(real) == choices(noisy)
        assert [r.metrics for r in real.tested_refits] != [
            r.metrics for r in noisy.tested_refits
        ] or not real.study.seeds
    best = [file for file in (finished / "run/summary/best").rglob("*") if file.is_file()]
    assert len(best) == 14
    for file in best:
        assert file.read_bytes() == (tmp_path / file.relative_to(finished)).read_bytes()


def test_lambda_latent_size_omega_and_openness_are_in_the_parquet_results(finished):
    trials = pq.read_table(finished / "run/summary/trials.parquet").to_pandas()
    ours = trials[trials.method == "gcm-cf"]
    assert (len(ours), ours.gp_lambda.nunique(), set(ours.latent_size)) == (
        7,
        6,
        {4, 8},
    )  # Trial 1 repeats.
    assert set(trials.state) == {"complete", "pruned"}

    rows = pq.read_table(finished / "run/summary/evaluations.parquet").to_pandas()
    assert not rows.duplicated([c for c in rows if c not in ("value", "chosen")]).any()
    validation = rows[
        (rows.method == "gcm-cf") & (rows.split == "validation") & (rows.metric == "H")
    ]
    assert validation.groupby("trial").openness.nunique().tolist() == [3] * 7
    full = validation[validation.openness == validation.openness.max()]
    chosen = full[full.chosen].set_index("trial")
    assert (chosen.value > full.groupby("trial").value.max() - 5).all()  # Its peak is smoothed.
    assert chosen.omega.tolist() == ours.omega.tolist()

    test = rows[(rows.split == "test") & rows.chosen]
    means = test[test.openness == test.openness.max()].groupby(["method", "metric"]).value
    results = pq.read_table(finished / "run/summary/results.parquet").to_pandas()
    results = results.set_index(["method", "metric"]).sort_index()
    np.testing.assert_allclose(results[["mean", "std"]], means.agg(["mean", "std"]), atol=1e-9)


def test_the_manuals_own_method_reaches_the_workers(tmp_path):
    (spec,), (code,) = (documented("docs/own-method.md", kind) for kind in ("yaml", "python"))
    (tmp_path / "spec.yaml").write_text(spec)
    (tmp_path / "bilinear.py").write_text(code)
    summary = gcm_ray.sweep(tmp_path / "spec.yaml")
    assert summary.missing == []
    assert summary.rows[1].statistics["H"].mean > 60  # Chance is 1.


def test_a_combination_has_its_gates_margins_and_its_own_classes(finished):
    gate, *_, both = (history for history in histories(finished / "run") if history.study.is_row)
    assert both.tested_refits[0].metrics["AUROC"] == gate.tested_refits[0].metrics["AUROC"]
    assert both.tested_refits[0].metrics["AUSUC"] != gate.tested_refits[0].metrics["AUSUC"]
    assert (both.winner.gate, both.winner.stage_two) == ("direct (gcm-cf)", "softmax (tf-vaegan)")


def test_too_many_workers_are_refused_before_any_trial(tmp_path):
    resources = {"workers": int(ray.cluster_resources()["CPU"]) + 1, "gpus": 0}
    spec = write_spec(tmp_path, resources=resources, params={"batch_size": 5000})
    with pytest.raises(gcm_ray.UserError, match=r"spec\.yaml: resources\.workers"):
        gcm_ray.sweep(spec, out=tmp_path / "run")
    assert not list(tmp_path.rglob("*.parquet"))


def assert_nothing_is_reserved():
    for _ in range(100):
        groups = [g for g in ray.util.placement_group_table().values() if g["state"] != "REMOVED"]
        if not groups and ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"]:
            return
        time.sleep(0.2)
    pytest.fail(f"still reserved: {groups}")


TUNE_ACTOR = "Trainable"
TWO_WORKERS = {"workers": 2, "gpus": 0, "cpus": 1, "max_concurrent": 1}


def test_a_two_worker_sweep_prunes_as_one_worker_does_and_leaves_nothing_reserved(
    finished, tmp_path
):
    spec = write_spec(tmp_path, **SERIAL | {"methods": ["gcm-cf"], "resources": TWO_WORKERS})
    assert gcm_ray.sweep(spec, out=tmp_path / "run").missing == []
    assert_nothing_is_reserved()
    together = histories(tmp_path / "run")[0].trials
    alone = histories(finished / "run")[0].trials
    states = {index: trial.state for index, trial in together.items()}
    assert states == {index: trial.state for index, trial in alone.items()}
    assert set(states.values()) == {"complete", "pruned"}
    for index, trial in together.items():
        assert trial.pruning_scores == pytest.approx(alone[index].pruning_scores, abs=0.5)
        assert trial.score == pytest.approx(alone[index].score, abs=0.5)
    assert together[0].losses["plain/loss"] == pytest.approx(
        alone[0].losses["plain/loss"], rel=1e-3
    )


@pytest.mark.parametrize(
    ("victim", "workers"), [(TUNE_ACTOR, 1), (TUNE_ACTOR, 2), ("RayTrainWorker", 2)]
)
def test_a_killed_process_costs_no_trial_and_leaves_nothing_reserved(
    tmp_path, capfd, victim, workers
):
    resources = TWO_WORKERS | {"workers": workers}
    spec = write_spec(
        tmp_path,
        resources=resources,
        params=TINY | {"epochs": 40 // workers**2},
        pruning="none",
        search={"gp_lambda": [1, 10]},
    )

    def kill_after_the_first_trial():
        while not list(tmp_path.glob("run/records/starts/*-00001.*")):
            time.sleep(0.05)
        actors = ray._private.state.actors(actor_state_name="ALIVE").values()
        os.kill(next(a["Pid"] for a in actors if victim in a["ActorClassName"]), 9)

    threading.Thread(target=kill_after_the_first_trial, daemon=True).start()
    assert gcm_ray.sweep(spec, out=tmp_path / "run").missing == []
    printed = capfd.readouterr()
    assert "trial 1 crashed" in printed.err
    assert printed.out == ""
    assert [trial.state for trial in histories(tmp_path / "run")[0].trials.values()] == [
        "complete"
    ] * 2
    assert_nothing_is_reserved()


PREEMPTED_METHOD = """
import time
from pathlib import Path

import ray


class Preempted(Bilinear):
    def terms(self, x, labels):
        log_path = Path({log_path!r})
        with log_path.open("a") as log:
            log.write("step\\n")
        if len(log_path.read_text().split()) == {preempted_step}:
            raise ray.exceptions.RayActorError(preempted=True)
        time.sleep(0.02)
        return super().terms(x, labels)
"""


def test_a_preempted_one_worker_trial_resumes_from_its_checkpoint_exactly_once(tmp_path):
    """Tune itself retries an error that has `preempted` set, whatever `max_failures` is."""
    (code,) = documented("docs/own-method.md", "python")
    epoch_count = 30
    log_path = tmp_path / "steps.log"
    subclass = PREEMPTED_METHOD.format(log_path=str(log_path), preempted_step=epoch_count)
    (tmp_path / "preempted.py").write_text(code + subclass)
    spec = write_spec(
        tmp_path,
        methods=[{"name": "preempted", "source": "preempted.py:Preempted"}],
        params={"epochs": epoch_count, "batch_size": 180},  # One step an epoch.
        trials=1,
        checkpoint_every=0.01,
        resources={"gpus": 0, "cpus": 1},
    )
    assert gcm_ray.sweep(spec, out=tmp_path / "run").missing == []
    assert len(list((tmp_path / "run/errors").rglob("*.txt"))) == 1
    # The trial and the refit take `epoch_count` steps each. Without a checkpoint, a third is lost.
    assert 2 * epoch_count < len(log_path.read_text().split()) < 3 * epoch_count


def test_a_workers_error_is_reported_and_tried_again_later(tmp_path):
    spec = write_spec(tmp_path, methods=["gaussian"], trials=1)
    (tmp_path / "run").mkdir()
    (tmp_path / "run/artifacts").write_text("A file is in the way.")
    summary = gcm_ray.sweep(spec, out=tmp_path / "run")
    assert not summary.has_every_result
    assert "no trial is complete (NotADirectoryError" in summary.missing[0]
    traceback = Path(re.search(r"its traceback is in (.*)\)", summary.missing[0])[1]).read_text()
    assert "in write_artifacts" in traceback
    (tmp_path / "run/artifacts").unlink()
    assert len(InProcessSweep(spec, out=tmp_path / "run").work()) == 2


def test_an_error_on_one_of_two_workers_keeps_its_whole_traceback(tmp_path, monkeypatch):
    (code,) = documented("docs/own-method.md", "python")
    (tmp_path / "faulty.py").write_text(f"""{code}

class Faulty(Bilinear):
    def terms(self, x, labels):
        import torch.distributed

        if torch.distributed.get_rank() == 1:
            raise KeyError("a mistake")
        return super().terms(x, labels)
""")
    monkeypatch.setattr(Crash, "tries", 1)
    methods = [{"name": "faulty", "source": "faulty.py:Faulty"}]
    spec = write_spec(tmp_path, methods=methods, params={}, trials=1, resources=TWO_WORKERS)
    summary = gcm_ray.sweep(spec, out=tmp_path / "run")
    assert "no trial is complete (KeyError: 'a mistake'" in summary.missing[0]
    (file,) = (tmp_path / "run/errors").rglob("*.txt")
    functions = re.findall(r", in (\w+)$", file.read_text(), re.MULTILINE)
    assert {"_train", "step", "update", "terms"} <= set(functions)


def test_a_trial_that_runs_out_of_memory_is_tried_alone_and_the_sweep_goes_on(tmp_path):
    params = {key: value for key, value in TINY.items() if key != "hidden_size"}
    search, resources = {"hidden_size": [16, 10**14]}, {"cpus": 1, "gpus": 0}
    spec, before = (
        write_spec(tmp_path, params=params, search=search, resources=resources),
        set(ray.util.placement_group_table()),
    )
    summary = gcm_ray.sweep(spec)
    assert summary.has_every_result
    assert "can't allocate memory" in summary.missing[0]
    groups = [
        group for name, group in ray.util.placement_group_table().items() if name not in before
    ]
    assert {group["bundles"][0]["CPU"] for group in groups} == {1, ray.cluster_resources()["CPU"]}


@needs_real_data
def test_zsl_all_runs_on_the_four_true_shapes(tmp_path):
    names = write_true_shapes(tmp_path / "data", size=64)
    cut = [
        "trials=1",
        "seeds=1",
        "folds=1",
        "params.epochs=1",
        "params.hidden_size=32",
        "params.components=32",
    ]
    gcm_ray.sweep(REPOSITORY / "sweeps/zsl_all.yaml", overrides=cut)
    summary = gcm_ray.summarize()
    assert summary.missing == []
    assert [row.dataset for row in summary.rows] == [name for name in names for _ in range(6)]
    for row in summary.rows:  # Random features: more than this would be a leak.
        assert row.statistics["H"].mean < 6


@pytest.mark.parametrize("workers", [1, 2])
def test_the_open_set_quickstart_is_far_above_chance(workers):
    cut = ["trials=2", "class_splits=1", "params.epochs=6", f"resources.workers={workers}"]
    cut += ["folds=1"] if workers > 1 else []
    gcm_ray.sweep(REPOSITORY / "sweeps/osr_quickstart.yaml", overrides=[*cut, "resources.gpus=0"])
    summary = gcm_ray.summarize()
    assert (summary.missing, len(summary.rows)) == ([], 7)
    assert min(row.statistics["F1"].mean for row in summary.rows) > 60  # Chance is under 15.


def wandb_records(file):
    """It is a LevelDB log, and these fit in its first block."""
    from wandb.proto.wandb_internal_pb2 import Record

    rest = file.read_bytes()[7:]
    while rest:
        end = 7 + int.from_bytes(rest[4:6], "little")
        yield Record.FromString(rest[7:end])
        rest = rest[end:]


def test_averaged_workers_are_named_in_the_table_and_followed_by_wandb(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")  # After Ray's start, as on a cluster.
    keys = {"methods": ["tf-vaegan"], "trials": 1, "average_every": 3, "track": "wandb"}
    summary = gcm_ray.sweep(spec := write_spec(tmp_path, resources=TWO_WORKERS, **keys))
    assert (summary.missing, summary.rows[0].recipe) == ([], "fast, averaged")
    with pytest.raises(gcm_ray.UserError, match="average_every was 3 and is now unset"):
        gcm_ray.sweep(spec, overrides=["resources.workers=1"])

    runs = {}
    for file in tmp_path.glob("runs/spec/track/wandb/wandb/offline-run-*/*.wandb"):
        records = [*wandb_records(file)]
        (run,) = (record.run for record in records if record.HasField("run"))
        items = (item for record in records for item in record.history.item)
        runs[run.display_name] = [i.value_json for i in items if "loss/plain/kl" in i.nested_key]
    assert sorted(runs) == [
        f"toy / tf-vaegan / {n}" for n in ("refit of trial 0, seed 0", "trial 0")
    ]
    (history,) = histories(tmp_path / "runs/spec")
    logged = [*map(float, runs["toy / tf-vaegan / trial 0"])]
    assert logged == history.trials[0].losses["plain/kl"]
