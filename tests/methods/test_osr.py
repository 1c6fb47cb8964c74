import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import brentq
from torch.distributions import Normal, kl_divergence
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.shapes import made_up_images, training_set
from gcm_ray.data.builtin import vision
from gcm_ray.inference.judging import judge
from gcm_ray.methods.osr import METHODS
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.models import losses
from gcm_ray.models.images import augment
from gcm_ray.models.ladder import Gaussian
from gcm_ray.tasks import find_task
from gcm_ray.training.trainer import Trainer

DATA = made_up_images(96, 4, 3, 12)
IMAGES = DATA.samples.features
SMALL = {"image_size": 8, "width": 8, "decoder_width": 8, "batch_size": 16, "epochs": 2}


def untrained(name="gcm-cf", recipe="fast", **changes):
    values = {key: SMALL.get(key, v) for key, v in METHODS[name].recipe(recipe, "CIFAR10").items()}
    return Trainer(METHODS[name], values | changes, training_set(DATA), 0)


def trained(*arguments, **changes):
    trainer = untrained(*arguments, **changes)
    while trainer.epoch < trainer.schedule.epochs:
        trainer.run_epoch()
    return trainer


@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize(
    ("name", "changes"), [*((name, {}) for name in METHODS), ("gcm-cf", {"evidence": "features"})]
)
def test_a_margin_does_not_depend_on_the_rest_of_the_batch(name, recipe, changes):
    method = trained(name, recipe, **changes).fit()
    together, apart = judge(method, IMAGES[:9]), judge(method, IMAGES[[7, 2]])
    for column, values in together.items():
        np.testing.assert_allclose(apart[column], values[[7, 2]], atol=2e-3)
    assert len(set(together["margin"])) == 9


@pytest.mark.parametrize(
    "change",
    [
        {"gp_lambda": 0.1},
        {"latent_size": 3},
        {"nu": 0.0},
        {"beta": 9.0},
        {"rungs": 1},
        {"optimiser": "adam"},
        {"weight_decay": 0.5},
        {"architecture": "compact"},
    ],
    ids=str,
)
def test_each_loss_and_size_changes_the_trained_model(change):
    def distances(**changes):
        return judge(trained(**changes).fit(), IMAGES[:8])["margin_alone"]

    assert np.array_equal(distances(), distances())
    assert not np.allclose(distances(), distances(**change), rtol=0, atol=1e-5)


def test_every_weight_of_the_paper_ladder_and_its_critic_trains():
    start, end = untrained(recipe="paper", rho=1.0).method, trained(recipe="paper", rho=1.0).method
    assert len(end.ladder.rungs) == 9
    assert [n for n, w in end.named_parameters() if torch.equal(w, start.get_parameter(n))] == []


def test_the_paper_ladder_has_the_published_channels():
    values = METHODS["gcm-cf"].recipe("paper", "CIFAR10")
    levels = METHODS["gcm-cf"].params_type(**values).levels()
    assert [level.up for level in levels] == [64, 64, 128, 128, 256, 256, 512, 512, 512, 512]
    assert [level.side for level in levels] == [32, 16, 16, 8, 8, 4, 4, 2, 2, 1]


def test_the_margin_combines_the_standardised_distance_and_evidence():
    def margins(**changes):
        return judge(trained(epochs=1, **changes).fit(), IMAGES)

    distance, evidence = (margins(combine="sum", distance_weight=w)["margin"] for w in (1.0, 0.0))
    mixed = margins(combine="sum", distance_weight=0.25)
    np.testing.assert_allclose(mixed["margin"], 0.25 * distance + 0.75 * evidence, atol=1e-5)
    np.testing.assert_allclose(mixed["margin_alone"], distance, atol=1e-5)
    np.testing.assert_allclose(
        margins(combine="min")["margin"], np.minimum(distance, evidence), atol=1e-5
    )


def test_two_kinds_of_evidence_are_averaged():
    features, logit, both = (
        judge(trained(epochs=1, evidence=kind, distance_weight=0.0).fit(), IMAGES)["margin"]
        for kind in ("features", "logit", "features+logit")
    )
    np.testing.assert_allclose(both, (features + logit) / 2, atol=1e-5)


def test_by_class_each_class_has_standard_margins_and_otherwise_only_the_whole(tmp_path):
    data = vision.load_images(tmp_path, "digits").development
    train = TrainingSet(data, find_task("osr").refit_fold(data, (0, 1, 8)), torch.device("cpu"))
    values = METHODS["cgdl"].recipe("fast", "digits") | {
        "epochs": 5,
        "lr": 2e-3,
        "distance_weight": 0.0,
    }

    def margins_by_class(**changes):
        trainer = Trainer(METHODS["cgdl"], values | {"evidence": "logit"} | changes, train, 0)
        for _ in range(5):
            trainer.run_epoch()
        margin = judge(trainer.fit(), train.features.numpy())["margin"]
        return [margin[train.labels == label] for label in range(3)]

    pooled, apart = margins_by_class(by_class=False), margins_by_class(by_class=True)
    whole = np.concatenate(pooled)
    assert (whole.mean(), whole.std()) == pytest.approx((0, 1), abs=1e-3)
    assert max(abs(margin.mean()) for margin in pooled) > 0.5
    assert max(abs(margin.mean()) for margin in apart) < 0.25


