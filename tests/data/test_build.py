import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gcm_ray
from gcm_ray.data.formats.xlsa17 import load_xlsa17
from gcm_ray.errors import UserError
from tests.helpers import write_image_folders, write_xlsa17, xlsa17_variables

FEATURES = np.random.default_rng(0).random((48, 5), dtype=np.float32)
LABELS = [f"c{number % 6}" for number in range(48)]


def write_inputs(folder, features=FEATURES, labels=LABELS):
    rows = "".join(f"c{label},{label},1\n" for label in range(7))
    (folder / "attributes.csv").write_text("class,a,b\n" + rows)
    (folder / "labels.txt").write_text("\n".join(labels))
    np.save(folder / "features.npy", features)


def build(folder, source="features.npy", out="out", **options):
    if source.endswith(".npy"):
        options = {"labels": folder / "labels.txt"} | options
    table = folder / "attributes.csv"
    return gcm_ray.build_data(folder / source, folder / out, attributes=table, **options)


def test_every_form_of_features_gives_one_data_set(tmp_path):
    write_inputs(tmp_path)
    frame = pd.DataFrame(FEATURES).rename(columns=str).assign(label=LABELS)
    frame.to_csv(tmp_path / "indexed.csv")
    frame.to_csv(tmp_path / "european.csv", sep=";", decimal=",", index=False)
    frame.to_parquet(tmp_path / "wide.parquet")
    pd.DataFrame({"x": list(FEATURES), "class": LABELS}).to_parquet(tmp_path / "lists.parquet")
    np.save(tmp_path / "transposed.npy", FEATURES.T)
    sources = ["features.npy", "transposed.npy", "indexed.csv", "european.csv"]
    found = [build(tmp_path, s, f"{s}-out") for s in (*sources, "wide.parquet", "lists.parquet")]
    assert len({findings.facts[1] for findings in found}) == 1  # The fingerprint.
    assert "candidates without images, 1: c6" in found[0].facts
    assert found[0].problems == []


@settings(max_examples=10)
@given(st.lists(st.integers(3, 9), min_size=4, max_size=6), st.integers(0, 99))
def test_a_split_keeps_every_image_with_its_class_on_one_side(tmp_path_factory, sizes, seed):
    folder, labels = tmp_path_factory.mktemp("split"), np.repeat(range(len(sizes)), sizes)
    write_inputs(folder, np.c_[labels, range(len(labels))], [f"c{label}" for label in labels])
    assert build(folder, seed=seed).problems == []
    data = load_xlsa17(folder / "out")
    sides = (data.development.samples, data.test)
    assert sorted(np.concatenate([side.features[:, 1] for side in sides])) == [*range(len(labels))]
    assert all((side.features[:, 0] == side.labels).all() for side in sides)
    assert 3 <= len(data.development.seen_classes) < len(sizes)


def test_unseen_classes_are_named_or_drawn_from_the_seed(tmp_path):
    write_inputs(tmp_path)
    assert "unseen classes, 2: c0, c4" in build(tmp_path, unseen=["C4", "c 0"]).facts
    assert build(tmp_path, out="a", seed=1) == build(tmp_path, out="b", seed=1)
    assert build(tmp_path, out="c", seed=1) != build(tmp_path, out="d", seed=2)


def test_a_copy_of_an_image_is_left_out(tmp_path):
    images = write_image_folders(tmp_path / "images")
    shutil.copy(images / "Class_0/1.png", images / "Class_0/copy.png")
    findings = gcm_ray.build_data(images, tmp_path / "out")
    assert "Left out Class_0/copy.png, which is a copy of Class_0/1.png." in findings.facts
    assert findings.problems == []


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ({}, {"unseen": ["c9x"]}, "--unseen: there is no class or file 'c9x'"),
        ({}, {"unseen": ["c0", "c1", "c2", "c3"]}, "2 would be seen"),
        ({}, {"unseen_share": 25}, "--unseen-share"),
        ({}, {"labels": None}, "not every image has a class"),
        ({}, {"out": "labels.txt"}, "would be overwritten"),
        ({"labels": LABELS[1:]}, {}, "47 labels for 48 images"),
        ({"labels": ["c6", *LABELS[1:]]}, {"unseen": ["c0"]}, "'c6' has 1 distinct images"),
        ({"features": np.r_[FEATURES[1:], [[np.nan] * 5]]}, {}, "row 48 holds NaN"),
    ],
)
def test_a_mistake_is_refused_and_nothing_is_written(tmp_path, inputs, options, message):
    write_inputs(tmp_path, **inputs)
    with pytest.raises(UserError, match=message):
        build(tmp_path, **options)
    assert not (tmp_path / "out").exists()


def test_a_data_set_is_never_overwritten(tmp_path):
    write_inputs(tmp_path)
    before = build(tmp_path)
    with pytest.raises(UserError, match="would be overwritten"):
        build(tmp_path, seed=5)
    assert gcm_ray.check_data(tmp_path / "out").facts[1] == before.facts[1]
    with pytest.raises(UserError, match="is a data set already"):
        build(tmp_path, "out", "again")


def test_check_finds_copies_empty_classes_and_equal_attributes(tmp_path):
    images, splits = xlsa17_variables()
    images["features"][:, 0] = images["features"][:, 10]
    splits["att"][:, 12] = splits["att"][:, 0]
    splits["test_unseen_loc"] = splits["test_unseen_loc"][:-20]
    splits["test_seen_loc"] = splits["test_seen_loc"][:-5]
    assert gcm_ray.check_data(write_xlsa17(tmp_path, images, splits)).problems == [
        "a leak: 1 test images equal a training image, the first in 'class 0'",
        "classes with training images but no test images, 1: class 11",
        "unseen classes with another class's attributes, 1: class 12",
        "empty classes, which have no image in any split, 1: class 15",
    ]
