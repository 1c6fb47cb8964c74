"""Provides what TF-VAEGAN and GCM-CF share: five networks, their optimisers and a step's order."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from gcm_ray.methods.base import Learner, Phase, Updater
from gcm_ray.methods.training_set import Shape
from gcm_ray.methods.zsl.base import GenerativeParams, LatentParams
from gcm_ray.models import losses
from gcm_ray.models.draws import Draws
from gcm_ray.models.gcm import Gcm, sample

PLAIN, FEEDBACK = "plain", "feedback"  # The kinds of step.

STAGE_TWO = (  # The parameters of its two softmaxes.
    *("seen_epochs", "seen_batch_size", "seen_lr", "unseen_synthetic_per_class"),
    *("unseen_epochs", "unseen_batch_size", "unseen_lr", "unseen_beta1"),
)

Loss = Callable[..., dict[str, Tensor]]


class FiveNetworksParams(LatentParams):
    """Holds the parameters with which TF-VAEGAN's networks train."""

    rho: NonNegativeFloat
    """ρ, the weight of L_F. It scales the critic's own loss too."""
    gp_lambda: NonNegativeFloat
    """λ, the weight of the critic's gradient penalty."""
    gp_adaptive: bool
    """Whether λ is rescaled at every step, as in the authors' code."""
    critic_updates: PositiveInt
    """The critic's updates in a step. Each also trains the decoder on real features."""
    decoder_lr: NonNegativeFloat
    """The attribute decoder's learning rate. At 0 it keeps its first weights, and costs nothing."""
    decoder_weight: NonNegativeFloat
    """The weight of the decoder's loss on generated features."""
    decoder_learns_from_generated: bool
    """Whether that loss trains the decoder too."""
    feedback: bool
    """Whether each epoch has a second pass, with feedback from the decoder."""
    feedback_lr: PositiveFloat
    """The feedback network's learning rate."""
    feedback_train: NonNegativeFloat
    """The feedback's weight in reconstructions."""
    feedback_synthesis: NonNegativeFloat
    """The feedback's weight in L_Y and in generated features."""

    idle_when: ClassVar = {
        "gp_lambda": {"rho": 0},
        "gp_adaptive": {"rho": 0},
        "decoder_learns_from_generated": {"decoder_weight": 0},
        "feedback_lr": {"feedback": False},
        "feedback_train": {"feedback": False},
        "feedback_synthesis": {"feedback": False},
    }

    @property
    def conflict(self) -> str:
        is_bounded = self.scaling in ("minmax", "root")
        problem = "with `components: 0` a sigmoid generates the features, so use `minmax` or `root`"
        return "" if self.components or is_bounded else problem

    @property
    def synthesis_weight(self) -> float:
        return self.feedback_synthesis if self.feedback else 0.0


class VaeganParams(FiveNetworksParams, GenerativeParams):
    """Adds the parameters of TF-VAEGAN's classifiers."""

    synthesis_noise: NonNegativeFloat
    """The standard deviation of the noise on generated features."""
    seen_epochs: PositiveInt
    """The epochs of stage two's seen softmax."""
    seen_batch_size: PositiveInt
    """The batch size of stage two's seen softmax."""
    seen_lr: PositiveFloat
    """The learning rate of stage two's seen softmax."""
    unseen_synthetic_per_class: PositiveInt
    """The generated features of each class for stage two's unseen softmax."""
    unseen_epochs: PositiveInt
    """The epochs of the unseen softmax."""
    unseen_batch_size: PositiveInt
    """The batch size of the unseen softmax."""
    unseen_lr: PositiveFloat
    """The learning rate of the unseen softmax."""
    unseen_beta1: float = Field(ge=0, lt=1)
    """Adam's β₁ for the unseen softmax."""

    after_training: ClassVar = GenerativeParams.after_training | {"synthesis_noise", *STAGE_TWO}


def networks(p: FiveNetworksParams, shape: Shape, size: int, encoder_sees_class: bool) -> Gcm:
    return Gcm(
        features=size,
        attributes=shape.attributes,
        classes=shape.classes,
        width=p.hidden_size,
        latent=p.latent_size,
        encoder_sees_class=encoder_sees_class,
        bounded=not p.components,
    )


def learners(gcm: Gcm, p: FiveNetworksParams) -> dict[str, Learner]:
    return {
        "encoder": Learner(gcm.encoder, p.lr, 0.9),
        "generator": Learner(gcm.generator, p.lr, 0.5),
        "critic": Learner(gcm.critic, p.lr, 0.5),
        "decoder": Learner(gcm.decoder, p.decoder_lr, 0.5),
        "feedback": Learner(gcm.feedback, p.feedback_lr, 0.5),
    }


def decoder_loss(gcm: Gcm, x: Tensor, attributes: Tensor) -> Tensor:
    return losses.attribute_error(gcm.decoder(x), attributes)


def phases(
    gcm: Gcm, p: FiveNetworksParams, attributes: Tensor, loss: Loss, critic: Loss
) -> dict[str, Phase]:
    """Says which networks learn from the generator's `loss`, and from the `critic`'s."""
    trained: tuple[str, ...] = ("encoder", "generator")
    if p.decoder_weight and p.decoder_learns_from_generated:
        trained += ("decoder",)
    found = {
        "decoder": Phase(("decoder",), lambda x, y: {"loss": decoder_loss(gcm, x, attributes[y])}),
        PLAIN: Phase(trained, partial(loss, feedback=False)),
    }
    if p.rho:
        found["critic"] = Phase(("critic",), critic)
    if p.feedback:
        trained += ("feedback",) if p.feedback_train else ()
        found[FEEDBACK] = Phase(trained, partial(loss, feedback=True))
    return found


def passes(p: FiveNetworksParams, steps: int) -> list[str]:
    """An epoch is a pass without feedback, and then a pass with it."""
    return [PLAIN] * steps + [FEEDBACK] * (steps if p.feedback else 0)


def update_critic(
    gcm: Gcm,
    p: FiveNetworksParams,
    gp_lambda: Tensor,
    kind: str,
    x: Tensor,
    labels: Tensor,
    draws: Draws,
    updater: Updater,
) -> tuple[Tensor, Tensor]:
    """Trains the decoder and the critic on fresh batches. Returns the last, for the generator."""
    penalties = []
    for _ in range(p.critic_updates):
        rows = draws.rows(len(x))
        real, y = x[rows], labels[rows]
        if p.decoder_lr:
            updater.update("decoder", real, y)
        if p.rho:
            with torch.no_grad():
                z = sample(*gcm.encode(real, y), draws.normal(p.latent_size))
                rebuilt = gcm.generate(z, y, p.feedback_train * (kind == FEEDBACK))
            penalties.append(
                updater.update("critic", real, rebuilt, y, draws.uniform(1))["penalty"]
            )
    if p.gp_adaptive and penalties:
        penalty = updater.whole_batch(torch.stack(penalties).mean())
        gp_lambda *= torch.where(penalty > 1.05, 1.1, torch.where(penalty < 1.001, 1 / 1.1, 1.0))
    return real, y