@pytest.mark.parametrize("count", [1, 2])
def test_a_class_of_very_few_images_borrows_the_others_scales(count):
    method = trained(evidence="logit").method
    labels = torch.arange(len(IMAGES)) % 3
    labels[:count] = 3
    with torch.no_grad():
        method.fit(torch.tensor(IMAGES), labels, torch.Generator())
    spreads = method.rejection.test_scales[:, 1]
    assert (spreads[3] > 0.5 * spreads[:3].mean(0)).all()


@pytest.mark.parametrize("relative", [False, True])
def test_the_distance_is_to_the_nearest_counterfactual_shown(relative):
    method = trained(relative_distance=relative).fit()
    with torch.no_grad():
        shown = method.counterfactuals(torch.tensor(IMAGES[:5]), 4)
    errors = (shown[:, 1:] - shown[:, :1]).square().sum((2, 3, 4))
    nearest = (errors.amin(1) / errors.mean(1)).log() if relative else errors.amin(1)
    judged = judge(method, IMAGES[:5])
    mean, std = method.rejection.test_scales[judged["seen_class"], :, 0].T
    np.testing.assert_allclose(judged["margin_alone"], (-nearest - mean) / std, atol=1e-3)


def fit_weibull(values):
    """Return the maximum-likelihood (shape, scale), by solving the likelihood equation."""
    ratios = values.astype(float) / values.max()
    logs = np.log(ratios)
    shape = brentq(lambda k: np.average(logs, weights=ratios**k) - 1 / k - logs.mean(), 0.01, 1e4)
    return shape, values.max() * np.mean(ratios**shape) ** (1 / shape)


def fit_openmax_class(activations, labels, label, tail_size):
    """Return the mean activation of the correctly classified images, and their tail's Weibull."""
    members = activations[(labels == label) & (activations.argmax(1) == label)]
    assert len(members) > tail_size
    mean = members.mean(0)
    distances = np.sort(np.linalg.norm(members - mean, axis=1))
    return mean, *fit_weibull(distances[-tail_size:])


def test_openmax_follows_the_papers_algorithm():
    method = trained("openmax", revised_classes=2, tail_size=5, epochs=4).fit()
    method.score_scales[:] = torch.tensor([0.0, 1.0])
    with torch.no_grad():
        activations = method.logits(method.pixels(torch.tensor(IMAGES))).numpy()
    class_models = [fit_openmax_class(activations, DATA.samples.labels, c, 5) for c in range(4)]
    for logits, margin in zip(activations, judge(method, IMAGES)["margin"], strict=True):
        weights = np.ones(4)
        for rank, label in enumerate(np.argsort(-logits)[:2]):
            mean, shape, scale = class_models[label]
            probability = 1 - np.exp(-((np.linalg.norm(logits - mean) / scale) ** shape))
            weights[label] -= (2 - rank) / 2 * probability
        scores = np.exp([*(logits * weights), (logits * (1 - weights)).sum()])
        best = scores[:4].max() / scores.sum()
        assert margin == pytest.approx(np.log(best / (1 - best)), abs=1e-3)


def test_rungs_merge_by_precision_and_pay_the_gaussian_kl():
    first, second = (Gaussian.of(head) for head in torch.linspace(-2, 2, 32).view(2, 2, 8).flip(2))
    merged = first.merge(second)
    torch.testing.assert_close(1 / merged.variance, 1 / first.variance + 1 / second.variance)
    torch.testing.assert_close(
        merged.mean / merged.variance, first.mean / first.variance + second.mean / second.variance
    )
    expected = kl_divergence(*(Normal(g.mean, g.variance.sqrt()) for g in (first, second)))
    torch.testing.assert_close(losses.kl_between(*first, *second), expected.sum(1).mean())


def test_augmentation_flips_turns_and_crops_each_image_by_its_own_draw():
    pixels = torch.arange(2 * 64.0).view(2, 1, 8, 8)
    draws = torch.tensor([[0.0, 0, 0, 0, 1], [0.0, 1, 1, 1, 0.5]])
    flipped = augment(pixels, draws, crop=1, flip=True, rotation=0)
    torch.testing.assert_close(flipped, torch.stack([pixels[0].flip(2), pixels[1]]))
    turned = augment(pixels, draws, crop=1, flip=False, rotation=90)
    torch.testing.assert_close(
        turned, torch.stack([pixels[0].rot90(1, (1, 2)), pixels[1]]), atol=1e-3, rtol=0
    )
    cropped, doubled = (
        augment(pixels, draws, crop=0.25, flip=False, rotation=0),
        F.interpolate(pixels, 16, mode="bilinear"),
    )
    torch.testing.assert_close(cropped, torch.stack([doubled[0, :, :8, :8], doubled[1, :, 8:, 8:]]))


def test_a_fast_step_on_64_cifar_images_costs_the_documented_gflop():
    values = METHODS["gcm-cf"].recipe("fast", "CIFAR10") | {"batch_size": 64}
    trainer = Trainer(METHODS["gcm-cf"], values, training_set(made_up_images(120, 6, 3, 32)), 0)
    with FlopCounterMode(display=False) as counter:
        trainer.step("step")
    assert counter.get_total_flops() / 1e9 == pytest.approx(4.2, abs=0.05)
