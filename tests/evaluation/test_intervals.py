import numpy as np
import pytest
from scipy import stats

from benchmarks import intervals as simulation
from gcm_ray.evaluation.curve import OpenSetCurve, ZeroShotCurve
from gcm_ray.evaluation.intervals import (
    Measurement,
    explain_small_sample,
    image_keys,
    measure,
    paired_interval,
)
from gcm_ray.evaluation.outcomes import Outcomes


def made_up(seed=0):
    """Classes of unequal size, in no order."""
    random = np.random.default_rng(seed)
    label = random.choice(7, 2500, p=np.arange(2, 9) / 35)
    is_right, unseen = random.random(len(label)) < 0.8, label >= 4
    seen_class = np.where(is_right & ~unseen, label, random.integers(4, size=len(label)))
    margin = random.normal(size=len(label)) - 1.5 * unseen
    return Outcomes(label, unseen, margin, seen_class, np.where(is_right, label, 4))


@pytest.mark.parametrize("curve", [ZeroShotCurve, OpenSetCurve])
def test_every_metrics_standard_error_is_a_bootstraps(curve):
    outcomes = made_up()
    measured = measure(curve(outcomes), -0.4, np.sort(image_keys(outcomes.label)))
    assert measured.keys() == (curve(outcomes).at(0) | curve(outcomes).areas).keys()

    def metrics(*rows_by_class):
        resampled = curve(outcomes[np.concatenate(rows_by_class)])
        return [(resampled.at(-0.4) | resampled.areas)[name] for name in measured]

    classes = [np.flatnonzero(outcomes.label == c) for c in range(7)]
    options = {"n_resamples": 600, "vectorized": False, "method": "percentile", "random_state": 0}
    expected = stats.bootstrap(classes, metrics, **options).standard_error
    for (name, measurement), error in zip(measured.items(), expected, strict=True):
        tolerance = 0.3 if name == "FPR95" else 0.1  # Its slope is estimated from few images.
        assert np.linalg.norm(measurement.errors) == pytest.approx(error, rel=tolerance), name


def test_without_noise_from_images_it_is_the_paired_t_interval():
    first, second = [51.0, 53.5, 52.0], [50.0, 50.5, 51.5]
    pairs = [
        [Measurement(v, np.zeros(1)) for v in pair] for pair in zip(first, second, strict=True)
    ]
    expected = stats.ttest_rel(first, second).confidence_interval()
    assert paired_interval(pairs) == pytest.approx((1.5, *expected))


@pytest.mark.parametrize("refits", [2, 3, 5])
@pytest.mark.parametrize("luck", [0.0, 0.5, 5.0, 50.0])
def test_coverage_holds_whatever_the_refits_luck_beside_the_images_noise(refits, luck):
    """Integrates over the refits' spread, so the share has no sampling error."""
    spreads = luck * stats.chi2.ppf((np.arange(300) + 0.5) / 300, refits - 1) / (refits - 1)
    pattern, level = stats.zscore(np.arange(refits), ddof=1), Measurement(0, np.zeros(1))
    halves = [
        paired_interval([(Measurement(value, np.ones(1)), level) for value in values]).high
        for values in np.outer(np.sqrt(spreads * refits), pattern)
    ]
    covered = 2 * stats.norm.cdf(halves, scale=np.sqrt(1 + luck)) - 1
    assert covered.mean() == pytest.approx(0.95, abs=0.013 if refits == 2 else 0.004)


def test_a_method_does_not_differ_from_itself():
    outcomes = made_up()
    h = measure(ZeroShotCurve(outcomes), 0, np.sort(image_keys(outcomes.label)))["H"]
    assert paired_interval([(h, h)] * 3) == (0, 0, 0)
    assert paired_interval([(h, h)] * 3).is_degenerate
    assert not paired_interval([(h, Measurement(0, 0 * h.errors))]).is_degenerate


def test_an_image_keeps_its_key_when_other_classes_are_left_out():
    label = made_up().label
    assert len(set(image_keys(label))) == len(label)
    assert image_keys(label[label != 2]).tolist() == image_keys(label)[label != 2].tolist()


@pytest.mark.parametrize(("refits", "luck"), [(1, 0.0), (3, 0.15)])
def test_equal_methods_are_told_apart_one_time_in_twenty(refits, luck):
    shares = simulation.coverage((ZeroShotCurve, 20, 6, 8, 20), refits, luck, repeats=500)
    assert 93 <= np.mean([*shares.values()]) <= 97


def test_classes_of_one_test_image_contribute_their_variance():
    percentages = simulation.coverage((ZeroShotCurve, 40, 1, 30, 1), 1, 0.0, repeats=300)
    assert 92 <= np.mean([percentages[name] for name in ("U", "S", "AUSUC", "AUROC")]) <= 98


def make_outcomes(seen_class_sizes, unseen_count):
    labels = np.repeat(range(len(seen_class_sizes) + 1), [*seen_class_sizes, unseen_count])
    return Outcomes(labels, labels == len(seen_class_sizes), np.zeros(len(labels)), labels, labels)


@pytest.mark.parametrize(
    ("seen_class_sizes", "unseen_count", "metric", "expected"),
    [
        ([10, 10], 20, "F1", ""),
        ([10, 10], 0, "accuracy", ""),
        ([10, 10], 19, "AUROC", "20 test images of unseen classes, and the test set has 19"),
        ([10, 9], 500, "AUROC", "20 test images of seen classes, and the test set has 19"),
        ([2, 2, 100], 20, "F1", "3 test images per seen class, and the median is 2"),
        ([2, 2, 100], 20, "AUROC", ""),
        ([1, 3, 100], 20, "F1_PR", ""),
    ],
)
def test_a_small_sample_is_explained(seen_class_sizes, unseen_count, metric, expected):
    outcomes = make_outcomes(seen_class_sizes, unseen_count)
    for split_count in (1, 3):  # An image in several class splits counts once.
        reason = explain_small_sample(metric, [outcomes] * split_count)
        assert reason.removeprefix("an interval needs ") == expected
