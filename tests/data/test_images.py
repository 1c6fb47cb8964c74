import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from scipy.io import savemat
from torchvision import datasets

from gcm_ray.data.builtin.class_splits import CIFAR100_POOL, PUBLISHED_SPLITS
from gcm_ray.data.builtin.vision import VisionData
from gcm_ray.data.formats.npz import load_npz
from gcm_ray.errors import UserError
from tests.helpers import REAL_DATA, needs_real_data

COLOUR = np.random.default_rng(0).integers(0, 256, (100, 32, 32, 3), dtype=np.uint8)
CHANNELS_FIRST = COLOUR.transpose(0, 3, 1, 2)
LABELS = np.arange(100) % 10


def npz(folder, images=COLOUR, labels=LABELS, **others):
    arrays = {"x_train": images, "y_train": labels, "x_test": images, "y_test": labels} | others
    np.savez(folder / "mine.npz", **{k: v for k, v in arrays.items() if v is not None})
    return folder / "mine.npz"


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (COLOUR, LABELS),
        (CHANNELS_FIRST, LABELS[:, None]),
        (COLOUR / 255, LABELS.astype(float)),
        (COLOUR.astype(np.float32), LABELS.astype(np.uint8)),
        (COLOUR.astype(np.int64), LABELS),
    ],
)
def test_images_as_people_save_them_become_the_same_uint8(tmp_path, images, labels):
    samples = load_npz(npz(tmp_path, images, labels)).development.samples
    np.testing.assert_array_equal(samples.features, CHANNELS_FIRST, strict=True)
    np.testing.assert_array_equal(samples.labels, LABELS, strict=True)


def test_grey_images_of_any_size_and_class_names(tmp_path):
    data = load_npz(npz(tmp_path, COLOUR[:, :20, :12, 0], class_names=["cat", "dog"]))
    assert data.test.features.shape == (100, 1, 20, 12)
    assert data.development.class_names[:3] == ("cat", "dog", "2")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y_test": None}, "has no `y_test`"),
        ({"x_train": COLOUR.reshape(100, -1)}, r"training images are \(3072,\)"),
        ({"x_train": COLOUR / 127.5 - 1}, "ranges from -1 to 1"),
        ({"x_train": COLOUR * np.nan}, "ranges from nan"),
        ({"x_test": COLOUR[:, :8]}, "training images are"),
        ({"y_train": np.eye(10)[LABELS]}, "one class number for each"),
        ({"y_train": LABELS - 1}, "whole numbers from 0"),
        ({"class_names": np.array([{}, 1], dtype=object)}, "never unpickled"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, arrays, message):
    with pytest.raises(UserError, match=r"mine\.npz: .*" + message):
        load_npz(npz(tmp_path, **arrays))


def test_a_cut_off_file_is_named(tmp_path):
    path = npz(tmp_path)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(UserError, match="cannot be read"):
        load_npz(path)


def md5(content):
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A local server for torchvision. `put` gives a file's address and checksum."""
    folder = tmp_path / "served"
    folder.mkdir()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_port}/"

        def put(name, content):
            (folder / name).write_bytes(content)
            return server.url + name, md5(content)

        server.put = put
        monkeypatch.setattr(datasets.MNIST, "mirrors", [server.url])
        yield server
        server.shutdown()


def test_mnist_downloads(served, tmp_path, monkeypatch):
    grey, resources = COLOUR[:, :28, :28, 0], []
    for name, _ in datasets.MNIST.resources:
        array = grey if "images" in name else LABELS.astype(np.uint8)
        header = struct.pack(f">{array.ndim + 1}i", 0x800 + array.ndim, *array.shape)
        resources.append((name, served.put(name, gzip.compress(header + array.tobytes()))[1]))
    monkeypatch.setattr(datasets.MNIST, "resources", resources)
    source = VisionData("MNIST", tmp_path / "root")
    assert source.needs_download
    np.testing.assert_array_equal(source.load().test.features, grey[:, None], strict=True)
    assert not source.needs_download


