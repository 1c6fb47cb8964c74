"""Implements `tf-vaegan` (Narayan et al., ECCV 2020): generate features, then fit one softmax."""

from typing import ClassVar

import torch
from torch import Tensor

from gcm_ray.methods.base import Learner, Phase, Updater, Verdict
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.methods.zsl import recipes, vaegan
from gcm_ray.methods.zsl.base import NEEDS_TRAINING_IMAGES, FeatureMethod
from gcm_ray.methods.zsl.synthesis import SecondStage, Synthesiser
from gcm_ray.methods.zsl.vaegan import VaeganParams
from gcm_ray.models import losses
from gcm_ray.models.draws import Draws
from gcm_ray.models.gcm import sample
from gcm_ray.models.softmax import Softmax


class TfVaegan(FeatureMethod[VaeganParams]):
    """Trains a conditional VAE with a critic. It has no β or ν for a spec to alter."""

    name = "tf-vaegan"
    version = 3
    params_type = VaeganParams
    stages = ("softmax", "softmax")
    recipe_table, recipe_datasets = recipes.TF_VAEGAN, recipes.DATASETS
    why_no_new_classes = NEEDS_TRAINING_IMAGES
    default_space: ClassVar = {
        "epochs": [10, 20],
        "gp_lambda": {"low": 1, "high": 100, "log": True},
        "latent_size": [16, 64, 128],
        "lr": {"low": 1e-4, "high": 3e-3, "log": True},
    }

    gp_lambda: Tensor

    def __init__(self, params: VaeganParams, shape: Shape) -> None:
        super().__init__(params, shape)
        self.gcm = vaegan.networks(params, shape, self.size, encoder_sees_class=True)
        self.register_buffer("gp_lambda", torch.tensor(params.gp_lambda))
        self.synthesiser = Synthesiser(self.gcm, params, shape)
        self.joint = Softmax(self.synthesiser.size, shape.classes)
        self.sides = SecondStage(self.synthesiser)

    def loss(self, x: Tensor, y: Tensor, z_noise: Tensor, feedback: bool) -> dict[str, Tensor]:
        p, gcm = self.params, self.gcm
        mean, log_variance = gcm.encode(x, y)
        logits = gcm.logits(sample(mean, log_variance, z_noise), y, p.feedback_train * feedback)
        rebuilt = gcm.squash(logits)
        reconstruction = losses.reconstruction(logits, x, bounded=gcm.bounded)
        kl = losses.kl_from_prior(mean, log_variance)
        critic = -gcm.critic(rebuilt, gcm.table[y]).mean() if p.rho else 0.0
        decoder = vaegan.decoder_loss(gcm, rebuilt, self.attributes[y]) if p.decoder_weight else 0.0
        loss = reconstruction + kl + p.rho * critic + p.decoder_weight * decoder
        return losses.logged(
            loss, reconstruction=reconstruction, kl=kl, adversarial=critic, attribute=decoder
        )

    def critic_loss(self, x: Tensor, rebuilt: Tensor, y: Tensor, mix: Tensor) -> dict[str, Tensor]:
        compared = self.gcm.critic.compare(x, rebuilt, self.gcm.table[y], mix)
        return losses.critic_terms(*compared, self.params.rho, self.gp_lambda)

    def prepare(self, train: TrainingSet) -> None:
        super().prepare(train)
        self.gcm.table.copy_(self.table)

    def learners(self) -> dict[str, Learner]:
        return vaegan.learners(self.gcm, self.params)

    def phases(self) -> dict[str, Phase]:
        return vaegan.phases(self.gcm, self.params, self.attributes, self.loss, self.critic_loss)

    def begin_epoch(self, epoch: int) -> list[str]:
        return vaegan.passes(self.params, self.steps_per_epoch)

    def step(self, kind: str, x: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        p = self.params
        x, y = vaegan.update_critic(self.gcm, p, self.gp_lambda, kind, x, labels, draws, updater)
        updater.update(kind, x, y, draws.normal(p.latent_size))

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        extended = self.synthesiser.extend(x)
        self.synthesiser.fit_joint(self.joint, extended, labels, generator)
        self.sides.fit(extended, labels, generator)

    def judge(self, x: Tensor) -> Verdict:
        return self.verdict_from(self.joint(self.synthesiser.extend(x)))

    def second_stage(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.verdict_from(self.second_scores(x))[1:3]

    def second_scores(self, x: Tensor) -> Tensor:
        return self.sides.forward(x)
