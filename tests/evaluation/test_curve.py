import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score, roc_curve

from gcm_ray.evaluation.curve import OpenSetCurve, ZeroShotCurve
from gcm_ray.evaluation.openness import levels, openness, unseen_counts
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.evaluation.protocol import Protocol
from tests.helpers import REAL_DATA, needs_real_data

SEEN, UNSEEN = st.integers(0, 2), st.integers(3, 6)


@st.composite
def outcomes(draw):
    """Few distinct margins, so that ties abound, and classes of unequal size."""
    labels = [draw(SEEN), draw(UNSEEN), *draw(st.lists(SEEN | UNSEEN, max_size=40))]

    def column(values):
        return np.array([draw(values) for _ in labels])

    label = np.array(labels)
    return Outcomes(label, label > 2, column(st.integers(-4, 4)) / 2, column(SEEN), column(UNSEEN))


def brute_force(o, omega):
    called_seen = o.margin > omega
    right = np.where(called_seen, o.seen_class, o.unseen_class) == o.label

    def per_class(hits, side):
        return 100 * np.mean([hits[o.label == c].mean() for c in np.unique(o.label[side])])

    u, s = per_class(right, o.unseen), per_class(right, ~o.unseen)
    ub, sb = per_class(~called_seen, o.unseen), per_class(called_seen, ~o.unseen)
    return {
        "U": u,
        "S": s,
        "H": 2 * s * u / (s + u) if s + u else 0,
        "CVb": 100 * abs(sb - ub) / (sb + ub) if sb + ub else 0,
    }


EVERY_OMEGA = np.arange(-2.5, 2.5, 0.25)


@given(outcomes())
def test_every_omega_equals_brute_force(o):
    curve = ZeroShotCurve(o)
    for omega in EVERY_OMEGA:
        assert curve.at(omega) == pytest.approx(brute_force(o, omega))


@given(outcomes())
def test_ausuc_equals_brute_force_with_ties(o):
    points = [brute_force(o, omega) for omega in EVERY_OMEGA]
    area = np.trapezoid([p["S"] for p in points], [p["U"] for p in points]) / 100
    assert pytest.approx(area) == ZeroShotCurve(o).areas["AUSUC"]


@given(outcomes())
def test_auroc_equals_scikit_learns(o):
    assert (
        pytest.approx(100 * roc_auc_score(~o.unseen, o.margin)) == ZeroShotCurve(o).areas["AUROC"]
    )


@given(outcomes())
def test_open_set_metrics_equal_scikit_learns(o):
    curve, truth = OpenSetCurve(o), np.where(o.unseen, -1, o.label)
    assert curve.areas["AUROC"] == pytest.approx(100 * roc_auc_score(~o.unseen, o.margin))
    for omega in EVERY_OMEGA[::3]:
        predicted = np.where(o.margin > omega, o.seen_class, -1)
        precision, recall, f1, _ = precision_recall_fscore_support(
            truth, predicted, labels=np.unique(truth), average="macro", zero_division=0
        )
        authors = 2 * precision * recall / (precision + recall) if precision + recall else 0
        rejected = np.mean(predicted[~o.unseen] == -1)
        expected = {"F1": 100 * f1, "F1_PR": 100 * authors, "rejected": 100 * rejected}
        expected["accepted"] = 100 * np.mean(predicted[o.unseen] != -1)
        assert curve.at(omega) == pytest.approx(expected)


def test_an_open_set_level_is_a_mean_over_draws_of_classes():
    label = np.arange(11)  # Class 0 is seen. Of the ten unknown ones, the odd are rejected.
    margin = np.where(label % 2, -1.0, 2.0 - (label == 0))
    o = Outcomes(label, label > 0, margin, 0 * label, 0 * label - 1)
    rows = (
        Protocol(OpenSetCurve, "AUROC", class_draws=5, openness=(0,))
        .assess([o], 1, omega=0)
        .evaluations
    )
    one_class, all_ten = (row["value"] for row in rows if row["metric"] == "AUROC")
    assert one_class in (20, 40, 60, 80)  # A single draw gives 0 or 100.
    assert all_ten == 50


@given(outcomes(), st.integers(-10, 10), st.integers(0, 10))
def test_omega_is_the_best_one_allowed(o, start, width):
    low, high = start / 4, (start + width) / 4

    def best(omegas):
        return pytest.approx(max(brute_force(o, omega)["H"] for omega in omegas))

    assert Protocol().assess([o], 3).metrics["H"] == best(EVERY_OMEGA)
    ranged = Protocol(omega_low=low, omega_high=high).assess([o], 3)
    assert low <= ranged.omega <= high
    assert ranged.metrics["H"] == best(np.arange(low, high + 0.1, 0.25))
    listed = Protocol(omega_choices=(low, high)).assess([o], 3)
    assert listed.omega in (low, high)
    assert listed.metrics["H"] == best([low, high])


