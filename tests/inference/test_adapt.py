"""New classes for a checkpoint."""

import csv

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gcm_ray
from gcm_ray import UserError
from gcm_ray.cli.app import app
from gcm_ray.inference.classifier import Classifier
from tests.helpers import TINY, write_image_folders, write_spec, xlsa17_variables

SOFTMAX_SIDES = {"name": "sides", "method": "gcm-cf", "params": {"stage_two": "softmax"}}
ADAPTABLE = ["gaussian", "gcm-cf", "relation-net", "sides", "both"]
METHODS = [
    *ADAPTABLE[:3],
    SOFTMAX_SIDES,
    {"name": "both", "gate": "gaussian", "stage_two": "sides"},
]
IMAGES, SPLITS = xlsa17_variables(classes=18, unseen=0)
X, LABELS = IMAGES["features"].T, IMAGES["labels"].ravel() - 1
TABLE = pd.DataFrame(SPLITS["att"].T, [f"kind {c}" for c in range(18)], [*"abcdef"])
TABLE = TABLE.assign(f=1000 * TABLE.f).rename_axis("class")  # One attribute in other units.
TABLE.loc[["kind 16", "kind 17"], "f"] = 500.5


def swept(folder, table, methods):
    """The last two classes have no images."""
    folder.mkdir()
    np.savez(
        folder / "x.npz", features=X[LABELS < 16], labels=TABLE.index[LABELS[LABELS < 16]].tolist()
    )
    table.to_csv(folder / "table.csv")
    gcm_ray.build_data(folder / "x.npz", folder / "toy", attributes=folder / "table.csv")
    spec = write_spec(folder, methods=methods, trials=1, folds=2, params=TINY | {"epochs": 2})
    gcm_ray.sweep(spec, out=folder / "run", address="none")
    gcm_ray.summarize(folder / "run")
    return folder / "run/summary/best/toy"


@pytest.fixture(scope="module")
def without(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("a") / "a", TABLE[:16], [*METHODS, "tf-vaegan"])


@pytest.fixture(scope="module")
def with_them(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("b") / "b", TABLE, METHODS)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("method", ADAPTABLE)
def test_an_added_class_is_predicted_as_a_candidate_in_training_is(
    without, with_them, tmp_path, method
):
    TABLE[16:].to_csv(tmp_path / "new.csv")
    before = contents(without)
    gcm_ray.adapt(without / method, tmp_path / "new", attributes=tmp_path / "new.csv")
    assert contents(without) == before
    ours, expected = (gcm_ray.predict(f, X, top=3) for f in (tmp_path / "new", with_them / method))
    np.testing.assert_allclose(ours["margin"], expected["margin"], atol=1e-4)
    if method in ADAPTABLE[:3]:  # The others draw their generated features anew.
        assert ours.drop("margin") == expected.drop("margin")
    assert {"kind 16", "kind 17"} & {*ours["top_1"].to_pylist(), *ours["top_2"].to_pylist()}


def test_keep_seen_follows_the_new_classes(without, with_them, tmp_path):
    TABLE.to_csv(tmp_path / "all.csv")
    gcm_ray.adapt(without / "gaussian", tmp_path / "new", attributes=tmp_path / "all.csv")
    old, ours, expected = (
        np.array(Classifier.load(folder).gate.seen_margins)
        for folder in (without / "gaussian", tmp_path / "new", with_them / "gaussian")
    )
    assert np.abs(ours - expected).mean() < np.abs(old - expected).mean() / 2


