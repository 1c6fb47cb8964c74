"""Implements zero-shot GCM-CF (Yue et al., CVPR 2021), in the paper's names.

A Generative Causal Model explains features x by a class attribute y and a sample attribute z. The
counterfactual of x for a class keeps x's z and takes that class's y. `loss` trains the model so
that only the true class's counterfactual resembles x, and `consistency_rule` uses that to tell
seen from unseen images. What is ours, and not the paper's, is in anchoring.py and direct_gate.py.
"""

from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple, TypeVar

import torch
from torch import Tensor

from gcm_ray.errors import UserError
from gcm_ray.methods.base import Explanation, Learner, Phase, Updater, Verdict
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.methods.zsl import recipes, vaegan
from gcm_ray.methods.zsl.anchoring import (
    PromptTerm,
    check_has_means,
    class_prototypes,
    with_features,
)
from gcm_ray.methods.zsl.base import NEEDS_TRAINING_IMAGES, FeatureMethod
from gcm_ray.methods.zsl.consistency_rule import LiteralGate, margin_of
from gcm_ray.methods.zsl.direct_gate import DirectGate
from gcm_ray.methods.zsl.gaussian import Gaussian
from gcm_ray.methods.zsl.gcm_cf_params import CausalParams, GcmCfParams
from gcm_ray.methods.zsl.synthesis import SecondStage, Synthesiser
from gcm_ray.models import losses
from gcm_ray.models.draws import Draws
from gcm_ray.models.features import class_means
from gcm_ray.models.gcm import sample
from gcm_ray.models.softmax import Softmax
from gcm_ray.models.unlabelled import sample_rows
from gcm_ray.values import Value

CLASSES_AT_ONCE = 10


class Batch(NamedTuple):
    """Holds all that `GcmCf.loss` reads, random numbers included, with a row for each image."""

    x: Tensor
    y: Tensor  # Class numbers, which the networks look up in the attribute table.
    z_noise: Tensor
    target: Tensor  # x with `target_noise`.
    candidates: Tensor  # For L_Y: the true class, then K others.
    candidate_noise: Tensor


C = TypeVar("C", bound=CausalParams)