@given(outcomes())
def test_a_given_omega_is_used_as_it_is(o):
    assessment = Protocol().assess([o], 3, omega=0.25)
    assert assessment.omega == 0.25
    assert assessment.metrics["H"] == pytest.approx(brute_force(o, 0.25)["H"])


@given(outcomes())
def test_openness_levels_are_nested_and_keep_every_seen_image(o):
    before = set()
    for level, kept in levels(o, None, 3, seed=1):
        classes = set(kept.label[kept.unseen])
        assert classes > before
        assert level == openness(3, len(classes))
        assert (~kept.unseen).sum() == (~o.unseen).sum()
        before = classes
    assert before == set(o.label[o.unseen])


def test_openness_rounds_to_whole_classes():
    assert openness(6, 4) == pytest.approx(0.13397, abs=1e-5)
    assert unseen_counts([0, openness(150, 20), 0.9], 150, 50) == [1, 20, 50]


@needs_real_data
@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("awa2-tf-vaegan", (52.46, 82.42, 64.11, 6.56)),
        ("awa2-gcm-cf", (50.95, 73.98, 60.34, 4.92)),
        ("cub-tf-vaegan", (48.23, 62.38, 54.40, 1.38)),
        ("cub-gcm-cf", (52.27, 59.48, 55.64, 9.55)),
    ],
)
def test_the_authors_predictions_give_the_known_table(file, expected):
    path = REAL_DATA / "predictions" / f"{file}.csv"
    label, unseen, prediction = np.loadtxt(path, int, delimiter=",", skiprows=1).T
    metrics = ZeroShotCurve(Outcomes.from_predictions(label, unseen == 1, prediction)).at(0)
    assert [metrics[name] for name in ("U", "S", "H", "CVb")] == pytest.approx(expected, abs=0.005)


@given(outcomes())
def test_fpr95_oscr_and_closed_set_accuracy_equal_their_definitions(o):
    curve, known, unknown = OpenSetCurve(o), o[~o.unseen], o[o.unseen]
    false, true, _ = roc_curve(~o.unseen, o.margin, drop_intermediate=False)
    is_right = known.seen_class == known.label
    correct = [(is_right & (known.margin > omega)).mean() for omega in EVERY_OMEGA[::-1]]
    passed = [(unknown.margin > omega).mean() for omega in EVERY_OMEGA[::-1]]
    assert curve.areas["FPR95"] == pytest.approx(100 * false[true >= 0.95][0])
    assert curve.areas["OSCR"] == pytest.approx(100 * np.trapezoid(correct, passed))
    assert curve.areas["accuracy"] == pytest.approx(100 * is_right.mean())
    assert curve.at(0)["rejected"] == pytest.approx(100 * (known.margin <= 0).mean())


@given(outcomes(), st.sampled_from([0.01, 0.5, 0.95, 1.0]))
def test_keep_seen_is_the_highest_omega_that_keeps_that_share(o, share):
    omega, margins = Protocol(keep_seen=share).assess([o], 3).omega, o.margin[~o.unseen]
    assert (margins > omega).mean() >= share > (margins > o.margin[o.margin > omega].min()).mean()


def fold(seed, shift=0.0):
    random = np.random.default_rng(seed)
    label = np.arange(400) % 8
    margin = random.normal(size=400) - (2 + shift) * (label >= 6)
    return Outcomes(label, label >= 6, margin, label, label)


def test_folds_choose_one_omega_and_give_their_mean_results():
    folds = [fold(seed, shift) for seed, shift in enumerate((-0.4, 0, 0.4, -0.2, 0.2))]
    assessment = Protocol(objective="H").assess(folds, 6)
    assert assessment.omega == pytest.approx(-1, abs=0.15)  # Halfway between the two sides.
    each = [Protocol().assess([o], 6, assessment.omega).metrics for o in folds]
    assert assessment.fold_scores == [metrics["H"] for metrics in each]
    assert assessment.metrics["AUSUC"] == pytest.approx(np.mean([m["AUSUC"] for m in each]))
    assert Protocol(omega_low=0, omega_high=1).assess(folds, 6).omega == 0
    assert Protocol(omega_choices=(-3, -1.2, 2)).assess(folds, 6).omega == -1.2
    omega = Protocol(keep_seen=0.9).assess(folds, 6).omega
    assert np.mean([o.margin[~o.unseen] > omega for o in folds]) == pytest.approx(0.9)
