"""Near duplicates and named groups stay together, and classes of any size are split correctly."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import gcm_ray
from gcm_ray.data.calibration_folds import create_calibration_folds
from gcm_ray.data.dataset import Development, Samples
from gcm_ray.data.formats.detection import source_at
from gcm_ray.data.near_duplicates import LEAF_SIZE
from gcm_ray.data.user.grouping import find_groups
from gcm_ray.data.user.items import Items
from gcm_ray.errors import UserError
from gcm_ray.tasks import find_task
from tests.helpers import make_clustered_features

OPEN_SET = find_task("osr")


def add_burst_frames(features, labels, frame_count, seed=0):
    """Returns features and labels with near copies of each row, and each row's original."""
    originals = np.repeat(np.arange(len(labels)), frame_count)
    noise = np.random.default_rng(seed).normal(size=(len(originals), features.shape[1]))
    return (features[originals] + 0.15 * noise).astype(np.float32), labels[originals], originals


def group_features(features, labels):
    rows = np.arange(len(labels))
    return find_groups(Items(Path("features"), features), rows, labels, features)[0]


def build_dataset(directory, features, labels, groups=None, **options):
    arrays = {"features": features, "labels": [f"class {label}" for label in labels]}
    arrays["files"] = [f"{index}.jpg" for index in range(len(labels))]
    if groups is not None:
        arrays["camera"] = groups
        options["group_column"] = "camera"
    np.savez(directory / "input.npz", **arrays)
    findings = gcm_ray.build_data(directory / "input.npz", directory / "built", **options)
    return source_at(directory / "built"), findings


def assert_no_fold_divides_a_group(task, source, true_groups):
    dataset = source.load()
    data = dataset.development
    groups = true_groups[[int(name.removesuffix(".jpg")) for name in dataset.image_names]]
    train_count = len(data.samples.labels)
    test_groups = groups[train_count : train_count + len(dataset.test.labels)]
    assert not set(groups[:train_count]) & set(test_groups)
    seen = source.class_splits()[0].seen if source.class_splits() else ()
    folds = task.validation_folds(data, 0, seen, 3)
    folds += create_calibration_folds(data, task.refit_fold(data, seen), 0, 10)
    assert len(folds) > 3
    for fold in folds:
        assert len(fold.held_out)
        assert not set(groups[fold.train]) & set(groups[fold.scored])
        assert set(data.samples.labels[fold.train]) == set(fold.seen)
    assert len(data.merge_splits(dataset.test).samples.labels) == len(true_groups)


