import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import f1_score

import gcm_ray
from gcm_ray.data.builtin.vision import load_images
from gcm_ray.inference.classifier import Classifier
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import choices

DIGITS = load_images(None, "digits")
SEEN, UNKNOWN = [[0, 1, 2, 3], [0, 1, 2, 3], [2, 3, 4]], [[4, 5, 6, 7], [8, 9], [0, 9]]


def arrays():
    parts = {"train": DIGITS.development.samples, "test": DIGITS.test}
    return {f"x_{name}": part.features[:, 0].copy() for name, part in parts.items()} | {
        f"y_{name}": part.labels for name, part in parts.items()
    }


def write(folder, data=None, **entry):
    folder.mkdir(exist_ok=True)
    np.savez(folder / "mine.npz", **data or arrays())
    spec = {
        "task": "osr",
        "datasets": [
            {"name": "mine", "path": "mine.npz", "seen": SEEN, "unknown": UNKNOWN} | entry
        ],
        "methods": ["gcm-cf", "openmax"],
        "params": {"image_size": 8, "width": 8, "decoder_width": 8, "epochs": 3},
        "trials": 3,
        "folds": 2,
        "seeds": 1,
    }
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return folder / "spec.yaml"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("open-set")
    sweep = InProcessSweep(write(folder), out=folder / "run")
    jobs = sweep.work()
    return sweep, jobs, gcm_ray.summarize(folder / "run"), folder / "run/summary"


def test_three_splits_train_twice_and_make_one_row(finished):
    _, jobs, summary, folder = finished
    assert len(jobs) == 2 * 2 * (3 + 1)
    assert summary.missing == []
    assert [(row.method, row.trials, row.refits) for row in summary.rows] == [
        ("gcm-cf", 3, 3),
        ("gcm-cf: without counterfactuals", 3, 3),
        ("gcm-cf: counterfactual distance alone", 3, 3),
        ("openmax", 3, 3),
    ]
    assert summary.rows[0].statistics["AUROC"] != summary.rows[1].statistics["AUROC"]
    assert "| F1 | F1\\_PR | AUROC |" in (folder / "tables.md").read_text()
    figures = {str(file.relative_to(folder / "figures")) for file in folder.rglob("*.png")}
    assert figures == {"mine/openness.png", "mine/gcm-cf/counterfactuals.png"}
    trials = pq.read_table(folder / "trials.parquet").to_pandas()
    ours = trials[trials.method == "gcm-cf"]
    assert ours.groupby("class_split").gp_lambda.nunique().tolist() == [2, 2, 2]  # Trial 1 repeats.


@pytest.mark.parametrize("method", ["gcm-cf", "openmax"])
@pytest.mark.parametrize("split", range(3))
def test_a_splits_checkpoint_gives_its_recorded_f1_on_its_own_unknown_classes(
    finished, method, split
):
    folder, data = finished[3], arrays()
    rows = np.isin(data["y_test"], SEEN[split] + UNKNOWN[split])
    classifier = Classifier.load(
        folder / "best/mine" / method / (f"split-{split}" if split else "")
    )
    predicted = classifier.predict(data["x_test"][rows])["prediction"].to_pylist()
    truth = [str(label) if label in SEEN[split] else "unknown" for label in data["y_test"][rows]]
    recorded = pq.read_table(folder / "evaluations.parquet").to_pandas()
    recorded = recorded.query("method == @method and class_split == @split and split == 'test'")
    at_full_openness = recorded.query("chosen and metric == 'F1'").sort_values("openness").iloc[-1]
    assert at_full_openness.value == pytest.approx(
        100 * f1_score(truth, predicted, average="macro")
    )


def test_neither_test_images_nor_other_classes_images_influence_a_choice(finished, tmp_path):
    data, random = arrays(), np.random.default_rng(0)
    data["x_test"] = random.integers(0, 256, data["x_test"].shape, dtype=np.uint8)
    data["x_train"][data["y_train"] > 3] = 255
    noisy = InProcessSweep(write(tmp_path, data, seen=SEEN[:1], unknown=UNKNOWN[:1]))
    noisy.work()
    real = {history.label: history for history in finished[0].histories}
    assert len(noisy.histories) == 4 + 2
    for history in noisy.histories:
        assert choices(history) == choices(real[history.label])
        assert history.tested_refits[0].metrics != real[history.label].tested_refits[0].metrics


def test_a_new_split_or_data_set_with_the_same_seen_classes_trains_nothing(tmp_path):
    spec, small = write(tmp_path), ["methods=[softmax]", "trials=1"]
    assert len(InProcessSweep(spec, *small, "class_splits=1").work()) == 2
    for more in (
        "class_splits=2",
        "datasets=[{name: other, path: mine.npz, seen: [[3, 2, 1, 0]]}]",
    ):
        extended = InProcessSweep(spec, *small, more)
        assert extended.work() == []
        extended.scheduler.derive()
    assert {row.dataset: row.refits for row in gcm_ray.summarize().rows} == {"mine": 2, "other": 1}
    with pytest.raises(gcm_ray.UserError, match=r"params\.epochs was 3 and is now 4"):
        InProcessSweep(spec, *small, "params.epochs=4")


def test_an_unfinished_run_names_the_studies_that_are_missing(tmp_path):
    InProcessSweep(write(tmp_path), "methods=[softmax]", "trials=1").work(1)
    assert (
        "mine / softmax / seen 2 3 4: 1 of 1 trials have not finished."
        in gcm_ray.summarize().missing
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"seen": [[0, 1, 12]], "unknown": None}, "seen class 12 has no training images"),
        ({"seen": [[0, 1, 2]], "unknown": [[40]]}, "unknown class 40 has no test images"),
        ({"seen": [list(range(10))], "unknown": None}, "nothing is unknown"),
    ],
)
def test_classes_that_the_data_lacks_are_refused(tmp_path, entry, message):
    with pytest.raises(gcm_ray.UserError, match=message):
        InProcessSweep(write(tmp_path, **entry))
