"""`adapt --unlabelled` and `setting: transductive`."""

from pathlib import Path

import numpy as np
import pytest
import torch

import gcm_ray
from gcm_ray import UserError
from gcm_ray.data.formats.detection import source_at
from gcm_ray.inference.classifier import Classifier
from gcm_ray.models.prototypes import squared_distances
from gcm_ray.models.unlabelled import _without_own
from gcm_ray.spec.plan import load_plan
from tests.helpers import TINY, write_spec, write_xlsa17, xlsa17_variables

METHODS = ["gcm-cf", "gaussian"]


def variables():
    """Attributes tell only a part of each class's mean."""
    images, splits = xlsa17_variables(classes=24, per_class=40, features=48)
    own = 0.5 * np.random.default_rng(1).normal(size=(24, 48))
    images["features"] = images["features"] + own[images["labels"].ravel() - 1].T
    return images, splits


def swept(folder, data, **keys):
    write_xlsa17(folder / "toy", *data)
    params = TINY | {"epochs": 1, "scaling": "minmax"}
    spec = write_spec(folder, methods=METHODS, trials=1, folds=2, params=params, **keys)
    gcm_ray.sweep(spec, out=folder / "run", address="none")
    return gcm_ray.summarize(folder / "run")


@pytest.fixture(scope="module")
def inductive(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("inductive"), variables())


@pytest.fixture(scope="module")
def transductive(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("transductive"), variables(), setting="transductive")


def data_of(summary):
    return Path(summary.folder).parents[1] / "toy"


def margins(checkpoint, x):
    return gcm_ray.predict(checkpoint, x)["margin"].to_numpy()


@pytest.mark.parametrize("method", METHODS)
def test_one_half_of_the_images_helps_with_the_other(inductive, tmp_path, method):
    old, test = f"{inductive.folder}/best/toy/{method}", source_at(data_of(inductive)).load().test
    gcm_ray.adapt(old, tmp_path / "new", unlabelled=test.features[::2])
    x, is_unseen = test.features[1::2], test.labels[1::2] >= 20
    before, after = (margins(folder, x) for folder in (old, tmp_path / "new"))
    assert (after - before)[is_unseen].mean() < 3 * min(0, (after - before)[~is_unseen].mean())
    np.testing.assert_allclose(margins(tmp_path / "new", x[:1]), after[:1], atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_seen_images_alone_move_nothing(inductive, tmp_path, method):
    old, test = f"{inductive.folder}/best/toy/{method}", source_at(data_of(inductive)).load().test
    gcm_ray.adapt(old, tmp_path / "new", unlabelled=test.features[test.labels < 20])
    np.testing.assert_array_equal(*(margins(f, test.features) for f in (old, tmp_path / "new")))


def test_a_transductive_row_gains_is_marked_and_keeps_to_its_own_table(
    inductive, transductive, tmp_path
):
    for before, after in zip(inductive.rows, transductive.rows, strict=True):
        assert after.statistics["AUSUC"].mean > before.statistics["AUSUC"].mean
    for file in ("tables.md", "tables.tex", "results.csv", "report.html"):
        assert "fast, transductive" in Path(transductive.folder, file).read_text()
    runs = (Path(summary.folder).parent for summary in (inductive, transductive))
    joint = gcm_ray.summarize(*runs, out=tmp_path / "joint")
    assert len({(row.dataset, row.recipe) for row in joint.rows}) == 2
    assert len({row.dataset for row in joint.rows}) == 2

    best = f"{transductive.folder}/best/toy/gcm-cf"
    gcm_ray.predict(best, data_of(transductive), out=tmp_path / "test.csv")
    recorded = transductive.rows[0].statistics["H"].mean
    assert gcm_ray.score(tmp_path / "test.csv")["H"] == pytest.approx(recorded)
    assert "setting: transductive" in Path(best, "spec.yaml").read_text()


def test_test_labels_shape_nothing(transductive, tmp_path):
    images, splits = variables()
    for side in ("test_seen_loc", "test_unseen_loc"):
        rows = splits[side].ravel() - 1
        images["labels"][rows] = np.random.default_rng(0).permutation(images["labels"][rows])
    shuffled = swept(tmp_path, (images, splits), setting="transductive")
    assert shuffled.rows[0].statistics["AUSUC"].mean < 10
    for file in ("model.safetensors", "model.json"):
        first, second = (Path(s.folder, "best/toy/gcm-cf", file) for s in (transductive, shuffled))
        assert first.read_bytes() == second.read_bytes()


def test_a_run_keeps_its_setting(transductive):
    folder = data_of(transductive).parent
    with pytest.raises(UserError, match="setting was transductive"):
        gcm_ray.sweep(folder / "spec.yaml", out=folder / "run", overrides=["setting=inductive"])


def test_a_class_that_is_added_later_leaves_the_moved_ones(transductive, tmp_path):
    (tmp_path / "new.csv").write_text("gull,1,0,1,0,1,0.5\n")
    old = f"{transductive.folder}/best/toy/gcm-cf"
    gcm_ray.adapt(old, tmp_path / "new", attributes=tmp_path / "new.csv")
    before, after = (Classifier.load(f).gate.method.gcm.anchors for f in (old, tmp_path / "new"))
    assert torch.equal(after[:-1], before)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"methods": ["tf-vaegan"]}, "tf-vaegan cannot be transductive, since it has no guessed"),
        ({"recipe": "paper"}, "needs the anchor"),
        ({"search": {"gate": ["direct", "literal"]}}, "needs the anchor"),
    ],
)
def test_a_method_that_cannot_adapt_is_refused(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        load_plan(write_spec(tmp_path, setting="transductive", **keys), [], tmp_path)


def test_an_image_meets_each_mean_as_it_would_be_without_it(float64):
    generator = torch.Generator().manual_seed(0)
    x, guesses, weights = (torch.rand(s, generator=generator) for s in ((7, 4), (3, 4), (7, 3)))
    sums = weights.T @ x - weights.sum(0)[:, None] * guesses
    found = _without_own(x, guesses, sums, weights, weights.sum(0) - weights + 10)
    means = (10 * guesses + weights[1:].T @ x[1:]) / (10 + weights[1:].sum(0))[:, None]
    torch.testing.assert_close(found[:1], squared_distances(x[:1], means))
