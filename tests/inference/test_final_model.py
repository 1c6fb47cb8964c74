"""The checkpoint in `best/` knows every class, and its threshold holds on new images."""

import json
from pathlib import Path

import numpy as np
import pytest

import gcm_ray
from gcm_ray.data.folds import places_in_class
from gcm_ray.errors import UserError
from gcm_ray.inference.classifier import Classifier
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import count_trainings, make_clustered_features

FRESH_COUNT = 100  # Of each class.
ONE_TRIAL = ("trials=1", "seeds=1", "openness=[0.9]")
CLOSED_FORM = "methods=[relative-mahalanobis]"


def build_data(directory, class_sizes, seed=0, size=48, separation=1.0, **options):
    """Builds `directory/mine`. Returns new features and names, with a last class that it lacks."""
    directory.mkdir(exist_ok=True)
    sizes = np.array([*class_sizes, 0])
    features, labels = make_clustered_features(sizes + FRESH_COUNT, size, seed, separation)
    is_fresh = places_in_class(labels) >= sizes[labels]
    names = np.array([f"class {label:02d}" for label in labels])
    np.savez(directory / "input.npz", features=features[~is_fresh], labels=names[~is_fresh])
    gcm_ray.build_data(directory / "input.npz", directory / "mine", seed=seed, **options)
    return features[is_fresh], names[is_fresh]


def run_sweep(directory, *overrides):
    sweep = InProcessSweep(directory / "mine/mine.yaml", *overrides, out=directory / "run")
    sweep.scheduler.derive()
    sweep.work()
    return sweep


def load_final_models(directory, *overrides):
    for history in run_sweep(directory, *ONE_TRIAL, *overrides).histories:
        if not history.parts:
            config_path = history.tested_refits[0].final_checkpoint["model.json"]
            yield history.study.method, Classifier.load((directory / "run" / config_path).parent)


def summarize(directory):
    summary = gcm_ray.summarize(directory / "run")
    return summary, Path(summary.folder, "best/mine")


def read_config(checkpoint):
    return json.loads((checkpoint / "model.json").read_text())


@pytest.mark.parametrize(
    "class_sizes", [[3] * 24, [300, 3, 3, 3, 30, 30, 30, 30, 30, 30]], ids=["few", "imbalanced"]
)
def test_keep_seen_holds_on_new_images_in_the_mean_over_classes(class_sizes, tmp_path):
    kept, accepted = {}, {}
    for seed in range(4):
        directory = tmp_path / str(seed)
        features, names = build_data(directory, class_sizes, seed, size=96, separation=0.7)
        is_known = names != names[-1]
        methods = "methods=[relative-mahalanobis, knn]"
        for method, classifier in load_final_models(directory, methods):
            is_seen = classifier.predict(features, keep_seen=0.95)["seen"].to_numpy()
            kept.setdefault(method, []).append(is_seen[is_known].mean())
            accepted.setdefault(method, []).append(is_seen[~is_known].mean())
    assert len(kept) == 2
    for method in kept:
        assert 0.92 < np.mean(kept[method]) < 0.99, method
    assert np.mean(accepted["relative-mahalanobis"]) < 0.5


def test_images_far_from_every_class_are_rejected_with_few_images_a_class(tmp_path):
    features, _ = build_data(tmp_path, [3] * 40, size=96, separation=0.4)
    ((_, classifier),) = load_final_models(tmp_path, CLOSED_FORM, "params.scaling=none")
    assert not classifier.predict(3 * features[-FRESH_COUNT:])["seen"].to_numpy().any()


def test_the_checkpoint_learns_every_image_and_the_tested_refit_stays_beside_it(tmp_path):
    class_sizes = [12] * 7 + [2]
    features, names = build_data(tmp_path, class_sizes)
    run_sweep(tmp_path, "trials=1", "seeds=2", CLOSED_FORM)
    summary, best = summarize(tmp_path)
    checkpoint = best / "relative-mahalanobis"
    assert read_config(checkpoint)["shape"]["images"] == sum(class_sizes)
    assert read_config(checkpoint / "evaluated")["shape"]["seen"] == 5
    table = gcm_ray.predict(checkpoint, features, keep_seen=0.95).to_pandas()
    is_known = names != names[-1]
    assert (table.seen_class == names)[is_known].mean() > 0.98
    assert table.seen[is_known].mean() > 0.85
    assert table.seen[~is_known].mean() < 0.1

    notes = []
    gcm_ray.predict(checkpoint, tmp_path / "mine", out=tmp_path / "test.csv", report=notes.append)
    assert any("evaluated" in note for note in notes)
    for metric, value in gcm_ray.score(tmp_path / "test.csv").items():
        assert value == pytest.approx(summary.rows[0].statistics[metric].mean), metric

    run_sweep(tmp_path, "trials=1", "seeds=2", CLOSED_FORM, "omega=[-0.25]")
    summarize(tmp_path)
    for directory, seen_count in ((checkpoint, 8), (checkpoint / "evaluated", 5)):
        config = read_config(directory)
        assert (config["omega"], config["shape"]["seen"]) == (-0.25, seen_count)


def test_classes_that_the_user_named_as_unseen_stay_unknown(tmp_path):
    build_data(tmp_path, [8] * 5, unseen=["class 01"])
    run_sweep(tmp_path, *ONE_TRIAL, CLOSED_FORM)
    checkpoint = summarize(tmp_path)[1] / "relative-mahalanobis"
    assert "class 01" not in read_config(checkpoint)["class_names"]
    assert not (checkpoint / "evaluated").exists()