LAYOUTS = {
    "other order": lambda t, p: t[[*"fbadec"]].assign(note="x").to_csv(p),
    "semicolons": lambda t, p: t.to_csv(p, sep=";", decimal=",", encoding="utf-16"),
    "no header": lambda t, p: t.to_csv(p, header=False),
    "a column a class": lambda t, p: t.T.rename_axis("attribute").to_csv(p),
    "unnamed index": lambda t, p: t.rename_axis(None).to_csv(p, quoting=csv.QUOTE_ALL),
    "with the old rows": lambda t, p: TABLE[:17].round(4).iloc[::-1].to_csv(p),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_table_of_one_class_is_read_however_it_is_saved(without, with_them, tmp_path, layout):
    LAYOUTS[layout](TABLE[16:17], tmp_path / "new.csv")
    gcm_ray.adapt(without / "gaussian", tmp_path / "new", attributes=tmp_path / "new.csv")
    ours, expected = (Classifier.load(f).gate for f in (tmp_path / "new", with_them / "gaussian"))
    assert ours.class_names == expected.class_names[:17]
    np.testing.assert_allclose(ours.method.means, expected.method.means[:17], atol=5e-3)


@pytest.mark.parametrize(
    ("method", "table", "message"),
    [
        ("tf-vaegan", TABLE, "tf-vaegan cannot take new classes: its softmax over all classes"),
        ("gaussian", TABLE[:16], "has all its classes already"),
        ("gaussian", TABLE.drop(columns="c"), "has no column 'c'"),
        ("gaussian", TABLE.rename(columns={"a": "b", "b": "a"}), "differs from the checkpoint's"),
        ("gaussian", TABLE.iloc[[16, 16]], "has the class 'kind 16' twice"),
        ("gaussian", TABLE[16:].rename({"kind 17": "Total"}), "'Total' is not a class"),
        ("gaussian", 0 * TABLE[16:], "is all zeros"),
        ("gaussian", TABLE[16:].assign(a=np.nan), "Give a finite number"),
    ],
)
def test_what_cannot_be_added_is_refused(without, tmp_path, method, table, message):
    table.to_csv(tmp_path / "new.csv")
    with pytest.raises(UserError, match=message):
        gcm_ray.adapt(without / method, tmp_path / "new", attributes=tmp_path / "new.csv")
    assert not (tmp_path / "new").exists()


def test_the_command_never_overwrites_a_checkpoint(without, tmp_path):
    TABLE.to_csv(tmp_path / "new.csv")
    command = [
        "adapt",
        str(without / "gaussian"),
        "--attributes",
        str(tmp_path / "new.csv"),
        "--out",
    ]
    first, again = (CliRunner().invoke(app, [*command, str(tmp_path / "new")]) for _ in range(2))
    assert (first.exit_code, again.exit_code) == (0, 2)
    assert "Added as unseen, 2: kind 16, kind 17." in first.output
    assert "would be overwritten" in again.output


def test_a_name_is_added_as_if_it_had_been_listed(image_text_folder, tmp_path):
    images, best = write_image_folders(tmp_path / "images"), {}
    (listed := tmp_path / "new.txt").write_text("Herring_Gull\n")
    for name, classes in {"without": None, "with": listed}.items():
        options = {"backbone": str(image_text_folder), "classes": classes, "prompt": "some {}"}
        gcm_ray.build_data(images, tmp_path / name, from_names=True, **options)
        sets = ["trials=1", "seeds=1", "folds=1", "params.epochs=1"]
        gcm_ray.sweep(tmp_path / name / f"{name}.yaml", overrides=sets, address="none")
        best[name] = f"{gcm_ray.summarize().folder}/best/{name}"
    for method in ("gcm-cf", "gaussian", "prompt"):
        notes = gcm_ray.adapt(f"{best['without']}/{method}", tmp_path / method, classes=listed)
        assert "prompts: 'some Herring Gull'" in notes
        folders = tmp_path / method, f"{best['with']}/{method}"
        ours, expected = (gcm_ray.predict(folder, images, top=7) for folder in folders)
        assert ours.drop("margin") == expected.drop("margin")
        np.testing.assert_allclose(ours["margin"], expected["margin"], atol=1e-3)
    with pytest.raises(UserError, match="knows its classes by name"):
        gcm_ray.adapt(tmp_path / "prompt", tmp_path / "again", attributes=listed)
