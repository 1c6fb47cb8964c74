"""`predict` on images in memory, and on directories with files that it cannot read."""

import csv
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import gcm_ray
from gcm_ray.errors import UserError
from gcm_ray.inference.classifier import Classifier
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import write_image_folders


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_image_folders(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="module", params=["features", "pixels"])
def checkpoint(request, images, timm_folder, tmp_path_factory):
    root = tmp_path_factory.mktemp(request.param)
    if request.param == "features":
        options = {"backbone": str(timm_folder), "image_size": 32}
        overrides = ["methods=[knn]"]
    else:
        options = {"image_size": 8}
        overrides = ["methods=[softmax]", "params={image_size: 8, width: 8, epochs: 2}"]
    gcm_ray.build_data(images, root / "mine", unseen=["Class_5"], data_root=root, **options)
    spec = root / "mine/mine.yaml"
    InProcessSweep(spec, "trials=1", "seeds=1", *overrides, out=root / "run").work()
    gcm_ray.summarize(root / "run")
    return root / "run/summary/best/mine" / ("knn" if request.param == "features" else "softmax")


def assert_same_rows(actual, expected):
    assert actual["prediction"].to_pylist() == expected["prediction"].to_pylist()
    assert actual["margin"].to_pylist() == pytest.approx(expected["margin"].to_pylist(), abs=1e-3)


def test_images_in_memory_give_the_rows_of_their_files(checkpoint, tmp_path):
    random = np.random.default_rng(0)
    images = []
    for index, mode in enumerate(["RGB", "RGBA", "P", "L", "LA", "1", "CMYK"]):
        pixels = random.integers(256, size=(*random.integers(5, 60, 2), 4), dtype=np.uint8)
        images.append(Image.fromarray(pixels).convert("RGB" if mode == "P" else "RGBA"))
        images[-1] = images[-1].convert(mode)
        images[-1].save(tmp_path / f"{index}.tif")
    paths = sorted(tmp_path.glob("*.tif"))
    classifier = Classifier.load(checkpoint)
    expected = classifier.predict(tmp_path)
    assert expected["file"].to_pylist() == [path.name for path in paths]

    mixed = [np.asarray(images[0]), np.asarray(images[1]), images[2], paths[3].read_bytes()]
    mixed += [str(paths[4]), *paths[5:]]
    for inputs in (images, paths, np.array(paths, dtype=str), mixed):
        assert_same_rows(classifier.predict(inputs), expected)
    assert_same_rows(gcm_ray.predict(checkpoint, mixed), expected)
    for index, image in enumerate(mixed):
        assert_same_rows(classifier.predict(image), expected.slice(index, 1))


def test_each_unreadable_item_of_a_list_gets_a_row_with_its_error(checkpoint, images):
    path = images / "Class_0/0.png"
    classifier = Classifier.load(checkpoint)
    table = classifier.predict([b"junk", path, "absent.jpg", None, path.read_bytes()[:99]], top=2)
    assert_same_rows(table.slice(1, 1), classifier.predict(path))
    assert [column.null_count for column in table.columns] == [4] * (table.num_columns - 1) + [1]
    names = [error and error.partition(":")[0] for error in table["error"].to_pylist()]
    assert names == ["image 0", None, "absent.jpg", "image 3", "image 4"]
    assert classifier.predict(b"junk", top=2).equals(table.slice(0, 1))
    with pytest.raises(UserError, match=r"absent\.jpg: cannot be read"):
        classifier.predict("absent.jpg")


def test_a_directory_gets_a_row_for_every_image_file(checkpoint, images, tmp_path):
    expected = gcm_ray.predict(checkpoint, images)
    directory = shutil.copytree(images, tmp_path / "images")
    shutil.copytree(directory / "Class_0", directory / "_unlabeled")
    os.truncate(directory / "Class_0/0.png", 200)
    (directory / "Class_0/1.png").rename(directory / "Class_0/1.cr2")
    (directory / "Class_0/2.png").rename(directory / os.fsdecode(b"Class_0/2\xe9.png"))
    notes = []
    table = gcm_ray.predict(checkpoint, directory, out=tmp_path / "p.csv", report=notes.append)
    assert_same_rows(table.slice(2, 46), expected.slice(2))
    assert_same_rows(table.slice(48), expected.slice(0, 8))
    assert table["label"].to_pylist()[47:] == ["Class_5", *[None] * 8]
    assert notes[-1].endswith("(see the column `error`): Class_0/0.png, Class_0/1.cr2.")

    rows = list(csv.DictReader((tmp_path / "p.csv").read_text().splitlines()))
    assert [rows[0][name] for name in ("prediction", "seen", "margin")] == ["", "", ""]
    assert "truncated" in rows[0]["error"]
    assert "camera raw" in rows[1]["error"]
    assert (rows[2]["file"], rows[2]["error"]) == (r"Class_0/2\xe9.png", "")