class CausalModel(FeatureMethod[C]):
    """Trains the GCM by L = L_Z + ν·L_Y + ρ·L_F. The open-set task trains it too."""

    beta: Tensor
    gp_lambda: Tensor

    def __init__(self, params: C, shape: Shape) -> None:
        super().__init__(params, shape)
        self.gcm = vaegan.networks(params, shape, self.size, params.encoder_sees_class)
        self.register_buffer("beta", torch.tensor(1.0))
        self.register_buffer("gp_lambda", torch.tensor(params.gp_lambda))

    def loss(self, batch: Batch, feedback: bool) -> dict[str, Tensor]:
        """Returns L for the encoder and the generator, and its terms."""
        p, gcm, x, y = self.params, self.gcm, batch.x, batch.y

        # L_Z, a β-VAE: z must rebuild x beside the true y, and stay near its prior.
        mean, log_variance = gcm.encode(x, y)
        z = sample(mean, log_variance, batch.z_noise)
        logits = gcm.logits(z, y, p.feedback_train * feedback)
        rebuilt = gcm.squash(logits)
        reconstruction = losses.reconstruction(logits, batch.target, bounded=gcm.bounded)
        kl = losses.kl_from_prior(mean, log_variance)
        l_z = reconstruction + self.beta * kl

        # L_Y: of x's counterfactuals, the true class's must be the nearest to x.
        l_y: Tensor | float = 0.0
        if p.nu:
            z = sample(mean[:, None], log_variance[:, None], batch.candidate_noise)
            counterfactuals = gcm.generate(z, batch.candidates, p.feedback_synthesis * feedback)
            l_y = losses.contrastive(x, counterfactuals, p.temperature)

        # L_F, faithfulness: the WGAN-GP critic D must take what is generated for real.
        l_f = -gcm.critic(rebuilt, gcm.table[y]).mean() if p.rho else 0.0

        # From TF-VAEGAN: its decoder must read y back from what is generated.
        wanted = self.attributes[y]
        attribute = vaegan.decoder_loss(gcm, rebuilt, wanted) if p.decoder_weight else 0.0

        loss = l_z + p.nu * l_y + p.rho * l_f + p.decoder_weight * attribute
        return losses.logged(
            loss,
            reconstruction=reconstruction,
            kl=kl,
            contrastive=l_y,
            adversarial=l_f,
            attribute=attribute,
        )

    def critic_loss(self, x: Tensor, rebuilt: Tensor, y: Tensor, mix: Tensor) -> dict[str, Tensor]:
        """Returns the critic's side of L_F: ρ·(D(x′, y) − D(x, y) + λ·(‖∇D(x̂, y)‖ − 1)²)."""
        gap, gradient = self.gcm.critic.compare(x, rebuilt, self.gcm.table[y], mix)
        return losses.critic_terms(gap, gradient, self.params.rho, self.gp_lambda)

    def learners(self) -> dict[str, Learner]:
        return vaegan.learners(self.gcm, self.params)

    def phases(self) -> dict[str, Phase]:
        return vaegan.phases(self.gcm, self.params, self.attributes, self.loss, self.critic_loss)

    def begin_epoch(self, epoch: int) -> list[str]:
        p = self.params
        self.beta.fill_(p.beta * (epoch / p.beta_warmup if epoch < p.beta_warmup else 1))
        return vaegan.passes(p, self.steps_per_epoch)

    def step(self, kind: str, x: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        p = self.params
        x, y = vaegan.update_critic(self.gcm, p, self.gp_lambda, kind, x, labels, draws, updater)
        z_noise = draws.normal(p.latent_size)
        target = x + p.target_noise * draws.normal(self.size) if p.target_noise else x
        candidates = draws.rivals(y, self.shape.seen, p.negatives) if p.nu else y[:, None][:, :0]
        candidate_noise = draws.normal(candidates.shape[1], p.latent_size)
        updater.update(kind, Batch(x, y, z_noise, target, candidates, candidate_noise))

    def explain(self, x: Tensor, labels: Tensor, classes: int) -> Explanation:
        mean, log_variance = self.gcm.encode(x, labels)
        distances = x.new_empty(len(x), classes)
        for start in range(0, classes, CLASSES_AT_ONCE):
            some = torch.arange(start, min(start + CLASSES_AT_ONCE, classes), device=x.device)
            z, _ = self.gcm.encode(x[:, None], some.expand(len(x), -1))
            counterfactuals = self.gcm.generate(z, some[None], self.params.synthesis_weight)
            distances[:, some] = (counterfactuals - x[:, None]).square().sum(-1)
        return Explanation(mean, losses.kl_from_prior(mean, log_variance), distances)


class GcmCf(CausalModel[GcmCfParams]):
    """Classifies in two stages: the Consistency Rule picks a side, and then a class is named."""

    name = "gcm-cf"
    version = 3
    params_type = GcmCfParams
    recipe_table, recipe_datasets = recipes.GCM_CF, recipes.DATASETS
    has_counterfactuals = takes_new_classes = True
    default_space: ClassVar = {
        **Gaussian.default_space,
        "shrinkage": [0.3, 1.0, 3.0],  # Each value costs an eigendecomposition in each fold.
        "gp_lambda": {"low": 1, "high": 100, "log": True},
        "latent_size": [16, 64, 128],
        "epochs": [6, 16],
        "beta": {"low": 0.05, "high": 8, "log": True},
        "residual_weight": {"low": 0, "high": 1},
        "transfer_weight": {"low": 0, "high": 4},
    }

    seen_means: Tensor  # With `attributes`, they place a class that is added later.

    def __init__(self, params: GcmCfParams, shape: Shape) -> None:
        super().__init__(params, shape)
        self.register_buffer("seen_means", torch.zeros(shape.seen, self.size))
        self.synthesiser = synthesiser = Synthesiser(self.gcm, params, shape)
        self.direct = self.prompt = None
        if params.gate == "direct" or params.stage_two == "counterfactual":
            self.direct = DirectGate(
                synthesiser,
                params.shortlist,
                params,
                by_softmax=params.shortlist_by == "softmax",
                doubt=params.doubt if params.anchored else 0.0,
                residual_weight=params.residual_weight if params.anchored else 1.0,
            )
            if params.anchored and params.prompted:
                self.prompt = PromptTerm(params.prompt_weight)
        self.literal = (
            LiteralGate(synthesiser, params.z_groups) if params.gate == "literal" else None
        )
        self.sides = SecondStage(synthesiser) if params.stage_two == "softmax" else None

    def consistency_rule(self, x: Tensor, gate: LiteralGate) -> Tensor:
        """Returns each image's margin by the Consistency Rule.

        If an image's class is c, its counterfactual for c is the image itself. So an image that is
        more like the real seen features than like any of its unseen counterfactuals is seen.
        """
        return self._margin_by(gate.classifiers(gate.posteriors(x)), x)  # Keep z, and change y.

    def _margin_by(
        self, classifiers: Iterable[tuple[Tensor | slice, Softmax]], x: Tensor
    ) -> Tensor:
        extended, logits = self.synthesiser.extend(x), x.new_empty(len(x), self.shape.classes)
        for rows, classifier in classifiers:
            logits[rows] = classifier(extended[rows])
        return margin_of(logits, self.shape.seen, self.params.top_logits)

    def judge(self, x: Tensor) -> Verdict:
        return self._two_stages(x, infers_z=True)

    def without_counterfactuals(self, x: Tensor) -> Verdict:
        """As `judge`, with z from its prior: its mean for the direct gate, and draws otherwise."""
        return self._two_stages(x, infers_z=False)

    def _two_stages(self, x: Tensor, *, infers_z: bool) -> Verdict:
        """Stage one gives the margin, and stage two each side's best class."""
        x, bonus = self._parts(x)
        if self.direct is not None:
            verdict = self.verdict_from(self.direct(x, bonus, infers_z=infers_z))
            margin = verdict.margin
        if (gate := self.literal) is not None and infers_z:
            margin = self.consistency_rule(x, gate)
        elif gate is not None:
            margin = self._margin_by(gate.classifiers(None), x)
        if self.sides is not None:
            verdict = self.verdict_from(self.sides(x))
        return verdict._replace(margin=margin)

    def work_groups(self, features: Tensor) -> Tensor | None:
        if self.literal is None or self.literal.groups is None:
            return None
        return self.literal.groups.of(self.literal.posteriors(self.embed(features)))

    def _parts(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns the embedded features, and what the prompt adds to each class's score."""
        bonus = self.prompt(x[:, self.size :], self.attributes) if self.prompt else None
        return x[:, : self.size], bonus

    def for_judging(self, features: Tensor) -> Tensor:
        return with_features(self, features) if self.prompt else self.embedded(features)

    @staticmethod
    def stages_without(gate: str, stage_two: str) -> tuple[str, str]:
        names = {"direct": "prototype", "counterfactual": "prototype", "literal": "softmax"}
        return names[gate], names.get(stage_two, stage_two)

    @classmethod
    def closed_form(cls, values: Mapping[str, Value]) -> type[Gaussian] | None:
        return Gaussian if values.get("anchored") else None

    @property
    def stages(self) -> tuple[str, str]:
        return self.params.gate, self.params.stage_two

    def prepare(self, train: TrainingSet) -> None:
        super().prepare(train)
        x = self.embedded(train.features)
        self.seen_means.copy_(class_means(x, train.labels, self.shape.seen))
        self.gcm.table.copy_(self.table)
        errors = None
        if self.params.anchored:
            means, errors = class_prototypes(self.params, self.seen_means, self.attributes)
            self.gcm.anchor_at(means)
        if self.direct is not None:
            self.direct.prepare(train, errors)
            if errors is not None:
                rows = sample_rows(train.labels)
                self.direct.shift.fit(x[rows] - self.seen_means[train.labels[rows]], errors)
            if self.prompt is not None:
                self.prompt.fit(self.direct.whiten(self.seen_means), train)

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        # Stage two comes first, so that it is the same behind either gate.
        if self.sides is not None:
            self.sides.fit(self.synthesiser.extend(x), labels, generator)
        for gate in (self.direct, self.literal):
            if gate is not None:
                gate.fit(x, labels, generator)

    def place_classes(self, added: Tensor, generator: torch.Generator) -> None:
        if self.direct is not None and self.direct.softmax is not None:
            raise UserError(f"with `shortlist_by: softmax`, {NEEDS_TRAINING_IMAGES}")
        check_has_means(self.seen_means)
        self.attributes[-len(added) :] = added
        self.gcm.table.copy_(self.table)
        if self.params.anchored:
            means, _ = class_prototypes(self.params, self.seen_means, self.attributes)
            self.gcm.anchor_at(means[-len(added) :])
        if self.literal is not None:
            self.literal.fit_groups()
        if self.sides is not None:
            self.sides.fit_unseen(generator)
        if self.direct is not None:
            self.direct.place_prototypes()

    def use_unlabelled(self, x: Tensor) -> None:
        check_has_means(self.seen_means)
        gate, anchors = self.direct, self.gcm.anchors
        assert gate is not None
        anchors[self.shape.seen :] += gate.shift(*self._parts(x), anchors, gate.doubt)
        gate.place_prototypes()
