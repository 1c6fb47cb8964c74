"""Label, file and group columns are selected by an option, or the error names the cause."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from gcm_ray.cli.app import app
from gcm_ray.data.user.class_list import ClassList
from gcm_ray.data.user.feature_table import Expected
from gcm_ray.data.user.prompts import prompts_for
from gcm_ray.data.user.reading import read_items
from gcm_ray.errors import UserError

FILE_NAMES = [f"{index:02}.png" for index in range(12)]
LABELS = ["wren", "jay", "owl"] * 4
GROUPS = [str(index // 2) for index in range(11)] + [""]
FEATURES = np.random.default_rng(0).normal(size=(12, 3)).round(4)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_images(paths):
    for path in paths:
        Path("images", path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(Path("images", path))


def write_shuffled_table(**columns):
    pd.DataFrame(columns).sample(frac=1, random_state=0).to_csv("labels.csv", index=False)


def read_input(path, labels=None, **names):
    return read_items(Path(path), labels and Path(labels), Expected(options=names))


def test_options_select_the_columns_of_a_label_table():
    write_images(FILE_NAMES)
    write_shuffled_table(photo=FILE_NAMES, label="bird", species=LABELS, camera=GROUPS)
    items = read_input("images", "labels.csv", label="species", file="photo", group="camera")
    assert (items.names, items.labels, items.groups) == (FILE_NAMES, LABELS, GROUPS)


def test_a_table_of_groups_keeps_the_labels_of_class_directories():
    write_images(f"{label}/{name}" for label, name in zip(LABELS, FILE_NAMES, strict=True))
    write_shuffled_table(file=FILE_NAMES, camera=GROUPS)
    items = read_input("images", "labels.csv", group="camera")
    actual = sorted(
        zip((file.name for file in items.files), items.labels, items.groups, strict=True)
    )
    assert actual == list(zip(FILE_NAMES, LABELS, GROUPS, strict=True))


@pytest.mark.parametrize("path", ["x.csv", "x.npz"])
def test_the_group_column_is_not_a_feature(path):
    frame = pd.DataFrame(FEATURES).add_prefix("f")
    frame.assign(species=LABELS, camera=GROUPS).to_csv("x.csv", index=False)
    np.savez("x.npz", features=FEATURES, species=LABELS, camera=GROUPS)
    items = read_input(path, label="species", group="camera")
    assert (items.labels, items.groups) == (LABELS, GROUPS)
    np.testing.assert_array_equal(items.array, FEATURES)


@pytest.mark.parametrize("role", ["label", "file", "group"])
@pytest.mark.parametrize(
    "paths", [["images"], ["images", "labels.csv"], ["labels.csv"], ["x.npz"], ["x.npy"]]
)
def test_an_option_that_selects_no_column_is_rejected(role, paths):
    write_images(FILE_NAMES)
    write_shuffled_table(file=FILE_NAMES, label=LABELS, f0=FEATURES[:, 0])
    np.savez("x.npz", features=FEATURES, labels=LABELS)
    np.save("x.npy", FEATURES)
    with pytest.raises(UserError, match=f"(?=.*--{role}-column)(?=.*'absent')"):
        read_input(*paths, **{role: "absent"})


@pytest.mark.parametrize("name", ["image", "photo_url"])
def test_a_counter_is_not_the_key_while_a_column_holds_file_names(name):
    write_images(FILE_NAMES)
    counter = np.roll(range(12), 1)
    write_shuffled_table(annotation_id=counter, **{name: FILE_NAMES}, label=LABELS)
    assert read_input("images", "labels.csv").labels == LABELS
    renamed = [f"/upload/{index:08x}-{file}" for index, file in enumerate(FILE_NAMES)]
    write_shuffled_table(annotation_id=counter, **{name: renamed}, label=LABELS)
    with pytest.raises(UserError, match=rf"no row for '00\.png' in the column '{name}'.*/upload/"):
        read_input("images", "labels.csv")


@pytest.mark.parametrize("format_string", ["{}", "{}.png"])
def test_two_possible_keys_require_the_file_column_option(format_string):
    write_images(FILE_NAMES)
    keys = [format_string.format(file.removesuffix(".png")) for file in FILE_NAMES]
    write_shuffled_table(mask=keys[::-1], photo=keys, label=LABELS)
    with pytest.raises(UserError, match=r"'mask', 'photo' .*--file-column"):
        read_input("images", "labels.csv")
    assert read_input("images", "labels.csv", file="photo").labels == LABELS


@pytest.mark.parametrize("name", ["class", "genus"])
@pytest.mark.parametrize("labels", [LABELS, ["1", "2", "3"] * 4])
def test_two_possible_label_columns_require_the_label_column_option(name, labels):
    write_images(FILE_NAMES)
    write_shuffled_table(file=FILE_NAMES, **{name: "Aves"}, species=labels, score=FEATURES[:, 0])
    with pytest.raises(UserError, match=rf"'{name}', 'species'\. Give --label-column"):
        read_input("images", "labels.csv")
    assert read_input("images", "labels.csv", label="species").labels == labels


def test_an_id_is_not_the_label_of_a_table_without_labels():
    write_images(FILE_NAMES)
    write_shuffled_table(id=range(12), file=FILE_NAMES)
    with pytest.raises(UserError, match="may hold the classes: none"):
        read_input("images", "labels.csv")


def test_one_hot_columns_are_read_unless_a_row_has_several_classes_or_none():
    write_images(FILE_NAMES)
    one_hot = pd.get_dummies(LABELS, dtype=int).assign(Unlabeled=0).add_prefix(" ")
    write_shuffled_table(filename=FILE_NAMES, **one_hot)
    assert read_input("images", "labels.csv").labels == LABELS
    write_shuffled_table(filename=FILE_NAMES, **one_hot.assign(bird=1))
    with pytest.raises(UserError, match="data row 1 has 2 classes"):
        read_input("images", "labels.csv")
    write_shuffled_table(filename=FILE_NAMES, jay=0, owl=0, Unlabeled=1)
    with pytest.raises(UserError, match="data row 1 has 0 classes"):
        read_input("images", "labels.csv")


def test_json_lines_are_read_unless_a_label_is_a_list():
    write_images(FILE_NAMES)
    frame = pd.DataFrame({"file_name": FILE_NAMES, "label": LABELS})[::-1]
    frame.to_json("metadata.jsonl", orient="records", lines=True)
    assert read_input("images", "metadata.jsonl").labels == LABELS
    frame.assign(label=[["jay"]] * 12).to_json("metadata.jsonl", orient="records", lines=True)
    with pytest.raises(UserError, match=r"column 'label' holds .*Expected one name"):
        read_input("images", "metadata.jsonl")


def test_the_label_column_option_keeps_other_label_columns_out_of_the_features():
    frame = pd.DataFrame(FEATURES).add_prefix("f")
    frame.assign(label=[0, 1] * 6, genus="Aves", species=LABELS).to_csv("x.csv", index=False)
    with pytest.raises(UserError, match=r"'genus' .*--label-column"):
        read_input("x.csv")
    items = read_input("x.csv", label="species")
    assert (items.labels, items.columns) == (LABELS, ["f0", "f1", "f2"])


@pytest.mark.parametrize("label_table_columns", [{}, {"camera": [0, 1] * 6}])
def test_groups_may_be_in_the_feature_table_or_in_both_tables(label_table_columns):
    ids = [f"s{index}" for index in range(12)]
    pd.DataFrame(FEATURES).add_prefix("f").assign(sample=ids, camera=[0, 1] * 6).to_csv("x.csv")
    write_shuffled_table(sample=ids, label=LABELS, **label_table_columns)
    items = read_input("x.csv", "labels.csv", group="camera")
    assert (items.labels, items.groups) == (LABELS, ["0", "1"] * 6)
    assert items.columns == ["f0", "f1", "f2"]


def test_a_checkpoints_columns_are_selected_from_a_table_with_a_group_column():
    pd.DataFrame(FEATURES).add_prefix("f").assign(camera="left").to_csv("x.csv", index=False)
    items = read_items(Path("x.csv"), None, Expected(size=2, columns=["f2", "f0"]))
    np.testing.assert_array_equal(items.array, FEATURES[:, [2, 0]])


def test_build_and_predict_take_the_column_options():
    labels = np.repeat(["wren", "jay", "owl", "gull", "tern"], 8)
    features = np.random.default_rng(0).normal(size=(40, 3))
    keys = [f"s{index}" for index in range(40)]
    np.savez("x.npz", features=features, ids=keys)
    write_shuffled_table(previous=keys[::-1], photo=keys, genus="Aves", species=labels)
    options = ["--labels=labels.csv", "--label-column=species", "--file-column=photo"]
    for arguments in (
        ["data", "build", "x.npz", "--out=birds", *options],
        ["train", "birds/birds.yaml", "--method=knn", "--address=none", "--set=seeds=1"],
        ["summarize"],
        ["predict", "runs/birds-train/summary/best/birds/knn", "x.npz", "--out=p.csv", *options],
    ):
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, result.output
    assert pd.read_csv("p.csv").label.tolist() == labels.tolist()


def test_a_split_column_with_an_unknown_value_is_rejected():
    write_images(FILE_NAMES)
    write_shuffled_table(file=FILE_NAMES, label=LABELS, split=["train", "holdout"] * 6)
    with pytest.raises(UserError, match="column 'split' holds 'holdout'"):
        read_input("images", "labels.csv")


@settings(max_examples=25)
@given(st.permutations(range(12)), st.permutations(range(5)), st.sampled_from(",;\t"))
def test_row_order_column_order_and_delimiter_change_nothing(rows, columns, delimiter):
    np.savez("x.npz", features=FEATURES, files=FILE_NAMES)
    content = {"id": range(12), "photo": FILE_NAMES, "species": LABELS, "camera": GROUPS}
    frame = pd.DataFrame(content).assign(score=FEATURES[:, 0]).iloc[rows, columns]
    frame.to_csv("labels.csv", sep=delimiter, index=False)
    items = read_input("x.npz", "labels.csv", group="camera")
    assert (items.labels, items.groups) == (LABELS, GROUPS)


@pytest.mark.parametrize("header", ["", "species\n", "Category\n", "class\n"])
def test_a_class_lists_header_is_not_a_class(header):
    Path("classes.txt").write_text(f"{header}wren\njay\n")
    assert ClassList.read(Path("classes.txt")).names == ["wren", "jay"]


@pytest.mark.parametrize("labels", [["wren", "jay"], ["0", "1"]])
def test_a_csv_class_list_whose_first_row_may_be_a_header_is_rejected(labels):
    Path("classes.csv").write_text("wren\njay\n")
    assert ClassList.read(Path("classes.csv")).named(labels) == ["wren", "jay"]
    Path("classes.csv").write_text("bird\nwren\njay\n")
    with pytest.raises(UserError, match="'bird', may be a header"):
        ClassList.read(Path("classes.csv")).named(labels)


@pytest.mark.parametrize("ids", [["n01440764", "n01443537", "n01484850"], ["1", "2", "3"]])
def test_a_class_list_with_ids_and_synonyms_names_the_labels(ids):
    names = ["tench, Tinca tinca", "goldfish", "great white shark, white shark, man-eater"]
    Path("classes.txt").write_text("\n".join(map(" ".join, zip(ids, names, strict=True))))
    assert ClassList.read(Path("classes.txt")).named(ids[::-1]) == names[::-1]


def test_unquoted_commas_are_reported_as_the_cause():
    Path("classes.csv").write_text("class,description\njay,blue, loud\nowl,brown, quiet\n")
    with pytest.raises(UserError, match=r"line 2 has 3 cells .* Quote any ','"):
        ClassList.read(Path("classes.csv"))


def test_a_description_column_is_read_or_named_in_an_error():
    Path("classes.csv").write_text("class,text\njay,a blue bird\n")
    assert prompts_for(["jay"], "{}", ClassList.read(Path("classes.csv"))) == ["a blue bird"]
    Path("classes.csv").write_text("class,looks\njay,a blue bird\n")
    with pytest.raises(UserError, match="the column 'looks' is not read"):
        prompts_for(["jay"], "{}", ClassList.read(Path("classes.csv")))
