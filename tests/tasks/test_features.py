"""Open-set recognition on features, from a user's files to predictions."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

import gcm_ray
from benchmarks.shapes import made_up_features, training_set
from gcm_ray import UserError
from gcm_ray.inference.classifier import Classifier
from gcm_ray.inference.judging import judge
from gcm_ray.methods.osr.on_features import METHODS
from gcm_ray.models.transfer import ResidualTransfer
from gcm_ray.spec.plan import load_plan
from gcm_ray.training.trainer import Trainer
from tests.backbones import write_timm_backbone
from tests.helpers import write_image_folders


def clusters(per_class, seed, apart=1.0):
    means = apart * np.random.default_rng(0).normal(size=(12, 40))
    labels = np.repeat(np.arange(12), per_class)
    return 1 + means[labels] + np.random.default_rng(seed).normal(size=(len(labels), 40)), labels


def swept(folder, x, labels, *sets):
    np.savez(folder / "x.npz", features=x, labels=labels)
    gcm_ray.build_data(folder / "x.npz", folder / "mine")
    sets = ("trials=1", "seeds=1", "folds=3", *sets)
    gcm_ray.sweep(folder / "mine/mine.yaml", out=folder / "run", overrides=sets, address="none")
    return gcm_ray.summarize(folder / "run")


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("features"), *clusters(60, 1), f"methods={[*METHODS]}")


@pytest.mark.parametrize("name", METHODS)
def test_every_method_tells_unknown_features_and_predicts_its_recorded_result(
    summary, name, tmp_path
):
    row, checkpoint = (
        next(r for r in summary.rows if r.method == name),
        f"{summary.folder}/best/mine/{name}",
    )
    assert row.statistics["AUROC"].mean > 85
    assert row.statistics["accuracy"].mean > 90
    assert not row.near_chance
    table = gcm_ray.predict(
        checkpoint, Path(summary.folder, "../../mine"), out=tmp_path / "p.csv", top=3
    )
    for metric, value in gcm_ray.score(tmp_path / "p.csv").items():
        assert value == pytest.approx(row.statistics[metric].mean)
    assert table["top_1"] == table["prediction"]
    rejected = table.to_pandas().query("not seen")
    assert [*rejected.top_2] == [*rejected.seen_class]


@pytest.mark.parametrize("name", ["gcm-cf", "softmax", "knn"])
@pytest.mark.parametrize("share", [0.8, 0.95])
def test_keep_seen_keeps_that_share_of_fresh_known_images(summary, name, share):
    classifier, (x, labels) = (
        Classifier.load(f"{summary.folder}/best/mine/{name}"),
        clusters(300, 2),
    )
    known = x[np.isin(labels.astype(str), classifier.gate.class_names)]
    kept = np.mean(classifier.predict(known, keep_seen=share)["seen"].to_numpy())
    assert kept == pytest.approx(share, abs=3 * (share * (1 - share) / 200) ** 0.5)


def test_an_open_set_checkpoint_takes_no_new_class(summary, tmp_path):
    (tmp_path / "new.txt").write_text("gull\n")
    with pytest.raises(UserError, match="names only the classes whose images it learned from"):
        gcm_ray.adapt(
            f"{summary.folder}/best/mine/knn", tmp_path / "a", classes=tmp_path / "new.txt"
        )


def test_a_result_near_chance_is_said_to_be_so(tmp_path):
    summary = swept(tmp_path, *clusters(60, 1, apart=0), "methods=[knn]")
    tables = Path(summary.folder, "tables.md").read_text()
    assert "Near chance on validation data: knn (AUROC " in tables
    assert "where guessing gives 50.0" in tables


def test_three_images_a_class_and_two_features_are_enough(tmp_path):
    x, labels = clusters(3, 1)
    assert (
        swept(tmp_path, x[:, :2], labels, f"methods={[*METHODS]}", "params.epochs=1").missing == []
    )


def trained(name, data, **changes):
    trainer = Trainer(
        METHODS[name], METHODS[name].recipe("fast", "") | changes, training_set(data), 0
    )
    while trainer.epoch < trainer.schedule.epochs:
        trainer.run_epoch()
    return trainer.fit()


def test_without_its_counterfactuals_gcm_cf_is_the_relative_distance():
    data = made_up_features(200, 5, 12)
    ours, x = trained("gcm-cf", data), torch.tensor(data.samples.features[:9] + 0.3)
    expected = judge(trained("relative-mahalanobis", data), x.numpy())["margin"]
    with torch.no_grad():
        without, whole = (
            f(ours.embed(x)).margin for f in (ours.without_counterfactuals, ours.judge)
        )
    np.testing.assert_allclose(without, expected, atol=1e-4)
    assert not np.allclose(whole, expected, atol=1e-2)
    assert not torch.equal(ours.gcm.table[:5], ours.table[:5])  # y is learned.


def test_the_relative_distance_is_that_of_two_gaussians():
    data = made_up_features(200, 5, 12)
    method = trained("relative-mahalanobis", data)
    x, means = method.embed(torch.tensor(data.samples.features[:9])), method.means
    span = np.linalg.svd((means - means.mean(0)).numpy())[2][:4].T
    points, centres = x.numpy() @ span, means.numpy() @ span
    precision = np.linalg.inv(np.eye(4) + np.cov(centres.T, bias=True))
    to_all = cdist(points, centres.mean(0, keepdims=True), "mahalanobis", VI=precision)[:, 0]
    norms = cdist(x, means.mean(0, keepdim=True))[:, 0]
    expected = [(to_all - cdist(points, centres).min(1)) / norms, -cdist(x, means).min(1)]
    np.testing.assert_allclose(method.score(*method.classify(x)).T, expected, atol=1e-3)


def test_the_transfer_term_is_its_formula(float64):
    generator, labels = torch.Generator().manual_seed(0), torch.arange(30) % 3
    train, x, centres = (torch.randn(n, 5, generator=generator) for n in (30, 4, 2))
    transfer = ResidualTransfer(30, 5, 3, sharpness=0.7, temperature=0.3)
    transfer.fit(train, labels)
    means = torch.stack([train[labels == c].mean(0) for c in range(3)])
    residuals, alpha = train - means[labels], 0.7 / transfer.spread
    residuals *= residuals.norm(dim=1).mean() / residuals.norm(dim=1, keepdim=True)
    for image, row in zip(x, transfer(x, centres), strict=True):
        for centre, term in zip(centres, row, strict=True):
            k = (alpha * residuals @ (image - centre)).exp()
            u = (torch.cosine_similarity(centre[None], means[labels]) / 0.3).softmax(0)
            assert float(term) == pytest.approx(float((u @ k / k.mean()).log() / alpha))


def test_a_checkpoint_takes_images_through_its_backbone_unless_that_has_changed(tmp_path):
    images, net = write_image_folders(tmp_path / "images"), write_timm_backbone(tmp_path / "net")
    gcm_ray.build_data(images, tmp_path / "mine", backbone=str(net))
    sets = ["trials=1", "seeds=1", "folds=1", "methods=[knn]"]
    gcm_ray.sweep(tmp_path / "mine/mine.yaml", overrides=sets, address="none")
    checkpoint = f"{gcm_ray.summarize().folder}/best/mine/knn"
    table = gcm_ray.predict(checkpoint, images).to_pandas()
    assert (table.seen_class == table.label)[~table.unseen].all()

    write_timm_backbone(net, seed=1)
    with pytest.raises(UserError, match="has other weights than those that made"):
        gcm_ray.predict(checkpoint, images)
    gcm_ray.build_data(images, tmp_path / "other", backbone=str(net))
    with pytest.raises(UserError, match="with other weights or another size"):
        gcm_ray.predict(checkpoint, tmp_path / "other")


def test_a_benchmark_with_a_backbone_names_it_and_quotes_nothing(timm_folder, tmp_path):
    entry = {"name": "digits", "backbone": str(timm_folder), "backbone_size": 16}
    spec = {"task": "osr", "datasets": [entry | {"images_per_class": 20}], "methods": ["knn"]}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec | {"trials": 1, "seeds": 1, "folds": 1}))
    (row,) = gcm_ray.sweep(tmp_path / "spec.yaml", address="none").rows
    assert (row.refits, row.is_benchmark) == (5, False)
    assert "Only the first 20 training images" in row.remarks[0]
    assert "from tiny-vit at 16 pixels" in row.remarks[1]
    checkpoint = f"{gcm_ray.summarize().folder}/best/digits/knn"
    assert len(gcm_ray.predict(checkpoint, np.zeros((3, 8, 8), np.uint8))) == 3


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"recipe": "paper"}, "`paper` is for pixels, and 'digits' has features"),
        ({"methods": [{"name": "knn", "params": {"crop": 0.5}}]}, "knn has no parameter 'crop'"),
        ({"datasets": [{"name": "digits", "backbone_size": 32}]}, "needs a `backbone`"),
        ({"task": "zsl", "datasets": ["digit-pairs"], "methods": ["prompt"]}, "--from-names"),
    ],
)
def test_a_spec_that_does_not_suit_its_data_is_refused(tmp_path, keys, message):
    spec = {"task": "osr", "datasets": [{"name": "digits", "backbone": "resnet18"}]} | keys
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    with pytest.raises(UserError, match=message):
        load_plan(tmp_path / "spec.yaml", [], tmp_path)
