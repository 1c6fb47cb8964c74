"""What each release stored still opens. tests/fixtures/make.py wrote these files."""

import json
import re
import zipfile
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import pytest
import safetensors.torch

import gcm_ray
from gcm_ray.errors import UserError
from gcm_ray.inference.classifier import Classifier
from gcm_ray.store import migrations
from gcm_ray.store.run import find_run
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import REPOSITORY

RUNS = ["zsl", "osr", "paper", "stopped"]
RELEASED_RUNS = [(1, run) for run in RUNS] + [(2, run) for run in (*RUNS, "features")]
FINISHED_RUNS = [(number, run) for number, run in RELEASED_RUNS if run != "stopped"]


@pytest.fixture
def format_version():
    return 1


@pytest.fixture
def expected(format_version, tmp_path, monkeypatch):
    """What the release said of each run. Its files are in the working directory."""
    zipfile.ZipFile(REPOSITORY / f"tests/fixtures/format-{format_version}.zip").extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


def assert_same_predictions(actual, expected):
    assert actual == expected | {"margin": pytest.approx(expected["margin"], abs=1e-3)}


def stored(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file: file.read_bytes() for file in files if "summary" not in file.parts}


@pytest.mark.parametrize(("format_version", "run"), RELEASED_RUNS)
def test_a_run_gives_the_same_status_and_results_and_is_left_as_it_was(
    expected, format_version, run, tmp_path
):
    then, before = expected[run], stored(tmp_path / run)
    status = asdict(gcm_ray.status(run))
    assert {key: status[key] for key in then["status"]} == then["status"]
    cannot_continue = "only 0.1.0 can continue" in gcm_ray.status(run).state
    assert cannot_continue == ((format_version, run) == (1, "stopped"))
    assert gcm_ray.summarize(run).results.to_pylist() == then["results"]
    assert gcm_ray.check_data(then["data"]).facts[1] == then["fingerprint"]
    assert stored(tmp_path / run) == before


@pytest.mark.parametrize(("format_version", "run"), FINISHED_RUNS)
def test_checkpoints_give_the_same_predictions(expected, format_version, run):
    then = expected[run]
    gcm_ray.summarize(run)
    assert then["predictions"]
    for method, columns in then["predictions"].items():
        for folder in (f"{run}-best/{method}", f"{run}/summary/best/{then['data']}/{method}"):
            now = gcm_ray.predict(folder, then["data"], trust_code=True).to_pydict()
            assert ("seen_class" in now) == (run in ("osr", "features"))
            if format_version == 1:
                now.pop("seen_class", None)
            assert_same_predictions(now, columns)


@pytest.mark.parametrize("format_version", [2])
@pytest.mark.parametrize("run", ["zsl", "osr", "features"])
def test_checkpoints_keep_their_calibration_and_preprocessing(expected, run):
    source = "new-photos" if run == "features" else expected[run]["data"]
    assert expected[run]["calibrated_predictions"]
    for method, columns in expected[run]["calibrated_predictions"].items():
        table = gcm_ray.predict(f"{run}-best/{method}", source, keep_seen=0.9, trust_code=True)
        assert_same_predictions(table.select(list(columns)).to_pydict(), columns)


@pytest.mark.parametrize("run", RUNS)
def test_a_run_of_the_older_protocol_is_refused_untouched_and_still_summarizes(
    expected, run, tmp_path
):
    before = stored(tmp_path / run)
    with pytest.raises(
        UserError, match=r"release 0\.1\.0, whose refits left out a tenth.*new --out"
    ):
        gcm_ray.sweep(f"{run}.yaml", out=run)
    assert stored(tmp_path / run) == before
    assert gcm_ray.summarize(run).results.to_pylist() == expected[run]["results"]


def test_a_joint_summary_credits_each_release_and_says_that_their_protocols_differ(
    expected, tmp_path
):
    InProcessSweep("zsl.yaml", "folds=2", out="new").work()
    gcm_ray.summarize("zsl", "new", out="both")
    page = (tmp_path / "both/report.html").read_text()
    assert re.search(r"gcm-ray 0\.1\.0[^(]*\(trials: 1, refits: 1\)", page)
    assert f"gcm-ray {version('gcm-ray')}" in page
    assert re.search(r"chosen differently: .*nine tenths.*folds 2", page)


