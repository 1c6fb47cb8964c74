"""Real event files and a real MLflow store. W&B needs Ray, and is in test_on_ray.py."""

import io
import socket
import sys
import threading

import pytest
from rich.console import Console
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gcm_ray
from gcm_ray.store.run import find_run
from gcm_ray.sweeping import tracking
from gcm_ray.sweeping.in_process import InProcessSweep
from gcm_ray.sweeping.on_ray.trackers import TensorBoard
from tests.helpers import write_spec

SEARCH = {"lr": {"low": 1e-3, "high": 1e-2}, "classifier_lr": [1e-3, 1e-2]}


@pytest.fixture(autouse=True)
def no_settings_of_the_users(monkeypatch):
    for name, value in tracking.SILENCE.items():
        monkeypatch.setenv(name, value)
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"):
        monkeypatch.delenv(name, raising=False)


def test_a_sweep_that_is_cut_off_and_continued_has_one_run_a_job_with_every_epoch(tmp_path):
    methods = [{"name": "../a'b", "method": "tf-vaegan"}]
    keys = {"methods": methods, "search": SEARCH, "folds": 2, "pruning": "none"}
    spec = write_spec(tmp_path, track=["tensorboard", "mlflow"], **keys)
    sweep, console = InProcessSweep(spec), Console(file=io.StringIO())
    with tracking.tracking(sweep, console):
        reports = sweep.job_runner.run(job := sweep.scheduler.next_job())
        for _ in range(3):
            sweep.scheduler.on_report(job, next(reports))
    gcm_ray.sweep(spec, address="none")
    assert "failed" not in console.file.getvalue()

    from mlflow import MlflowClient

    (history,), track = find_run(None).read().histories.values(), tmp_path / "runs/spec/track"
    client = MlflowClient(f"sqlite:///{track}/mlflow/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("spec").experiment_id])
    names = [f"refit of trial {history.winner.trial}, seed 0", "trial 0", "trial 1"]
    assert sorted((run.info.run_name, run.info.status) for run in runs) == [
        (f"toy / ../a'b / {name}", "FINISHED") for name in names
    ]
    (folder,) = (track / "tensorboard/toy").iterdir()
    assert len(list(folder.iterdir())) == 3

    trial, (run,) = history.trials[0], (run for run in runs if run.info.run_name.endswith("l 0"))
    assert run.data.params == {name: str(value) for name, value in trial.params.items()}
    assert run.data.metrics["validation/AUSUC"] == pytest.approx(trial.score)
    losses = client.get_metric_history(run.info.run_id, "loss/plain/kl")
    assert [loss.step for loss in losses] == list(range(1, 9))
    assert [loss.value for loss in losses[4:]] == pytest.approx(trial.losses["plain/kl"])

    events = EventAccumulator(str(folder / "trial 0")).Reload()
    shown = {event.step: event.value for event in events.Scalars("ray/tune/loss/plain/kl")}
    assert shown == pytest.approx({loss.step: loss.value for loss in losses})
    assert b"classifier_lr" in b"".join(events.PluginTagToContent("hparams").values())


@pytest.mark.parametrize("fault", ["open", "log", "end", "hangs"])
def test_a_tracker_that_fails_or_hangs_is_reported_once_and_fails_no_trial(
    tmp_path, monkeypatch, capsys, fault
):
    released = threading.Event()
    if fault == "hangs":
        monkeypatch.setattr(tracking, "PATIENCE_SECONDS", 0.1)
        monkeypatch.setattr(TensorBoard, "log", lambda *_: released.wait())
    else:
        monkeypatch.setattr(TensorBoard, fault, lambda *_: socket.socket().send(b""))
    summary = gcm_ray.sweep(write_spec(tmp_path, track="tensorboard"), address="none")
    released.set()
    assert summary.missing == []
    assert capsys.readouterr().err.count("tensorboard failed") == 1


def test_nothing_is_tracked_unless_asked_for(tmp_path):
    gcm_ray.sweep(write_spec(tmp_path, methods=["gaussian"]), address="none")
    assert not (tmp_path / "runs/spec/track").exists()


def test_a_tracker_that_cannot_work_is_refused_before_training(tmp_path, monkeypatch):
    with pytest.raises(gcm_ray.UserError, match="wandb logs from Ray actors"):
        gcm_ray.sweep(write_spec(tmp_path, track="wandb"), address="none")
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(gcm_ray.UserError, match="pip install mlflow"):
        gcm_ray.sweep(write_spec(tmp_path, track="mlflow"), address="none")
    assert not (tmp_path / "runs").exists()