def test_svhn_downloads_with_10_as_the_digit_0(served, tmp_path, monkeypatch):
    file = io.BytesIO()
    savemat(file, {"X": COLOUR.transpose(1, 2, 3, 0), "y": np.where(LABELS, LABELS, 10)[:, None]})
    for part in ("train", "test"):
        url, checksum = served.put(f"{part}_32x32.mat", file.getvalue())
        monkeypatch.setitem(datasets.SVHN.split_list, part, [url, f"{part}_32x32.mat", checksum])
    source = VisionData("SVHN", tmp_path / "root")
    test = source.load().test
    np.testing.assert_array_equal(test.features, CHANNELS_FIRST)
    np.testing.assert_array_equal(test.labels, LABELS)
    assert not source.needs_download


def serve_cifar(served, monkeypatch, kind, key, labels):
    batch = pickle.dumps({"data": CHANNELS_FIRST.reshape(100, -1), key: labels.tolist()})
    meta = pickle.dumps({kind.meta["key"]: [f"{key} {label}" for label in sorted(set(labels))]})
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as members:
        for name, content in (("train", batch), ("test", batch), (kind.meta["filename"], meta)):
            member = tarfile.TarInfo(f"{kind.base_folder}/{name}")
            member.size = len(content)
            members.addfile(member, io.BytesIO(content))
    url, checksum = served.put(kind.filename, archive.getvalue())
    lists = {f"{part}_list": [[part, md5(batch)]] for part in ("train", "test")}
    for name, value in {
        "url": url,
        "tgz_md5": checksum,
        "meta": kind.meta | {"md5": md5(meta)},
        **lists,
    }.items():
        monkeypatch.setattr(kind, name, value)


def test_cifar_plus_adds_the_pool_to_the_test_images_only(served, tmp_path, monkeypatch):
    serve_cifar(served, monkeypatch, datasets.CIFAR10, "labels", LABELS)
    serve_cifar(served, monkeypatch, datasets.CIFAR100, "fine_labels", np.arange(100))
    ten, plus_10, plus_50 = (
        VisionData(n, tmp_path / "root") for n in ("CIFAR10", "CIFAR+10", "CIFAR+50")
    )
    np.testing.assert_array_equal(ten.load().test.features, CHANNELS_FIRST)
    data = plus_50.load()
    assert data.fingerprint == plus_10.load().fingerprint
    assert data.development.samples.labels.max() == 9
    assert data.test.labels[100:].tolist() == [10 + label for label in CIFAR100_POOL]
    np.testing.assert_array_equal(data.test.features[100:], CHANNELS_FIRST[list(CIFAR100_POOL)])
    assert data.development.class_names[47] == "fine_labels 37"
    assert not plus_50.needs_download


def test_a_failed_download_says_where_the_files_go(served, tmp_path):
    with pytest.raises(UserError, match=r"put MNIST/raw/train-images-idx3-ubyte, .* under .*root"):
        VisionData("MNIST", tmp_path / "root").load()


@pytest.mark.parametrize(("name", "count"), [("CIFAR+10", 10), ("CIFAR+50", 50)])
def test_the_cifar_plus_splits_come_from_the_pool(name, count):
    assert len(set(PUBLISHED_SPLITS[name])) == 5
    for split in PUBLISHED_SPLITS[name]:
        assert len({label - 10 for label in split.unknown} & set(CIFAR100_POOL)) == count


@needs_real_data
def test_real_mnist_placed_by_hand_and_the_real_pool(served, tmp_path):
    (tmp_path / "MNIST/raw").mkdir(parents=True)
    for file in (REAL_DATA / "MNIST/raw").iterdir():
        (tmp_path / "MNIST/raw" / file.stem).write_bytes(gzip.decompress(file.read_bytes()))
    data = VisionData("MNIST", tmp_path).load()
    assert data.development.samples.features.shape == (60_000, 1, 28, 28)
    assert data.test.labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert set(np.load(REAL_DATA / "cifar100-animals.npz")["y_test"]) == set(CIFAR100_POOL)