@pytest.mark.parametrize("format_version", [2])
def test_a_format_2_run_continues_unless_its_method_has_changed(expected):
    sweep = InProcessSweep("stopped.yaml", out="stopped")
    (job,) = sweep.work(1)
    assert (job.trial, sweep.scheduler.studies[job.study].history.trials[0].state) == (
        0,
        "complete",
    )
    with pytest.raises(UserError, match=r"method version was 1 and is now 2.*new --out"):
        gcm_ray.sweep("features.yaml", out="features", address="none")


@pytest.mark.parametrize("format_version", [2])
def test_only_a_format_1_checkpoint_may_lack_later_tensors(expected):
    path = "features-best/knn/model.safetensors"
    tensors = safetensors.torch.load(Path(path).read_bytes())
    del tensors["score_scales"]
    safetensors.torch.save_file(tensors, path)
    with pytest.raises(UserError, match=r"is damaged.*score_scales"):
        gcm_ray.predict("features-best/knn", "photos")


@pytest.mark.parametrize("format_version", [2])
def test_a_format_2_checkpoint_takes_new_classes(expected, tmp_path):
    (tmp_path / "new.csv").write_text("new" + ",0.5" * 4)
    gcm_ray.adapt("zsl-best/gaussian", "adapted", attributes="new.csv")
    assert Classifier.load("adapted").gate.class_names[-1] == "new"
    assert gcm_ray.predict("adapted", "plants", keep_seen=0.9)["seen"].to_numpy().any()


def test_cut_off_weights_without_a_checksum_are_named(expected, tmp_path):
    history = next(iter(find_run("zsl").read().histories.values()))
    weights = tmp_path / "zsl" / history.tested_refits[0].checkpoint["model.safetensors"]
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "is damaged" in gcm_ray.summarize("zsl").missing[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method_version": 99}, "holds version 99 of gcm-cf.*Upgrade"),
        ({"method_version": 1}, "holds version 1 of gcm-cf, which this gcm-ray cannot run"),
        ({"format": 99}, "written by a newer gcm-ray"),
        ({"params": {}}, r"model\.json is damaged.*params\."),
        ({"shape": None}, r"model\.json is damaged"),
    ],
)
def test_a_checkpoint_that_cannot_be_run_is_refused(expected, tmp_path, change, message):
    config = tmp_path / "zsl-best/gcm-cf/model.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UserError, match=message):
        gcm_ray.predict(config.parent, "plants")


def test_a_step_gives_an_older_checkpoint_its_new_parameter(expected, tmp_path, monkeypatch):
    before = gcm_ray.predict("zsl-best/gaussian", "plants")
    config = json.loads((path := tmp_path / "zsl-best/gaussian/model.json").read_text())
    del config["params"]["doubt"]
    path.write_text(json.dumps(config | {"method_version": 0}))
    step = {("zsl", "gaussian", 0): lambda c: c | {"params": c["params"] | {"doubt": 0.0}}}
    monkeypatch.setattr(migrations, "METHOD_STEPS", migrations.METHOD_STEPS | step)
    assert gcm_ray.predict("zsl-best/gaussian", "plants") == before


def test_a_checkpoint_says_what_it_lacks_for_new_classes_and_keep_seen(expected, tmp_path):
    old = next(Path(gcm_ray.summarize("zsl").folder).glob("best/*/gaussian"))
    shape = Classifier.load(old).gate.method.shape
    (tmp_path / "new.csv").write_text("new" + ",0.5" * shape.attributes)
    with pytest.raises(UserError, match=r"0\.1\.0 does not hold the seen classes' means"):
        gcm_ray.adapt(old, tmp_path / "new", attributes=tmp_path / "new.csv")
    with pytest.raises(UserError, match="--keep-seen needs held-out images' margins"):
        gcm_ray.predict(old, [[1.0] * shape.features], keep_seen=0.9)
