import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.reference import PlainStep
from benchmarks.shapes import SHAPES, made_up, training_set, with_texts
from gcm_ray.inference.judging import judge
from gcm_ray.methods.training_set import Shape
from gcm_ray.methods.zsl import METHODS, GcmCf
from gcm_ray.models.draws import Draws
from gcm_ray.training.trainer import Trainer

SMALL = {
    "hidden_size": 24,
    "latent_size": 6,
    "batch_size": 16,
    "epochs": 2,
    "beta_warmup": 1,
    "synthetic_per_class": 20,
    "unseen_synthetic_per_class": 20,
}
DATA = made_up(96, 5, 8, 3, features=12)


def values_for(name, recipe, changes):
    values = METHODS[name].recipe(recipe, "CUB")
    values |= {"gate": "direct"} if "gate" in values else {}  # The quicker, unless a test asks.
    return values | {key: value for key, value in SMALL.items() if key in values} | changes


def trained(name="gcm-cf", recipe="paper", **changes):
    trainer = Trainer(METHODS[name], values_for(name, recipe, changes), training_set(DATA), 0)
    while trainer.epoch < trainer.schedule.epochs:
        trainer.run_epoch()
    return trainer


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"gp_adaptive": True, "negatives": 3, "feedback_train": 0.1, "feedback_synthesis": 0.5},
        {"decoder_learns_from_generated": False, "decoder_weight": 5.0, "nu": 3.0, "rho": 2.0},
    ],
)
def test_the_step_gives_the_plain_statements_losses_and_weights(float64, changes):
    train = training_set(made_up(96, 5, 8, 3, features=12, dtype=np.float64))
    values = values_for("gcm-cf", "paper", changes | {"lr": 0.01, "feedback_lr": 0.01})
    ours, twin = (Trainer(GcmCf, values, train, 0) for _ in range(2))
    x = ours.method.embed(train.features)
    draws = [Draws(torch.Generator().manual_seed(1), train.device, 16) for _ in range(2)]
    plain = PlainStep(twin.method, x, train.labels, draws[0])
    for trainer in (ours, twin):
        trainer.method.begin_epoch(1)
    for kind in ("plain", "feedback") * 3:
        expected = plain(kind)
        ours.updates._totals.clear()
        ours.method.step(kind, x, train.labels, draws[1], ours.updates)
        assert ours.updates.take_means()[f"{kind}/loss"] == pytest.approx(expected, rel=1e-7)
    torch.testing.assert_close(ours.method.gcm.state_dict(), twin.method.gcm.state_dict())
    assert float(ours.method.gp_lambda) == pytest.approx(plain.gp_lambda)


@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize("name", ["gcm-cf", "tf-vaegan"])
@pytest.mark.parametrize("change", [{"gp_lambda": 0.1}, {"latent_size": 3}])
def test_lambda_and_latent_size_each_change_the_trained_model(name, recipe, change):
    def margins(**changes):
        return judge(trained(name, recipe, **changes).fit(), DATA.samples.features)["margin"]

    assert np.array_equal(margins(), margins())
    assert not np.allclose(margins(), margins(**change), rtol=0, atol=1e-6)


def test_without_its_residual_gcm_cf_is_its_closed_form():
    ours = trained(recipe="fast", residual_weight=0.0, transfer_weight=0.0, shortlist=8).fit()
    shared = {
        key: getattr(ours.params, key) for key in METHODS["gaussian"].params_type.model_fields
    }
    closed_form = trained("gaussian", **shared).fit()
    first, second = (judge(method, DATA.samples.features) for method in (ours, closed_form))
    np.testing.assert_allclose(first["margin"], second["margin"], atol=1e-3)


def test_lambda_stays_where_it_was_set():
    assert trained(gp_lambda=3.0).method.gp_lambda == 3


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_all_five_networks_and_three_losses_train(recipe):
    start = Trainer(GcmCf, values_for("gcm-cf", recipe, {}), training_set(DATA), 0).method.gcm
    trainer = trained(recipe=recipe, feedback=True, decoder_lr=1e-3)
    for name, weight in trainer.method.gcm.named_parameters():
        assert not torch.equal(weight, start.get_parameter(name)), name
    terms = {"reconstruction", "kl", "contrastive", "adversarial"}
    assert {f"feedback/{term}" for term in terms} <= trainer.losses.keys()


def test_beta_rises_linearly_from_zero():
    method = trained(beta=6.0, beta_warmup=4).method
    betas = [method.begin_epoch(epoch) and float(method.beta) for epoch in range(6)]
    assert betas == [0, 1.5, 3, 4.5, 6, 6]


BASELINES = ("lisgan", "cada-vae", "relation-net")
VARIANTS = [
    *((name, recipe, {}) for name in BASELINES for recipe in ("fast", "paper")),
    ("gaussian", "paper", {}),
    ("tf-vaegan", "paper", {}),
    ("tf-vaegan", "fast", {"feedback": False}),
    ("gcm-cf", "fast", {}),
    ("gcm-cf", "fast", {"rho": 0.0, "nu": 0.0, "decoder_weight": 0.0, "feedback_train": 0.0}),
    ("gcm-cf", "fast", {"gate": "literal"}),
    ("gcm-cf", "paper", {"anchored": True}),
    ("gcm-cf", "paper", {"encoder_sees_class": True}),
    ("gcm-cf", "paper", {"gate": "literal", "top_logits": 5, "encoder_sees_class": True}),
]


@pytest.mark.parametrize(("name", "recipe", "changes"), VARIANTS)
def test_a_verdict_does_not_depend_on_the_rest_of_the_batch(name, recipe, changes):
    method, features = trained(name, recipe, **changes).fit(), DATA.samples.features
    together, apart = judge(method, features[:6]), judge(method, features[[5, 2]])
    for column, values in together.items():
        np.testing.assert_allclose(apart[column], values[[5, 2]], atol=1e-3)
    assert together["seen_class"].max() < 8 <= together["unseen_class"].min()


