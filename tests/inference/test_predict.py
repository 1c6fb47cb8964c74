import shutil

import numpy as np
import pandas as pd
import pytest

import gcm_ray
from gcm_ray.data.formats.xlsa17 import load_xlsa17
from gcm_ray.errors import UserError
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import REAL_DATA, needs_real_data, write_image_folders, write_spec


def recorded(history, metrics):
    return pytest.approx(
        {name: history.tested_refits[0].metrics[name] for name in metrics}, abs=1e-9
    )


def swept(spec, *overrides, out):
    sweep = InProcessSweep(spec, "trials=1", "seeds=1", *overrides, out=out)
    sweep.work()
    gcm_ray.summarize(out)
    return [history for history in sweep.histories if "without" not in history.parts]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    methods = ["gcm-cf", "tf-vaegan", "lisgan", "cada-vae", "relation-net", "gaussian"]
    methods.append({"name": "both", "gate": "gcm-cf", "stage_two": "lisgan"})
    histories = swept(write_spec(folder, methods=methods), out=folder / "run")
    return folder, folder / "run/summary/best/toy", histories


@pytest.mark.parametrize("name", ["p.csv", "p.parquet"])
def test_predict_then_score_gives_each_checkpoints_recorded_result(toy, tmp_path, name):
    folder, best, histories = toy
    for history in histories:
        gcm_ray.predict(best / history.study.method, folder / "toy", out=tmp_path / name)
        metrics = gcm_ray.score(tmp_path / name)
        assert list(metrics) == ["U", "S", "H", "CVb", "AUROC"]
        assert metrics == recorded(history, metrics), history.label


@needs_real_data
def test_the_same_holds_on_a_real_benchmark(tmp_path):
    entry = {"name": "CUB2010", "path": str(REAL_DATA / "CUB2010")}
    spec = write_spec(tmp_path, datasets=[entry], params={"epochs": 1, "hidden_size": 16})
    (history,) = swept(spec, out=tmp_path / "run")
    checkpoint = tmp_path / "run/summary/best/CUB2010/gcm-cf"
    gcm_ray.predict(checkpoint, REAL_DATA / "CUB2010", out=tmp_path / "p.csv")
    metrics = gcm_ray.score(tmp_path / "p.csv")
    assert metrics == recorded(history, metrics)
    assert metrics["H"] > 45


def test_every_form_of_features_gives_the_same_rows_in_order(toy, tmp_path):
    folder, best, _ = toy
    x = load_xlsa17(folder / "toy").test.features
    expected = gcm_ray.predict(best / "gcm-cf", x)
    assert expected.column_names == ["prediction", "seen", "margin"]
    np.save(tmp_path / "rows.npy", x)
    np.savetxt(tmp_path / "bare.csv", x, delimiter=",")
    pd.DataFrame(x).to_csv(tmp_path / "indexed.csv")
    for file in tmp_path.iterdir():
        found = gcm_ray.predict(best / "gcm-cf", file)
        assert found["prediction"] == expected["prediction"], file
        np.testing.assert_allclose(found["margin"], expected["margin"], atol=1e-4)
    assert len(gcm_ray.predict(best / "gcm-cf", folder / "toy/res101.mat")["unseen"]) == 320


def test_features_of_another_width_are_rejected_and_not_transposed(toy):
    with pytest.raises(UserError, match="has 100 features in a row, and the checkpoint takes 24"):
        gcm_ray.predict(toy[1] / "gaussian", np.ones((24, 100)))


def test_omega_overrides_the_checkpoints(toy):
    folder, best, _ = toy
    for omega in (-0.3, 0.4):
        table = gcm_ray.predict(best / "gcm-cf", folder / "toy", omega=omega).to_pandas()
        assert (table.seen == (table.margin > omega)).all()
        assert (table.seen == (table.prediction.str[6:].astype(int) < 12)).all()


def test_labels_of_another_numbering_are_not_taken_for_unseen_classes(toy, tmp_path):
    pd.DataFrame(np.ones((2, 24))).assign(label=[0, 1]).to_csv(tmp_path / "x.csv")
    table = gcm_ray.predict(toy[1] / "gaussian", tmp_path / "x.csv")
    assert table.column_names == ["label", "prediction", "seen", "margin"]


def test_a_mistake_is_refused_and_the_input_is_kept(toy, tmp_path):
    checkpoint, source = shutil.copytree(toy[1] / "gaussian", tmp_path / "best"), tmp_path / "x.csv"
    source.write_text("1,2,7\n")
    for inputs, options, message in [
        (source, {"out": source}, "would be overwritten"),
        (source, {"out": tmp_path / "p.xlsx"}, r"ends in \.csv or \.parquet"),
        (source, {}, r"x\.csv: .*Give \(images, 24\)"),
        (tmp_path / "absent.npy", {}, "cannot be read"),
        (write_image_folders(tmp_path / "images", 1, 1), {}, "no backbone for images"),
    ]:
        with pytest.raises(UserError, match=message):
            gcm_ray.predict(checkpoint, inputs, **options)
    assert source.read_text() == "1,2,7\n"
    (checkpoint / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match="Git LFS pointer"):
        gcm_ray.predict(checkpoint, source)


def test_open_set_images_get_the_verdicts_that_their_built_copies_got(tmp_path):
    images = write_image_folders(tmp_path / "images")
    gcm_ray.build_data(images, tmp_path / "mine", unseen=["class 1", "class 4"], image_size=12)
    small = ["methods=[softmax]", "params={image_size: 8, width: 8, epochs: 5}"]
    row, _ = swept(tmp_path / "mine/mine.yaml", *small, out=tmp_path / "run")
    checkpoint = tmp_path / "run/summary/best/mine/softmax"
    tested = gcm_ray.predict(checkpoint, tmp_path / "mine", out=tmp_path / "p.csv").to_pandas()
    metrics = gcm_ray.score(tmp_path / "p.csv", task="osr")
    assert metrics == recorded(row, metrics)
    from_files = gcm_ray.predict(checkpoint, images).to_pandas()
    assert set(from_files[from_files.unseen].label) == {"Class_1", "Class_4"}
    np.testing.assert_allclose(*(t[t.unseen].margin for t in (tested, from_files)), atol=1e-3)
    assert (from_files.seen == (from_files.prediction != "unknown")).all()


def test_a_class_without_images_can_be_predicted(tmp_path):
    corners = np.array([[a, b, c] for a in (0, 1) for b in (0, 1) for c in (0, 1)])
    labels = np.repeat(range(7), 10)
    x = corners[labels] + 0.05 * np.random.default_rng(0).normal(size=(70, 3))
    pd.DataFrame(x).assign(label=labels).to_csv(tmp_path / "x.csv")
    pd.DataFrame(np.c_[corners, 1 - corners]).to_csv(tmp_path / "a.csv", index_label="class")
    out = tmp_path / "cube"
    gcm_ray.build_data(tmp_path / "x.csv", out, attributes=tmp_path / "a.csv", unseen=["0"])
    swept(out / "cube.yaml", "methods=[gaussian]", "params.scaling=minmax", out=tmp_path / "run")
    table = gcm_ray.predict(tmp_path / "run/summary/best/cube/gaussian", [[1, 1, 1]], omega=1e9)
    assert table["prediction"].to_pylist() == ["7"]
