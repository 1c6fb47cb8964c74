import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr

from gcm_ray.evaluation.quantiles import get_class_weights, get_percentiles


@pytest.mark.parametrize("count", [6, 12, 19, 66, 300])
def test_five_percent_of_new_margins_fall_below_the_fifth_percentile(count):
    samples = np.random.default_rng(0).normal(size=(1000, count))
    rejected = np.mean([ndtr(get_percentiles(sample)[5]) for sample in samples])
    assert rejected == pytest.approx(0.05, abs=0.012)


def test_percentiles_are_the_conformal_order_statistics():
    assert get_percentiles(np.arange(99.0, 0, -1))[1:100] == pytest.approx(range(1, 100))


def test_a_large_class_weighs_no_more_than_a_small_one():
    labels = np.repeat([0, 1], [10_000, 100])
    margins = np.concatenate([np.linspace(1, 2, 10_000), np.linspace(0, 1, 100)])
    assert get_percentiles(margins, get_class_weights(labels))[25] == pytest.approx(0.5, abs=0.01)


def test_the_images_of_a_group_count_as_one_observation():
    margins = np.random.default_rng(0).normal(size=10)
    grouped = get_percentiles(np.repeat(margins, 50), groups=np.repeat(np.arange(10), 50))
    assert grouped[2] < margins.min()
    assert get_percentiles(np.repeat(margins, 50))[2] == margins.min()


@given(st.lists(st.tuples(st.floats(-100, 100), st.integers(0, 3)), min_size=1, max_size=30))
def test_percentiles_are_finite_and_never_decrease(pairs):
    margins, labels = map(np.array, zip(*pairs, strict=True))
    percentiles = np.array(get_percentiles(margins, get_class_weights(labels)))
    assert np.isfinite(percentiles).all()
    assert (np.diff(percentiles) >= -1e-9).all()
