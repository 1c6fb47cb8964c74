"""Implements open-set GCM-CF (Yue et al., CVPR 2021), in the paper's names.

CGDL's ladder gets a sample attribute z beside its class attribute y. The counterfactual of an image
for a class keeps the image's z and takes that class's y. `loss` trains the model so that only the
true class's counterfactual resembles the image, and `consistency_rule` uses that to reject unknown
ones. The critic and `relative_distance` are ours, as is much of rejection.py.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from gcm_ray.methods.base import Explanation, Learner, Phase, Updater, Verdict
from gcm_ray.methods.osr.base import STEP, ImageMethod
from gcm_ray.methods.osr.cgdl import Cgdl
from gcm_ray.methods.osr.class_ladder import ClassLadder, LadderParams, Noise, squared_error
from gcm_ray.methods.osr.rejection import Rejection, Source
from gcm_ray.methods.training_set import Shape
from gcm_ray.models import losses
from gcm_ray.models.draws import Draws
from gcm_ray.models.ladder import Gaussian
from gcm_ray.models.networks import Critic


class ImageGcmParams(LadderParams):
    """Holds open-set GCM-CF's own parameters, beside those that it shares with CGDL."""

    latent_size: PositiveInt
    """The size of z."""
    beta: NonNegativeFloat
    """β, the weight of z's KL in L_Z."""
    nu: NonNegativeFloat
    """ν, the weight of L_Y."""
    temperature: PositiveFloat
    """τ, which turns L_Y's mean squared distances into logits."""
    negatives: PositiveInt
    """K, the number of other classes in L_Y."""
    rho: NonNegativeFloat
    """ρ, the weight of L_F. The authors have no critic here, so `paper` has 0."""
    gp_lambda: NonNegativeFloat
    """λ, the weight of the critic's gradient penalty."""
    critic_size: PositiveInt
    """The critic's width."""
    relative_distance: bool
    """Whether the distance is relative to the mean one. A plain one favours simple images."""

    idle_when: ClassVar = {
        **LadderParams.idle_when,
        "temperature": {"nu": 0},
        "negatives": {"nu": 0},
        "gp_lambda": {"rho": 0},
        "critic_size": {"rho": 0},
    }
    after_training: ClassVar = LadderParams.after_training | {"relative_distance"}