def test_a_restart_keeps_the_final_model_that_it_had_trained(tmp_path, monkeypatch):
    build_data(tmp_path, [10] * 5)
    overrides = [*ONE_TRIAL, "methods=[softmax]", "folds=2", "params.epochs=2"]
    ((_, expected),) = load_final_models(tmp_path, *overrides)
    monkeypatch.setattr("gcm_ray.training.resuming.MAX_SHARE_OF_TIME", 1e9)
    arguments = tmp_path / "mine/mine.yaml", *overrides, "checkpoint_every=1e-9"
    interrupted = InProcessSweep(*arguments, out=tmp_path / "again")
    interrupted.work(1)
    job = interrupted.scheduler.next_job()
    reports = interrupted.job_runner.run(job)
    next(report for report in reports if report.place == (job.final_folds, 2))
    trainings = count_trainings(monkeypatch)
    InProcessSweep(*arguments, out=tmp_path / "again").work()
    assert len(trainings) == job.folds - job.final_folds - 1
    (config_path,) = (tmp_path / "again").rglob("final/model.json")
    features = make_clustered_features([3])[0]
    assert Classifier.load(config_path.parent).predict(features) == expected.predict(features)


@pytest.mark.parametrize(("class_count", "fraction"), [(2, None), (3, None), (5, 0)])
def test_data_without_unknown_classes_gives_a_classifier_and_a_remark(
    class_count, fraction, tmp_path
):
    features, names = build_data(tmp_path, [20] * class_count, unseen_share=fraction)
    run_sweep(tmp_path, *ONE_TRIAL, "methods=[gcm-cf]", "params.epochs=1", "params.hidden_size=8")
    summary, best = summarize(tmp_path)
    remarks = " ".join(summary.rows[0].remarks)
    assert "unknown images are accepted was not measured" in remarks
    assert ("none could be held out" in remarks) == (class_count == 2)
    assert "AUROC" not in summary.rows[0].statistics
    predictions = np.array(gcm_ray.predict(best / "gcm-cf", features)["prediction"].to_pylist())
    is_known = names != names[-1]
    assert (predictions == names)[is_known].mean() > 0.85
    assert (predictions[~is_known] == "unknown").mean() > 0.85
    gcm_ray.predict(best / "gcm-cf", tmp_path / "mine", out=tmp_path / "test.csv")
    recorded = summary.rows[0].statistics["F1"].mean
    assert gcm_ray.score(tmp_path / "test.csv")["F1"] == pytest.approx(recorded)


def test_two_classes_refuse_an_objective_that_needs_unknown_images(tmp_path):
    build_data(tmp_path, [10, 10])
    with pytest.raises(UserError, match=r"AUROC needs at least 3 seen classes, got 2"):
        run_sweep(tmp_path, "objective=AUROC")


def test_a_zero_shot_checkpoint_learns_every_class_and_takes_new_ones(tmp_path):
    rng = np.random.default_rng(0)
    attributes = rng.normal(size=(21, 5)).round(3)
    attributes /= np.linalg.norm(attributes, axis=1, keepdims=True)
    labels = np.repeat(np.arange(21), 10)
    features = (attributes @ rng.normal(size=(5, 16)))[labels] + 0.2 * rng.normal(size=(210, 16))
    names = np.array([f"class {label:02d}" for label in labels])
    lines = [f"class {n:02d},{','.join(map(str, row))}\n" for n, row in enumerate(attributes)]
    header = "class,a,b,c,d,e\n"
    (tmp_path / "old.csv").write_text(header + "".join(lines[:20]))
    (tmp_path / "new.csv").write_text(header + lines[20])
    np.savez(tmp_path / "input.npz", features=features[:200], labels=names[:200])
    gcm_ray.build_data(tmp_path / "input.npz", tmp_path / "mine", attributes=tmp_path / "old.csv")
    methods = "methods=[gaussian, gcm-cf, {name: both, gate: gaussian, stage_two: gcm-cf}]"
    run_sweep(tmp_path, *ONE_TRIAL, methods, "folds=2", "params={epochs: 1, hidden_size: 8}")
    summary, best = summarize(tmp_path)
    recorded = {row.method: row.statistics["H"].mean for row in summary.rows}
    for method in ("gaussian", "gcm-cf", "both"):
        table = gcm_ray.predict(best / method, features, top=30).to_pandas()
        assert table.seen.all()
        assert (table.prediction == names)[:200].mean() > 0.95
        assert set(table.filter(like="top_").iloc[0]) == set(names[:200])
        gcm_ray.predict(best / method, tmp_path / "mine", out=tmp_path / "test.csv")
        assert gcm_ray.score(tmp_path / "test.csv")["H"] == pytest.approx(recorded[method])

        gcm_ray.adapt(best / method, tmp_path / method, attributes=tmp_path / "new.csv")
        table = gcm_ray.predict(tmp_path / method, features, keep_seen=0.95).to_pandas()
        assert (table.prediction == names)[200:].mean() >= 0.8
        assert (table.prediction == names)[:200].mean() > 0.85
    assert read_config(best / "gaussian")["adaptations"] == []
    assert read_config(tmp_path / "gaussian")["adaptations"] == ["new classes: 1"]
    assert read_config(tmp_path / "gaussian")["class_names"] == list(np.unique(names))
