"""The open-set baselines against other libraries, and every parameter that follows training."""

import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from sklearn.covariance import EmpiricalCovariance
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from benchmarks.shapes import made_up, made_up_features, made_up_images, training_set, with_texts
from gcm_ray.inference.judging import chunks_of, judge, judge_chunks
from gcm_ray.tasks import all_tasks, find_task
from gcm_ray.training.trainer import Trainer

DATA = {"zsl": with_texts(made_up(120, 6, 6, 3, features=12)), "osr": made_up_images(240, 3, 1, 8)}
DATA["features"] = made_up_features(240, 4, 12)
SMALL = {"hidden_size": 8, "epochs": 1, "synthetic_per_class": 9, "feedback": True}
SMALL |= {"width": 2, "decoder_width": 2, "architecture": "pooled", "class_size": 4}
OTHER = {"gate": "literal", "shortlist_by": "softmax", "stage_two": "softmax", "combine": "min"}
OTHER |= {"evidence": "features+logit"}
NEW = made_up_images(20, 5, 1, 8).samples.features


def trained(method, **changes):
    values = {name: SMALL.get(name, v) for name, v in method.recipe("fast", "digits").items()}
    trainer = Trainer(method, values | changes, training_set(DATA[method.reads or method.task]), 0)
    while trainer.epoch < trainer.schedule.epochs:
        trainer.run_epoch()
    return trainer


def another(name, value):
    if isinstance(value, bool | str):
        return OTHER.get(name, not value)
    return value + 2 if isinstance(value, int) else value / 2


@pytest.mark.parametrize(
    "method",
    [method for task in all_tasks() for method in task.every_method],
    ids=lambda method: f"{method.reads or method.task}-{method.name}",
)
def test_scoring_with_a_value_gives_what_training_with_it_does(method):
    trainer, images = trained(method), DATA[method.reads or method.task].samples.features[:4]
    params, chunks = trainer.method.params, list(chunks_of(images, "cpu"))
    changes = [{n: another(n, getattr(params, n))} for n in sorted(params.after_training)]
    changes += [{name: value for change in changes for name, value in change.items()}, {}]
    for change, scored in zip(changes, trainer.fit_each(changes), strict=True):
        expected = judge(trained(method, **change).fit(), images)
        for name, column in judge_chunks(scored, chunks).items():
            np.testing.assert_allclose(column, expected[name], rtol=1e-5, err_msg=str(change))


def baseline(name, **changes):
    """Returns its margins of new images, and the features and logits of those and of the rest."""
    method = trained(
        find_task("osr").methods[name], **{"by_class": False, "epochs": 8} | changes
    ).fit()
    with torch.no_grad():
        old, new = (
            [each.double().numpy() for each in method.describe(torch.tensor(images))]
            for images in (DATA["osr"].samples.features, NEW)
        )
    mean, std = method.score_scales[0].tolist()
    return judge(method, NEW)["margin"] * std + mean, old, new


def test_max_logit_and_energy():
    margin, _, (_, logits) = baseline("max-logit")
    np.testing.assert_allclose(margin, logits.max(1), atol=1e-5)
    margin, _, (_, logits) = baseline("energy", energy_temperature=3.0)
    np.testing.assert_allclose(margin, 3 * logsumexp(logits / 3, axis=1), atol=1e-5)


def shrunk(residuals):
    estimate = EmpiricalCovariance(assume_centered=True).fit(residuals)
    ridge = 0.1 * estimate.covariance_.diagonal().mean() * np.eye(residuals.shape[1])
    estimate.precision_ = np.linalg.inv(estimate.covariance_ + ridge)
    return estimate


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("name", ["mahalanobis", "relative-mahalanobis"])
def test_mahalanobis_distances_are_scikit_learns(name, shared):
    margin, (old, logits), (new, _) = baseline(name, shared_covariance=shared)
    old, new, labels = normalize(old), normalize(new), DATA["osr"].samples.labels
    is_right = logits.argmax(1) == labels
    rows = [(labels == c) & (is_right | (is_right[labels == c].sum() < 2)) for c in range(3)]
    centres = [old[each].mean(0) for each in rows]
    residuals = [old[each] - centre for each, centre in zip(rows, centres, strict=True)]
    estimates = [shrunk(np.concatenate(residuals) if shared else each) for each in residuals]
    nearest = np.min([e.mahalanobis(new - c) for e, c in zip(estimates, centres, strict=True)], 0)
    common = shrunk(old - old.mean(0)).mahalanobis(new - old.mean(0))
    expected = -np.sqrt(nearest) if name == "mahalanobis" else common - nearest
    np.testing.assert_allclose(margin, expected, rtol=2e-3, atol=1e-2)


@pytest.mark.parametrize("unit", [True, False])
def test_the_neighbours_distance_is_scikit_learns(unit):
    margin, (old, _), (new, _) = baseline("knn", neighbours=4, unit_features=unit)
    old, new = (normalize(each) if unit else each for each in (old, new))
    distances, _ = NearestNeighbors(n_neighbors=4).fit(old).kneighbors(new)
    np.testing.assert_allclose(margin, -distances[:, -1], atol=1e-4)


def test_scales_by_class_move_each_class_to_about_zero():
    method = trained(find_task("osr").methods["max-logit"], epochs=30, lr=0.02, width=8).fit()
    judged, labels = judge(method, DATA["osr"].samples.features), DATA["osr"].samples.labels
    raw = judge(
        trained(type(method), epochs=30, lr=0.02, width=8, by_class=False).fit(),
        DATA["osr"].samples.features,
    )
    spreads = [
        np.std([each["margin"][labels == c].mean() for c in range(3)]) / each["margin"].std()
        for each in (judged, raw)
    ]
    assert spreads[0] < spreads[1]
    assert abs(judged["margin"].mean()) < 0.3


def test_the_energy_loses_the_offset_that_the_number_of_classes_gives_it():
    method = trained(find_task("osr").methods["energy"], energy_temperature=16.0, by_class=False)
    margin = judge(method.fit(), DATA["osr"].samples.features)["margin"]
    assert (margin.mean(), margin.std()) == pytest.approx((0, 1), abs=0.01)