class ImageGcmCf(ImageMethod[ImageGcmParams]):
    """Trains the ladder by L = L_Z + ν·L_Y + ρ·L_F, and rejects by its counterfactuals."""

    name = "gcm-cf"
    version = 2
    params_type = ImageGcmParams
    default_space: ClassVar = Cgdl.default_space | {
        "gp_lambda": {"low": 1, "high": 100, "log": True},
        "latent_size": [4, 10, 24],
        "relative_distance": [True, False],
    }
    alone, has_counterfactuals = "counterfactual distance", True

    one_hot: Tensor

    def __init__(self, params: ImageGcmParams, shape: Shape) -> None:
        super().__init__(params, shape)
        self.ladder = ClassLadder(params, shape, params.latent_size)
        self.rejection = Rejection(params, shape.seen, self.ladder.upward.size)
        size = shape.features * params.image_size**2
        self.critic = Critic(size, shape.seen, params.critic_size) if params.rho else None
        self.register_buffer("one_hot", torch.eye(shape.seen), persistent=False)

    def counterfactual(self, top: Gaussian, rungs: list[Gaussian], y: Tensor) -> Tensor:
        """Returns pixel logits for each image's own z and rungs, with `y` in place of its class."""
        z = top.mean[:, self.ladder.y_size :]
        return self.ladder.decode(torch.cat([y.expand(len(z), -1), z], dim=1), rungs)[0]

    def loss(self, x: Tensor, labels: Tensor, rivals: Tensor, noise: Noise) -> dict[str, Tensor]:
        """Returns L for the ladder, its terms, and the reconstructions for the critic's update."""
        p, ladder = self.params, self.ladder

        # L_Z, a β-VAE: y and z must rebuild x. y stays near its class's prior, and z near its own.
        top, rungs, logits, reconstruction, kl_ladder, classification = ladder(x, labels, noise)
        z_mean, z_variance = (part[:, ladder.y_size :] for part in top)
        kl = losses.kl_from_prior(z_mean, z_variance.log())
        l_z = reconstruction + p.kl_weight(self.steps_taken) * (kl_ladder + p.beta * kl)
        rebuilt = logits.sigmoid().flatten(1)

        # L_Y: the reconstruction must be nearer to x than its counterfactuals for K other classes.
        l_y: Tensor | float = 0.0
        if p.nu:
            ys = F.embedding(rivals, ladder.prior_means).unbind(1)
            others = (self.counterfactual(top, rungs, y).sigmoid().flatten(1) for y in ys)
            l_y = losses.contrastive(
                x.flatten(1), torch.stack([rebuilt, *others], 1), p.temperature
            )

        # L_F, faithfulness: the WGAN-GP critic D must take the reconstruction for real.
        l_f = -self.critic(rebuilt, self.one_hot[labels]).mean() if self.critic else 0.0

        loss = l_z + p.nu * l_y + p.rho * l_f + p.classifier_weight * classification
        return losses.logged(
            loss,
            reconstruction=reconstruction,
            kl_ladder=kl_ladder,
            classification=classification,
            kl=kl,
            contrastive=l_y,
            adversarial=l_f,
            rebuilt=rebuilt,
        )

    def critic_loss(self, x: Tensor, rebuilt: Tensor, y: Tensor, mix: Tensor) -> dict[str, Tensor]:
        """Returns the critic's side of L_F: ρ·(D(x′, y) − D(x, y) + λ·(‖∇D(x̂, y)‖ − 1)²)."""
        assert self.critic is not None
        gap, gradient = self.critic.compare(x, rebuilt, self.one_hot[y], mix)
        return losses.critic_terms(gap, gradient, self.params.rho, self.params.gp_lambda)

    def consistency_rule(self, x: Tensor, top: Gaussian, rungs: list[Gaussian]) -> Tensor:
        """Returns each image's distance to its nearest counterfactual, by the Consistency Rule.

        If an image's class is c, its counterfactual for c is the image itself. So an image that is
        far from its counterfactual for every seen class is unknown.
        """
        errors = self._errors(x, top, rungs, self.shape.seen)
        if not self.params.relative_distance:
            return errors.amin(0)
        # A simple image is near all its counterfactuals. A seen one is nearer to one than the rest.
        return (errors.amin(0) / errors.mean(0)).log()

    def judge(self, x: Tensor) -> Verdict:
        margins = self.rejection.forward(self._source, x)
        return self.open_verdict(margins.combined, margins.logits, margins.nearness)

    def without_counterfactuals(self, x: Tensor) -> Verdict:
        margins = self.rejection.forward(self._source, x)
        return self.open_verdict(margins.evidence, margins.logits)

    @property
    def _source(self) -> Source:
        return Source(
            self, self.ladder.describe, self.consistency_rule, self.params.relative_distance
        )

    def _errors(self, x: Tensor, top: Gaussian, rungs: list[Gaussian], classes: int) -> Tensor:
        errors = x.new_empty(classes, len(x))
        for label, y in enumerate(self.rejection.class_means[:classes]):
            errors[label] = squared_error(x, self.counterfactual(top, rungs, y))
        return errors

    @property
    def stages(self) -> tuple[str, str]:
        return f"{self.params.combine}(counterfactual, {self.params.evidence})", "softmax"

    @staticmethod
    def stages_without(gate: str, stage_two: str) -> tuple[str, str]:
        return gate.rpartition(" ")[2].rstrip(")"), stage_two

    def learners(self) -> dict[str, Learner]:
        critic = {"critic": Learner(self.critic, self.lr, 0.5)} if self.critic else {}
        return {"ladder": self.learner(self.ladder)} | critic

    def phases(self) -> dict[str, Phase]:
        critic = {"critic": Phase(("critic",), self.critic_loss)} if self.critic else {}
        return {STEP: Phase(("ladder",), self.loss)} | critic

    def learn(self, pixels: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        p, noise = self.params, self.ladder.draw_noise(draws)
        candidates = draws.rivals(labels, self.shape.seen, p.negatives) if p.nu else labels[:, None]
        rebuilt = updater.update(STEP, pixels, labels, candidates[:, 1:], noise)["rebuilt"]
        if self.critic:
            updater.update("critic", pixels.flatten(1), rebuilt, labels, draws.uniform(1))

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        self.rejection.fit(self._source, *self.sampled(x, labels, generator))

    def explain(self, x: Tensor, labels: Tensor, classes: int) -> Explanation:
        top, rungs = self.ladder.encode(pixels := self.pixels(x))
        mean, variance = (part[:, self.ladder.y_size :] for part in top)
        distances = self._errors(pixels, top, rungs, classes).T
        return Explanation(mean, losses.kl_from_prior(mean, variance.log()), distances)

    def counterfactuals(self, features: Tensor, classes: int) -> Tensor:
        top, rungs = self.ladder.encode(pixels := self.pixels(features))
        ys = self.rejection.class_means[:classes]
        return torch.stack([pixels, *(self.counterfactual(top, rungs, y).sigmoid() for y in ys)], 1)
