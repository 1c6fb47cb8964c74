import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

from gcm_ray.data.builtin.digit_pairs import load_digit_pairs
from gcm_ray.data.dataset import Development, Samples
from gcm_ray.data.folds import refit_fold, validation_fold
from gcm_ray.errors import UserError
from gcm_ray.tasks import find_task

sizes = st.lists(st.integers(2, 30), min_size=3, max_size=12)
seeds = st.integers(0, 2**31)


def development(class_sizes):
    count = len(class_sizes)
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(count), class_sizes))
    samples = Samples(np.zeros((len(labels), 1), np.float32), labels)
    return Development(samples, np.eye(count + 1), tuple("x" * (count + 1)), np.array([count]))


@given(sizes, seeds)
def test_validation_parts_the_images_and_trains_on_no_validation_class(class_sizes, seed):
    data = development(class_sizes)
    fold, labels = validation_fold(data, seed), data.samples.labels
    assert sorted([*fold.train, *fold.scored]) == list(range(len(labels)))
    assert set(labels[fold.train]) == set(labels[fold.held_out]) == set(fold.seen)
    assert set(labels[np.setdiff1d(fold.scored, fold.held_out)]) == set(fold.unseen)
    assert not set(fold.seen) & set(fold.unseen)
    for label in fold.seen:
        assert (labels[fold.held_out] == label).sum() == max(1, round(class_sizes[label] / 5))


@given(sizes, seeds)
def test_a_round_of_folds_makes_each_class_unseen_once(class_sizes, seed):
    data, task = development([*class_sizes, 3, 3]), find_task("zsl")
    classes, folds = data.seen_classes, task.validation_folds(data, seed, (), 10)
    parts = min(5, len(classes) // 2) if len(classes) >= 6 else len(classes)
    assert sorted(np.concatenate([fold.unseen for fold in folds[:parts]])) == list(classes)
    for fold, again in zip(folds, task.validation_folds(data, seed, (), 3), strict=False):
        assert set(data.samples.labels[fold.train]) == set(classes) - set(fold.unseen)
        assert not set(fold.train) & set(fold.scored)
        assert list(fold.scored) == list(again.scored)


def test_a_refit_trains_on_every_image_even_the_only_one_of_its_class():
    assert list(refit_fold(development([3, 2, 1])).train) == list(range(6))


@pytest.mark.parametrize(("class_sizes", "message"), [([5, 5], "At least 2"), ([1] * 6, "too few")])
def test_too_little_data_is_refused(class_sizes, message):
    with pytest.raises(UserError, match=message):
        validation_fold(development(class_sizes), 0)


def test_digit_pairs_has_no_source_image_on_both_sides_of_any_split():
    data = load_digit_pairs()
    samples = data.development.samples

    def sources(features):
        return {half.tobytes() for half in features.reshape(-1, 64)}

    assert not sources(samples.features) & sources(data.test.features)
    for seed in range(3):
        dealt = find_task("zsl").validation_folds(data.development, seed, (), 2)
        for fold in (validation_fold(data.development, seed), *dealt):
            others = samples.features[np.r_[fold.held_out, fold.scored]]
            assert not sources(samples.features[fold.train]) & sources(others)


def test_digit_pairs_are_real_digits_and_their_attributes_spell_them():
    data = load_digit_pairs()
    images, digits = load_digits(return_X_y=True)
    digit_of = {
        image.astype(np.float32).tobytes(): d for image, d in zip(images, digits, strict=True)
    }
    for features, label in zip(data.test.features, data.test.labels, strict=True):
        tens, units = (digit_of[half.tobytes()] for half in features.reshape(2, 64))
        assert label == 10 * tens + units
        assert list(np.flatnonzero(data.development.attributes[label])) == [tens, 10 + units]
    assert len(set(data.test.labels)) == 100
    assert not set(data.development.samples.labels) & set(data.development.unseen_classes)


def test_an_open_set_fold_has_unknown_images_even_if_its_class_has_only_one():
    data = development([5, 5, 5, 1])
    for fold in find_task("osr").validation_folds(data, 0, (0, 1, 2, 3), 4):
        assert len(fold.scored) > len(fold.held_out)
