import hdf5storage
import numpy as np
import pytest
from scipy.io import loadmat, savemat

from gcm_ray.data.folds import validation_fold
from gcm_ray.data.formats.xlsa17 import load_xlsa17
from gcm_ray.errors import UserError
from tests.helpers import REAL_DATA, needs_real_data, write_xlsa17, xlsa17_variables

# Classes that train, validate and are unseen, then training and test images.
PUBLISHED = {
    "CUB": (100, 50, 50, 7057, 1764 + 2967),
    "AWA2": (27, 13, 10, 23527, 5882 + 7913),
    "SUN": (580, 65, 72, 10320, 2580 + 1440),
    "APY": (15, 5, 12, 5932, 1483 + 7924),
}


def test_loads_images_as_rows_and_attributes_at_unit_length(tmp_path):
    images, splits = xlsa17_variables()
    data = load_xlsa17(write_xlsa17(tmp_path))
    rows = splits["trainval_loc"].ravel() - 1
    np.testing.assert_allclose(data.development.samples.features, images["features"].T[rows], 1e-6)
    np.testing.assert_allclose(np.linalg.norm(data.development.attributes, axis=1), 1, 1e-6)
    assert data.development.class_names[3] == "class 3"
    assert list(data.development.validation_classes) == [0, 1, 2, 3]
    assert list(data.development.unseen_classes) == [12, 13, 14, 15]


def test_the_fingerprint_follows_the_content_and_not_its_storage(tmp_path):
    images, splits = xlsa17_variables()
    original = load_xlsa17(write_xlsa17(tmp_path / "a")).fingerprint
    as_doubles = {
        k: v[::-1].T.astype(float) if k.endswith("_loc") else v for k, v in splits.items()
    }
    as_doubles["allclasses_names"] = [f"class {c}" for c in range(16)]  # A padded char matrix.
    assert load_xlsa17(write_xlsa17(tmp_path / "b", images, as_doubles)).fingerprint == original
    images["features"][0, -1] += 1
    assert load_xlsa17(write_xlsa17(tmp_path / "c", images)).fingerprint != original


def test_matlab_v73_and_transposed_matrices_give_the_clean_files_data(tmp_path):
    images, splits = xlsa17_variables()
    original = load_xlsa17(write_xlsa17(tmp_path / "a")).fingerprint
    flipped = images | {"features": images["features"].T}, splits | {"att": splits["att"].T}
    assert load_xlsa17(write_xlsa17(tmp_path / "b", *flipped)).fingerprint == original
    for name, variables in (("res101.mat", images), ("att_splits.mat", splits)):
        hdf5storage.savemat(str(tmp_path / name), variables, store_python_metadata=False)
    assert (tmp_path / "res101.mat").read_bytes().startswith(b"MATLAB 7.3")
    assert load_xlsa17(tmp_path).fingerprint == original


def test_a_git_lfs_pointer_is_named(tmp_path):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
    (write_xlsa17(tmp_path) / "res101.mat").write_text(pointer)
    with pytest.raises(UserError, match=r"res101\.mat: is a Git LFS pointer"):
        load_xlsa17(tmp_path)


def move(splits, source, target):
    splits[target] = np.r_[splits[target], splits[source][:1]]
    splits[source] = splits[source][1:]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda i, s: s.update(test_seen_loc=s["trainval_loc"][:3]),
            "3 of the images .* also test",
        ),
        (lambda i, s: move(s, "test_unseen_loc", "trainval_loc"), "'class 12' is in both"),
        (lambda i, s: move(s, "test_unseen_loc", "test_seen_loc"), "'class 12' is in `test_seen"),
        (lambda i, s: s.update(val_loc=s["val_loc"][1:]), "whole classes"),
        (lambda i, s: s.update(test_seen_loc=s["test_seen_loc"] - 1), "holds 0, .* from 1 to 320"),
        (lambda i, s: s.update(test_unseen_loc=np.empty((0, 0))), "lists no images"),
        (lambda i, s: s.pop("trainval_loc"), "no variable `trainval_loc`"),
        (lambda i, s: s.update(att="text"), "dense matrix"),
        (lambda i, s: s["att"][:, 2].fill(0), "column 3 of `att` is all zeros"),
        (lambda i, s: i.update(labels=i["labels"] - 1), "`labels` holds 0"),
        (
            lambda i, s: i.update(features=i["features"][:, 1:]),
            "24 × 319, but there are 320 labels",
        ),
        (lambda i, s: i["features"][0].fill(np.nan), "NaN"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, spoil, message):
    images, splits = xlsa17_variables()
    spoil(images, splits)
    with pytest.raises(UserError, match=message):
        load_xlsa17(write_xlsa17(tmp_path, images, splits))


@pytest.mark.parametrize("length", [0, 60, 5000])
def test_a_cut_off_file_is_named(tmp_path, length):
    path = write_xlsa17(tmp_path) / "res101.mat"
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(UserError, match=r"res101\.mat: .*cut-off download"):
        load_xlsa17(tmp_path)


@needs_real_data
@pytest.mark.parametrize(
    "variant",
    [
        *(f"clean-validation/{name}" for name in ("APY", "AWA2", "CUB")),
        *(f"leaky-validation/{name}" for name in ("AWA2", "SUN")),
        *(f"no-validation/{name}" for name in ("APY", "CUB")),
    ],
)
def test_every_real_split_file_gives_a_fold_without_test_images(tmp_path, variant):
    kind, name = variant.split("/")
    labels = loadmat(REAL_DATA / "splits" / "labels" / f"{name}_labels.mat")["labels"]
    numbered = np.arange(len(labels), dtype=float)[None]
    savemat(tmp_path / "res101.mat", {"features": numbered, "labels": labels})
    (tmp_path / "att_splits.mat").symlink_to(REAL_DATA / "splits" / variant / "att_splits.mat")
    data = load_xlsa17(tmp_path)
    development, fold = data.development, validation_fold(data.development, 0)

    train, validation, *sizes = PUBLISHED[name]
    found = len(development.unseen_classes), len(development.samples.labels), len(data.test.labels)
    assert list(found) == sizes
    assert not set(development.samples.features.ravel()) & set(data.test.features.ravel())
    if kind == "no-validation":
        assert len(fold.unseen) == round((train + validation) / 3)
        assert set(fold.unseen) == set(validation_fold(development, 0).unseen)
        assert set(fold.unseen) != set(validation_fold(development, 1).unseen)
    else:
        assert (len(fold.seen), len(fold.unseen)) == (train, validation)
