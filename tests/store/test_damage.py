"""A damaged or missing file is made again by `sweep`, or named, and never replaces a good one."""

import os
import random
import shutil
import signal
import threading
from pathlib import Path

import pytest

import gcm_ray
from gcm_ray.errors import UserError
from gcm_ray.store.folder import Folder
from gcm_ray.store.lease import Lease
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import TINY, write_spec

METHODS = ["gaussian", "lisgan", {"name": "both", "gate": "gaussian", "stage_two": "lisgan"}]


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file.relative_to(folder): file.read_bytes() for file in files}


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


SPOILERS = {
    "cut": lambda file: file.write_bytes(file.read_bytes()[:-20]),
    "flipped": lambda file: file.write_bytes(flipped(file.read_bytes())),
    "gone": Path.unlink,
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    InProcessSweep(write_spec(folder, methods=METHODS), out=folder / "run").work()
    return folder, gcm_ray.summarize(folder / "run").results


@pytest.fixture
def run(original, tmp_path):
    shutil.copytree(original[0], tmp_path, dirs_exist_ok=True)
    return tmp_path / "run"


def sweep_again(run, *overrides):
    sweep = InProcessSweep(run.with_name("spec.yaml"), *overrides, out=run)
    jobs = sweep.work()
    sweep.scheduler.derive()
    return jobs


@pytest.mark.parametrize("how", SPOILERS)
def test_a_refits_files_are_named_then_made_again_and_best_is_kept(original, run, how):
    best, compared = (
        contents(run / "summary/best"),
        (run / "summary/comparisons.parquet").read_bytes(),
    )
    for file in run.glob("artifacts/*/*seed*/*"):
        SPOILERS[how](file)
    assert "The same sweep command rebuilds it" in gcm_ray.summarize(run).missing[0]
    assert contents(run / "summary/best") == best
    assert (run / "summary/comparisons.parquet").read_bytes() == compared
    assert [job.is_refit for job in sweep_again(run)] == [True, True]
    summary = gcm_ray.summarize(run)
    assert (summary.missing, summary.results) == ([], original[1])
    assert contents(run / "summary/best") == best


def test_a_run_without_any_artifacts_is_rebuilt_to_the_same_results(original, run):
    shutil.rmtree(run / "artifacts")
    assert len(sweep_again(run)) == 4
    summary = gcm_ray.summarize(run)
    assert (summary.missing, summary.results) == ([], original[1])


@pytest.mark.parametrize("kind", ["studies", "starts", "trials", "refits"])
def test_deleting_a_damaged_record_as_advised_works(original, run, kind):
    for name in sorted(file.name.split(".")[0] for file in (run / "records" / kind).iterdir()):
        shutil.rmtree(run / "records/index", ignore_errors=True)
        *older, file = sorted((run / "records" / kind).glob(f"{name}.*"))
        for each in older:
            each.unlink()
        SPOILERS["cut"](file)
        with pytest.raises(UserError, match=f"{file.name} is damaged.*delete it and repeat"):
            gcm_ray.status(run)
        file.unlink()
        gcm_ray.status(run)
        sweep_again(run)
    summary = gcm_ray.summarize(run)
    assert (summary.missing, summary.results) == ([], original[1])


def test_results_without_their_studys_record_are_not_adopted_under_other_settings(run):
    shutil.rmtree(run / "records/studies")
    with pytest.raises(UserError, match="with other settings"):
        sweep_again(run, "params.scaling=minmax")


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"{}"])
def test_a_damaged_lease_holds_nothing(run, content):
    (run / "lease.json").write_bytes(content)
    assert gcm_ray.status(run).state == "finished"
    with Lease(Folder.at(run)):
        assert gcm_ray.status(run).state.startswith("running")


@pytest.mark.parametrize("how", ["cut", "flipped"])
def test_a_damaged_resume_checkpoint_starts_its_trial_again(tmp_path, how):
    spec = write_spec(tmp_path, trials=1, params=TINY, checkpoint_every=1e-9)
    whole, broken = InProcessSweep(spec, out=tmp_path / "whole"), InProcessSweep(spec)
    whole.work(1)
    reports = broken.job_runner.run(broken.scheduler.next_job())
    next(reports), next(reports)
    (state,) = tmp_path.rglob("state.safetensors")
    SPOILERS[how](state)
    resumed = InProcessSweep(spec)
    resumed.work(1)
    assert resumed.histories[0].winner.metrics == whole.histories[0].winner.metrics


@pytest.fixture
def interruptible():
    """A shell's background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_during_an_upload_leaves_no_short_object(bucket, interruptible):
    folder, content, source = Folder.at(bucket("run")), bytes(200_000), random.Random(0)
    folder.write("first", content)
    for attempt in range(15):
        timer = threading.Timer(0.05 * source.random(), os.kill, (os.getpid(), signal.SIGINT))

        def write_until_stopped(attempt=attempt, timer=timer):
            timer.start()
            for number in range(2000):
                folder.write(f"{attempt}-{number}", content)

        with pytest.raises(KeyboardInterrupt):
            write_until_stopped()
    assert {entry.size for entry in folder.entries()} == {len(content)}