@pytest.mark.parametrize(("class_size", "frame_count"), [(3, 10), (8, 2), (LEAF_SIZE // 4, 3)])
def test_burst_frames_are_grouped_and_other_images_are_not(class_size, frame_count):
    features, labels = make_clustered_features([class_size] * 8)
    assert len(np.unique(group_features(features, labels))) == len(labels)
    features, labels, originals = add_burst_frames(features, labels, frame_count)
    groups = group_features(features, labels)
    assert len(np.unique(groups)) == len({*zip(groups, originals, strict=True)}) == 8 * class_size


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_dense_low_dimensional_classes_do_not_chain_into_groups(size):
    features, labels = make_clustered_features([1000] * 3, size=size)
    group_sizes = np.bincount(group_features(features, labels))
    assert group_sizes.max() <= 3
    assert group_sizes[group_sizes > 1].sum() < 0.05 * len(labels)


@settings(max_examples=12)
@given(
    class_sizes=st.lists(st.integers(5, 12), min_size=4, max_size=8),
    frame_count=st.integers(2, 4),
    seed=st.integers(0, 1000),
)
def test_no_split_or_fold_divides_a_burst(class_sizes, frame_count, seed):
    clean = make_clustered_features(class_sizes, seed=seed)
    features, labels, originals = add_burst_frames(*clean, frame_count)
    with tempfile.TemporaryDirectory() as directory:
        source, findings = build_dataset(Path(directory), features, labels, seed=seed)
        assert_no_fold_divides_a_group(OPEN_SET, source, originals)
    expected = f"Found {len(labels)} near duplicates in {sum(class_sizes)} groups"
    assert any(fact.startswith(expected) for fact in findings.facts)
    assert not findings.problems


@settings(max_examples=12)
@given(camera_count=st.integers(4, 30), seed=st.integers(0, 1000), is_zero_shot=st.booleans())
def test_no_split_or_fold_divides_a_group_that_spans_classes(camera_count, seed, is_zero_shot):
    features, labels = make_clustered_features([30] * 6, seed=seed)
    rng = np.random.default_rng(seed)
    cameras = rng.integers(camera_count, size=len(labels))
    with tempfile.TemporaryDirectory() as directory:
        options = {"seed": seed}
        if is_zero_shot:
            options["attributes"] = Path(directory, "attributes.csv")
            rows = (f"class {label},{rng.random()},{rng.random()}\n" for label in range(6))
            options["attributes"].write_text("class,a,b\n" + "".join(rows))
        source, _ = build_dataset(Path(directory), features, labels, cameras, **options)
        task = find_task("zsl" if is_zero_shot else "osr")
        assert_no_fold_divides_a_group(task, source, cameras)


def test_resized_copies_of_small_images_are_grouped(tmp_path):
    rng = np.random.default_rng(0)
    for label in range(4):
        (tmp_path / f"images/{label}").mkdir(parents=True)
        for index in range(5):
            pattern = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8))
            for side in (40, 28):
                pattern.resize((side, side)).save(tmp_path / f"images/{label}/{index}-{side}.png")
    facts = gcm_ray.build_data(tmp_path / "images", tmp_path / "built").facts
    assert any(fact.startswith("Found 40 near duplicates in 20 groups") for fact in facts)


def test_near_duplicates_across_the_users_own_split_are_reported(tmp_path):
    features, labels = make_clustered_features([10] * 5)
    is_test = np.arange(len(labels)) % 10 < 3
    features[1] = features[5] + 0.01
    parts = {"x_train": features[~is_test], "y_train": labels[~is_test]}
    np.savez(tmp_path / "split.npz", **parts, x_test=features[is_test], y_test=labels[is_test])
    findings = gcm_ray.build_data(tmp_path / "split.npz", tmp_path / "built", unseen=["4"])
    (problem,) = findings.problems
    assert problem.startswith("test images that are near duplicates of a training image")
    assert problem.endswith(" 1: row 37")


def test_groups_that_equal_the_classes_are_refused_with_the_cause(tmp_path):
    features, labels = make_clustered_features([10] * 5)
    with pytest.raises(UserError, match="related ones count as one"):
        build_dataset(tmp_path, features, labels, labels)


@pytest.mark.parametrize("seed", range(8))
def test_tiny_classes_are_not_the_only_unknown_ones(seed, tmp_path):
    features, labels = make_clustered_features([200, 1, 2, 3, 3, 30, 30, 30, 30, 30])
    source, _ = build_dataset(tmp_path, features, labels, seed=seed)
    (split,) = source.class_splits()
    assert np.count_nonzero(~np.isin(source.load().test.labels, split.seen)) >= 30


@given(
    class_sizes=st.lists(st.sampled_from([1, 2, 3, 7, 40, 300]), min_size=2, max_size=12),
    max_fold_count=st.sampled_from([4, 10]),
)
def test_calibration_folds_score_each_image_once_and_keep_every_class(class_sizes, max_fold_count):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    samples = Samples(np.zeros((len(labels), 1), np.float32), labels)
    data = Development(samples, np.empty((len(class_sizes), 0)), (), labels[:0])
    folds = create_calibration_folds(data, OPEN_SET.refit_fold(data, ()), 0, max_fold_count)
    scored = [row for fold in folds for row in fold.scored]
    assert len(folds) <= max_fold_count
    assert len(set(scored)) == len(scored)
    for fold in folds:
        assert sorted([*fold.train, *fold.scored]) == list(range(len(labels)))
        assert len(fold.scored) <= np.ceil(len(labels) / 10)
        assert len(np.unique(labels[fold.train])) == len(class_sizes)
    if max_fold_count == 10:
        assert set(labels[scored]) == set(np.flatnonzero(np.array(class_sizes) > 1))
