"""Tables are joined by their keys, and this field's files are read as they are distributed."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

import gcm_ray
from gcm_ray.data.formats import limits
from gcm_ray.data.formats.npz import load_npz
from gcm_ray.data.formats.xlsa17 import load_xlsa17
from gcm_ray.data.user.feature_table import Expected
from gcm_ray.data.user.reading import read_items
from gcm_ray.errors import UserError
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import write_image_folders, write_spec, write_xlsa17, xlsa17_variables

RANDOM = np.random.default_rng(0)
NAMES = ["antelope", "grizzly+bear", "killer+whale", "beaver", "dalmatian", "persian+cat"]
TABLE = RANDOM.uniform(1, 99, (6, 9)).round(2)
CLASSES = np.repeat(range(6), 5)
FEATURES = np.c_[CLASSES + 0.5, RANDOM.normal(size=(30, 3)).round(4)]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", FEATURES)
    write("labels.txt", [NAMES[c] for c in CLASSES])
    pd.DataFrame(TABLE, index=pd.Index(NAMES, name="class")).add_prefix("a").to_csv("a.csv")


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def spaced(rows):
    return [" ".join(f"{value:6}" for value in row) for row in rows]


def build(source="x.npy", **options):
    defaults = {"attributes": "a.csv", "labels": "labels.txt" if source == "x.npy" else None}
    return gcm_ray.build_data(source, "out", **defaults | options)


def assert_each_image_has_its_features_class_and_attributes(tmp_path):
    data = load_xlsa17(tmp_path / "out")
    for side in (data.development.samples, data.test):
        assert side.features.shape[1] == 4
        expected = TABLE[side.features[:, 0].astype(int)]
        expected /= np.linalg.norm(expected, axis=1, keepdims=True)
        np.testing.assert_allclose(data.development.attributes[side.labels], expected, rtol=1e-5)
    return data


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_awas_matrix_with_its_class_list_and_numbered_labels(tmp_path, first, is_transposed):
    write("predicate-matrix.txt", spaced(TABLE.T if is_transposed else TABLE))
    write("classes.txt", [f"{n:6}\t{name}" for n, name in enumerate(NAMES, 1)] if first else NAMES)
    write("labels.txt", CLASSES + first)
    write("testclasses.txt", ["persian+cat", "beaver"])
    options = {"attributes": "predicate-matrix.txt", "classes": "classes.txt"}
    assert (
        "unseen classes, 2: beaver, persian+cat" in build(**options, unseen="testclasses.txt").facts
    )
    assert_each_image_has_its_features_class_and_attributes(tmp_path)


def test_cubs_numbered_names_and_its_list_of_each_images_class(tmp_path):
    write("matrix.txt", spaced(TABLE))
    write("classes.txt", [f"{n} {n:03}.{name.title()}" for n, name in enumerate(NAMES, 1)])
    write("labels.txt", [f"{image} {c + 1}" for image, c in enumerate(CLASSES, 1)])
    build(attributes="matrix.txt", classes="classes.txt", unseen=["Beaver"])
    data = assert_each_image_has_its_features_class_and_attributes(tmp_path)
    assert [data.development.class_names[c] for c in data.development.unseen_classes] == [
        "004.Beaver"
    ]


@pytest.mark.parametrize("size_line", [[], ["14 9"]])
def test_word_vectors_of_a_whole_vocabulary(tmp_path, size_line):
    words = ["the", ",", '"', "1", "name", "total", "of", "n't", *NAMES]
    vectors = np.r_[RANDOM.random((8, 9)), TABLE]
    write(
        "w.txt",
        size_line + [f"{w} {' '.join(map(str, v))}" for w, v in zip(words, vectors, strict=True)],
    )
    assert "Left out 8 rows of w.txt" in "\n".join(build(attributes="w.txt").facts)
    assert (
        len(
            assert_each_image_has_its_features_class_and_attributes(
                tmp_path
            ).development.class_names
        )
        == 6
    )


def test_a_square_matrix_and_rows_numbered_otherwise_than_the_labels_are_refused():
    write("square.txt", spaced(TABLE[:, :6]))
    write("classes.txt", NAMES)
    with pytest.raises(UserError, match=r"is 6 × 6, and classes\.txt lists 6 classes"):
        build(attributes="square.txt", classes="classes.txt")
    pd.DataFrame(TABLE).to_csv("a.csv")
    write("labels.txt", CLASSES + 1)
    with pytest.raises(UserError, match="labels are 1 to 6 and the rows 0 to 5"):
        build()


@pytest.mark.parametrize("name", ["x.npz", "x.h5"])
def test_features_in_a_container(tmp_path, name):
    labels = np.array(NAMES, dtype="S")[CLASSES]
    np.savez("x.npz", features=FEATURES, labels=labels)
    with h5py.File("x.h5", "w") as file:
        file["resnet/features"], file["labels"] = FEATURES, labels
    build(name)
    assert_each_image_has_its_features_class_and_attributes(tmp_path)


@pytest.mark.parametrize("heading", ["id", "image_id", "Nr.", "sample", "f9"])
def test_an_id_is_left_out_and_reported_whatever_it_is_called(tmp_path, heading):
    frame = pd.DataFrame(FEATURES).add_prefix("f").assign(label=np.array(NAMES)[CLASSES])
    frame.assign(**{heading: range(100, 130)}).to_csv("x.csv", index=False)
    pd.read_csv("a.csv").assign(**{heading: range(1, 7)}).to_csv("a.csv", index=False)
    notes = [fact for fact in build("x.csv").facts if fact.startswith("From ")]
    assert [f"{heading!r} left out as an id" in note for note in notes] == [True, True]
    assert_each_image_has_its_features_class_and_attributes(tmp_path)


def test_a_column_that_may_be_an_id_is_refused_until_the_user_keeps_it():
    frame = pd.DataFrame(FEATURES).add_prefix("f").assign(label=np.array(NAMES)[CLASSES])
    frame.assign(serial=np.arange(30) ** 2).to_csv("x.csv", index=False)
    with pytest.raises(UserError, match=r"'serial' .* as an id has.*--keep-column serial"):
        build("x.csv")
    assert "each image: 5 numbers" in build("x.csv", keep_columns=["serial"]).facts


def test_features_and_labels_are_joined_by_their_ids(tmp_path):
    ids = [f"s{n}" for n in range(30)]
    pd.DataFrame(FEATURES).add_prefix("f").assign(id=ids).to_csv("x.csv", index=False)
    labels = pd.DataFrame({"id": ids, "species": np.array(NAMES)[CLASSES]})
    labels.sample(frac=1, random_state=0).to_csv("labels.csv", index=False)
    build("x.csv", labels="labels.csv")
    assert_each_image_has_its_features_class_and_attributes(tmp_path)


def test_remarks_and_accents_stored_apart_change_nothing(tmp_path):
    frame = pd.DataFrame(FEATURES).add_prefix("f").assign(label=["Pe\u0301lican", "Pélican"] * 15)
    frame.assign(Remarks=["checked", ""] * 15).to_csv("x.csv", index=False)
    items = read_items(tmp_path / "x.csv")
    assert (set(items.labels), items.array.shape) == ({"Pélican"}, (30, 4))


def test_a_first_row_of_1_2_3_is_data(tmp_path):
    write("x.csv", ["1,2,3,4", "5,6,7,9", "2,2,1,0", "4,0,1,1"])
    assert read_items(tmp_path / "x.csv", None, Expected(size=4)).array.shape == (4, 4)


def write_shades(folder, shades):
    for number, shade in enumerate(shades):
        (folder / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (shade, number, 0)).save(folder / f"{number}.png")


def shades_by_class(tmp_path):
    data = load_npz(tmp_path / "out/images.npz")
    names = data.development.class_names
    return [
        {
            (names[label], int(x[0, 0, 0]))
            for x, label in zip(side.features, side.labels, strict=True)
        }
        for side in (data.development.samples, data.test)
    ]


@pytest.mark.parametrize("spell", ["{}.png", "./{}.png", "C:\\photos\\flat\\{}.png", "{}"])
def test_labels_go_to_the_files_that_they_name(tmp_path, spell):
    write_shades(tmp_path / "flat", shades := [10 * (n % 5) for n in range(25)])
    rows = [f"{spell.format(n)},c{shade}" for n, shade in enumerate(shades)]
    write("labels.csv", ["file,label", *rows[1:]])
    with pytest.raises(UserError, match=r"has no row for '0\.png'"):
        gcm_ray.build_data("flat", "out", labels="labels.csv")
    write("labels.csv", ["file,label", *rows[::-1]])
    gcm_ray.build_data("flat", "out", labels="labels.csv")
    assert shades_by_class(tmp_path)[1] == {(f"c{shade}", shade) for shade in shades}


def test_a_list_of_files_and_classes_with_spaces_between(tmp_path):
    write_shades(tmp_path / "flat", shades := [10 * (n % 5) for n in range(25)])
    write("list.txt", [f"flat/{n}.png shade {shade}" for n, shade in enumerate(shades)][::-1])
    gcm_ray.build_data("flat", "out", labels="list.txt")
    assert shades_by_class(tmp_path)[1] == {(f"shade {shade}", shade) for shade in shades}


def test_numpys_header_and_a_column_of_folds_are_not_features(tmp_path):
    np.savetxt("x.txt", np.c_[FEATURES, np.arange(30) % 3], header="a b c d fold")
    build("x.txt", labels="labels.txt")
    assert_each_image_has_its_features_class_and_attributes(tmp_path)


def test_rising_numbers_among_attributes_and_pickled_labels_get_a_message():
    np.savez("x.npz", features=FEATURES, labels=np.array(NAMES, dtype=object)[CLASSES])
    with pytest.raises(UserError, match=r"holds Python objects.*astype\(str\)"):
        build("x.npz")
    pd.read_csv("a.csv").assign(taxon=[901, 917, 933, 950, 980, 999]).to_csv("a.csv", index=False)
    with pytest.raises(UserError, match=r"'taxon' .* as an id has"):
        build()


def test_a_users_own_split_is_kept(tmp_path):
    for part, shade in (("train", 1), ("val", 2), ("test", 3)):
        for number, name in enumerate("abc" + "d" * (part == "test")):
            write_shades(tmp_path / "images" / part / name, [10 * number + shade] * 2)
    gcm_ray.build_data("images", "out")
    train, test = shades_by_class(tmp_path)
    assert train == {("a", 1), ("a", 2), ("b", 11), ("b", 12), ("c", 21), ("c", 22)}
    assert test == {("a", 3), ("b", 13), ("c", 23), ("d", 33)}


def test_names_that_differ_only_in_spelling_stay_apart(tmp_path):
    names = ["A", "a", "B", "b", "C", "D", "007", "7"]
    for number, name in enumerate(names):
        write_shades(tmp_path / "images" / name, [number] * 4)
    gcm_ray.build_data("images", "out")
    assert shades_by_class(tmp_path)[1] == {(name, n) for n, name in enumerate(names)}
    write("p.csv", ["label,unseen,prediction", *["A,0,a", "a,0,A", "B,1,B"] * 2])
    assert gcm_ray.score("p.csv")["S"] == 0


def test_whole_number_labels_keep_their_numbers(tmp_path):
    labels = np.repeat([0, 1, 2, 3, 10, 11, 20], 4)
    np.save("images.npy", np.dstack([np.c_[labels, range(28)]] * 2))
    np.save("y.npy", labels)
    gcm_ray.build_data("images.npy", "out", labels="y.npy")
    test = load_npz(tmp_path / "out/images.npz").test
    assert test.features[:, 0, 0, 0].tolist() == test.labels.tolist()


def test_a_second_splits_file_is_read_by_its_name(tmp_path):
    splits = xlsa17_variables()[1] | {"att": RANDOM.random((9, 16))}
    savemat(write_xlsa17(tmp_path / "toy") / "sent_splits.mat", splits)
    assert "attributes: 6" in gcm_ray.check_data("toy").facts
    assert "attributes: 9" in gcm_ray.check_data("toy/sent_splits.mat").facts
    datasets = [{"name": "toy", "path": "toy", "splits": "sent_splits.mat"}]
    history = InProcessSweep(write_spec(tmp_path, datasets=datasets)).histories[0]
    facts = gcm_ray.check_data("toy", splits="sent_splits.mat").facts
    assert f"fingerprint: {history.study.definition['data']}" in facts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backbone": "resnet18", "attributes": None}, "--backbone is for images"),
        ({"backbone": "resnet18"}, "--backbone is for images"),
        ({"image_size": 64}, "--image-size is for images"),
        ({"prompt": "a {}"}, "--prompt is for class names"),
        ({"address": "auto"}, "this build has none"),
        ({"from_names": True}, "Name it with --backbone"),
        ({"unseen": ["beaver"], "unseen_share": 0.5}, "Drop one"),
        ({"keep_columns": ["colour"]}, "no table has a column of numbers called 'colour'"),
    ],
)
def test_an_option_without_an_effect_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        build(**options)


def test_the_image_size_reaches_training(tmp_path):
    gcm_ray.build_data(write_image_folders(tmp_path / "images"), "out", image_size=64)
    job = InProcessSweep(tmp_path / "out/out.yaml").scheduler.next_job()
    assert job.values["image_size"] == 64


@pytest.mark.parametrize("name", ["big.npy", "big.h5"])
def test_features_past_the_limit_are_refused_without_being_loaded(name):
    shape = (limits.MAX_NUMBERS // 1000 + 1, 1000)
    with Path("big.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)  # With no numbers after it.
    with h5py.File("big.h5", "w") as file:
        file.create_dataset("features", shape, "f8", chunks=True)
    with pytest.raises(UserError, match=r"shape \(1000001, 1000\)\. The limits are"):
        build(name)