@pytest.mark.parametrize(
    ("name", "changes"),
    [*((name, {}) for name in METHODS), ("gcm-cf", {"gate": "literal"})],
)
def test_the_margin_is_higher_for_seen_classes(name, changes):
    everything = made_up(1100, 5, 11, 0, features=12).samples
    data = made_up(1100, 5, 8, 3, features=12)  # The same classes, the last three without images.
    data = with_texts(data) if name == "prompt" else data
    values = METHODS[name].recipe("fast", "") | changes
    epochs = 40 if name == "lisgan" else 3  # It has no reconstruction to learn from.
    values |= {k: v for k, v in {"epochs": epochs, "classifier_lr": 0.01}.items() if k in values}
    trainer = Trainer(METHODS[name], values, training_set(data), 0)
    while trainer.epoch < trainer.schedule.epochs:
        trainer.run_epoch()
    margin, unseen = (
        judge(trainer.fit(), everything.features[:55])["margin"],
        everything.labels[:55] >= 8,
    )
    assert (margin[~unseen, None] > margin[unseen]).mean() > 0.7


@pytest.mark.parametrize("name", sorted(GcmCf.params_type.idle_when))
def test_a_parameter_called_idle_has_no_effect(name):
    switches = {
        k: float(v) if type(v) is int else v for k, v in GcmCf.params_type.idle_when[name].items()
    }
    value = values_for("gcm-cf", "paper", {})[name]
    other = (
        not value if type(value) is bool else value + 1 if type(value) is int else value / 2 + 0.1
    )
    first, second = (
        judge(trained(**switches, **{name: v}, epochs=1).fit(), DATA.samples.features[:2])
        for v in (value, other)
    )
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("dataset", [*SHAPES, "mine"])
@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_every_recipe_sets_every_parameter_in_its_own_type(recipe, dataset):
    for method in METHODS.values():
        values = method.recipe(recipe, dataset)
        parsed = method.params_type(**values).model_dump()
        assert {k: type(v) for k, v in parsed.items()} == {k: type(v) for k, v in values.items()}


def test_the_direct_gate_costs_at_most_3_gflop_per_image_at_paper_size():
    images, attributes, seen, unseen = SHAPES["CUB"]
    values, test_images = GcmCf.recipe("paper", "CUB") | {"gate": "direct"}, 4731
    params = GcmCf.params_type(**values)
    # The meta device has shapes and no values, so the count needs no arithmetic.
    with torch.device("meta"), torch.no_grad(), FlopCounterMode(display=False) as counter:
        GcmCf(params, Shape(images, 2048, attributes, seen + unseen, seen)).judge(
            torch.empty(test_images, 2048)
        )
    assert 1e9 < counter.get_total_flops() / test_images <= 3e9


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_the_closed_form_baseline_has_and_searches_all_of_gcm_cfs_closed_form(recipe):
    ours, baseline = GcmCf, METHODS["gaussian"]
    # It keeps every component, which only a network cannot afford.
    assert (
        baseline.recipe(recipe, "").items() <= (ours.recipe(recipe, "") | {"components": 0}).items()
    )
    shared = ours.default_space.keys() & baseline.params_type.model_fields.keys()
    assert shared <= baseline.default_space.keys()


def test_the_baselines_have_their_authors_sizes_and_schedules():
    def built(name, dataset):
        images, attributes, seen, unseen = SHAPES[dataset]
        params = METHODS[name].params_type(**METHODS[name].recipe("paper", dataset))
        return METHODS[name](params, Shape(images, 8, attributes, seen + unseen, seen))

    cada, relation, lisgan = (
        built("cada-vae", "SUN"),
        built("relation-net", "AWA2"),
        built("lisgan", "SUN"),
    )
    networks = (n for vae in (cada.of_x, cada.of_y) for n in (vae.encoder, vae.decoder))
    assert [network[0].out_features for network in networks] == [1560, 1660, 1450, 665]
    assert relation.relation.from_y[0][0].out_features == 1024
    assert relation.params.epochs * relation.steps_per_epoch == pytest.approx(500_000, rel=0.01)
    relation.begin_epoch(round(400_000 / relation.steps_per_epoch) + 1)
    assert float(relation.learners()["embedding"].lr) == pytest.approx(1e-5 / 4)
    assert lisgan.params.soul_weight * lisgan.params.soul_mean_ratio == pytest.approx(0.3)


@pytest.mark.parametrize("encoder_sees_class", [False, True])
def test_a_group_of_one_image_has_that_images_classifier(float64, monkeypatch, encoder_sees_class):
    monkeypatch.setattr("gcm_ray.methods.zsl.consistency_rule.ALIKE", 0)
    data = made_up(16, 5, 8, 3, features=12, dtype=np.float64)
    changes = {"gate": "literal", "encoder_sees_class": encoder_sees_class, "lr": 0.02, "beta": 0.1}
    trainer = Trainer(GcmCf, values_for("gcm-cf", "paper", changes), training_set(data), 0)
    for _ in range(9):
        trainer.run_epoch()
    methods = trainer.fit_each({"z_groups": count} for count in (0, 16, 1))
    own, grouped, one = (judge(method, data.samples.features)["margin"] for method in methods)
    np.testing.assert_allclose(grouped, own, atol=1e-9)
    assert not np.allclose(one, own, rtol=0, atol=1e-7)


def test_an_unused_z_needs_one_classifier():
    assert trained(gate="literal").fit().literal.groups.count == 1
