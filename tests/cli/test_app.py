import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from gcm_ray.cli.app import app
from gcm_ray.store.run import find_run
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import REPOSITORY, TINY, write_spec

COMMAND = str(Path(sys.executable).with_name("gcm-ray"))


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def run(*arguments):
    return subprocess.run([COMMAND, *arguments], capture_output=True, text=True, check=False)


def test_the_quickstart_is_far_above_chance_and_free_of_rays_noise(tmp_path):
    cut = "--set=trials=2", "--set=seeds=1", "--set=folds=1"
    swept = run("sweep", REPOSITORY / "sweeps/quickstart.yaml", *cut)
    assert swept.returncode == 0, swept.stderr
    first, *progress, last = swept.stderr.splitlines()
    assert first.startswith("Writing to")
    assert last.startswith("For tables")
    assert all(line.startswith("digit-pairs / ") and "best AUSUC" in line for line in progress)

    summarized = run("summarize")
    assert (summarized.returncode, summarized.stdout) == (0, swept.stdout)
    results = pq.read_table(tmp_path / "runs/quickstart/summary/results.parquet").to_pylist()
    harmonic = [row["mean"] for row in results if row["metric"] == "H"]
    assert len(harmonic) == 4
    assert min(harmonic) > 60  # Chance is 1.


@pytest.mark.parametrize(("stop", "address"), [(signal.SIGINT, "local"), (signal.SIGKILL, "none")])
def test_a_stopped_refit_continues_to_the_weights_of_one_left_alone(tmp_path, stop, address):
    settings = {"checkpoint_every": 0.01, "resources": {"cpus": 1, "gpus": 0}}
    spec, out = (
        write_spec(tmp_path, trials=1, params=TINY | {"epochs": 100}, **settings),
        tmp_path / "runs/spec",
    )
    InProcessSweep(spec, out=tmp_path / "alone").work()
    InProcessSweep(spec).work(1)
    command = [COMMAND, "sweep", spec, "--address", address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as sweep:
        while not list(out.glob("checkpoints/*/*/state.safetensors")):
            assert sweep.poll() is None
            time.sleep(0.02)
        assert "Another sweep on this machine" in invoke("sweep", spec).stderr
        sweep.send_signal(stop)
        if stop == signal.SIGINT:
            assert "The same command continues" in sweep.stderr.read()
            assert sweep.wait() == 130
    assert "0/1" in invoke("status").stdout
    resumed = InProcessSweep(spec)
    reports = list(resumed.job_runner.run(job := resumed.scheduler.next_job()))
    assert job.is_refit
    assert reports[0].epoch > 1
    (alone,) = (tmp_path / "alone").rglob("model.safetensors")
    assert (out / job.artifacts / "model.safetensors").read_bytes() == alone.read_bytes()


def test_train_runs_one_configuration(tmp_path):
    spec = write_spec(tmp_path, methods=["gcm-cf", "gaussian"], search={"gp_lambda": [1, 10]})
    options = ["--method", "gcm-cf", "--address", "none"]
    trained = invoke("train", spec, *options, "--set", "params.latent_size=5")
    assert trained.exit_code == 0, trained.stderr
    history, _ = find_run(tmp_path / "runs/spec-train").read().histories.values()
    assert len(history.trials) == 1
    assert history.tested_refits[0].params["latent_size"] == 5


def test_a_study_without_a_result_exits_1(tmp_path):
    spec = write_spec(tmp_path, trials=1, params=TINY | {"lr": 1e12})
    swept = invoke("sweep", spec, "--address", "none")
    assert swept.exit_code == 1
    assert "no trial is complete" in swept.stdout


def test_a_dry_run_prints_the_plan_and_writes_nothing(tmp_path):
    result = invoke("sweep", REPOSITORY / "sweeps/zsl_all.yaml", "--dry-run", "--set", "trials=5")
    assert result.exit_code == 0
    assert "studies: 20, trials: 100, refits: 48" in result.stdout
    assert "gp_lambda in [1, 100] log" in result.stdout
    assert "residual_weight in [0, 1], first 0.3, within each trial" in result.stdout
    assert "to be downloaded" in result.stdout
    assert not list(tmp_path.iterdir())
    described = invoke("sweep", write_spec(tmp_path), "--dry-run").stdout
    assert "validation: 8 seen and 4 unseen classes" in described


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", "absent.yaml"], "absent.yaml: cannot be read"),
        (["sweep", "spec.yaml", "--set", "trails=2"], "did you mean 'trials'"),
        (["sweep", "spec.yaml", "--out", "spec.yaml"], "Check --out"),
        (["sweep", "spec.yaml", "--out", "nothing://x"], "Give a folder or an s3://"),
        (["sweep", "spec.yaml", "--address", "127.0.0.1:1"], "cannot join a Ray cluster"),
        (["status"], "There is no run"),
        (["summarize"], "There is no run"),
        (["summarize", "toy"], "is not a run"),
    ],
)
def test_a_mistake_exits_2_with_one_message(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(write_spec(tmp_path).parent)
    result = invoke(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert message in line


def test_version_prints_the_installed_version():
    result = invoke("--version")
    assert (result.exit_code, result.stdout) == (0, f"gcm-ray {version('gcm-ray')}\n")


def test_help_imports_nothing_heavy():
    code = "import sys, gcm_ray.cli.app; print({'torch', 'ray', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_status_and_summarize_import_neither_torch_nor_ray(tmp_path):
    InProcessSweep(write_spec(tmp_path, methods=["gaussian"])).work()
    code = "import sys, gcm_ray; gcm_ray.status(); gcm_ray.summarize(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "ray"} & set(modules)


def test_without_ray_a_sweep_gives_the_same_results_and_refuses_several_workers(tmp_path):
    spec = write_spec(tmp_path)
    InProcessSweep(spec, out=tmp_path / "stepped").work()
    refused = invoke("sweep", spec, "--address", "none", "--set", "resources.workers=2")
    assert (refused.exit_code, "runs one worker" in refused.stderr) == (2, True)
    swept = invoke("sweep", spec, "--address", "none")
    assert "Trials run one at a time, in this process" in swept.stderr
    assert (swept.exit_code, swept.stdout) == (0, invoke("summarize", tmp_path / "stepped").stdout)
