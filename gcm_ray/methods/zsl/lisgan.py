"""Implements `lisgan` (Li et al., CVPR 2019), a WGAN-GP that stays near "soul samples".

A class's soul samples are the centres of a few clusters of its real features. One regulariser draws
each generated feature to the nearest of them, and another draws the mean of several.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from gcm_ray.methods.base import Learner, Phase, RecipeTable, Updater, Verdict
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.methods.zsl.base import (
    NEEDS_TRAINING_IMAGES,
    STEP,
    BatchedSoftmaxParams,
    FeatureMethod,
)
from gcm_ray.methods.zsl.recipes import DATASETS
from gcm_ray.models import losses
from gcm_ray.models.clusters import k_means
from gcm_ray.models.draws import Draws, normal
from gcm_ray.models.features import rows_by_class
from gcm_ray.models.networks import Critic, Generator
from gcm_ray.models.softmax import Fitting, Softmax

TEACHER_BATCH, TEACHER_LR = 100, 1e-3
CHUNK = 4096

# Each as (`fast`, `paper`), for CUB, AWA2, SUN and APY. AWA2 has the authors' values for AWA1.
_RECIPES: RecipeTable = {
    "scaling": ("root", "minmax"),
    "shrinkage": (1.0, 1.0),
    "components": (128, 0),
    "attribute_scale": (2.0, 1.0),
    "epochs": (10, (56, 30, 40, 50)),
    "batch_size": (128, 64),
    "lr": (1e-3, (1e-4, 1e-5, 2e-4, 1e-5)),
    "hidden_size": (256, 4096),
    "latent_size": (16, (312, 85, 102, 64)),
    "gp_lambda": (10.0, 10.0),
    "critic_updates": (1, 5),
    "class_weight": (0.1, 0.01),
    "souls": (3, 3),
    "soul_weight": (1.0, (1e-3, 3e-5, 3e-5, 3e-4)),
    "soul_mean_ratio": (1.0, (10.0, 100 / 3, 1e4, 1e3)),
    "soul_draws": (3, 20),
    "teacher_epochs": (10, 100),
    "synthetic_per_class": (100, (300, 1800, 400, 1800)),
    "synthesis_noise": (1.0, 0.0),
    "classifier_epochs": (10, 50),
    "classifier_batch_size": (100, (600, 3600, 800, 3600)),
    "classifier_lr": (1e-3, 1e-3),
}


class LisganParams(BatchedSoftmaxParams):
    """Holds the parameters of LisGAN's critic and regularisers."""

    gp_lambda: NonNegativeFloat
    """λ, the weight of the critic's gradient penalty."""
    critic_updates: PositiveInt
    """The critic's updates in a step."""
    class_weight: NonNegativeFloat
    """The weight of the classification loss."""
    souls: PositiveInt
    """The clusters of each class, whose centres are its soul samples."""
    soul_weight: NonNegativeFloat
    """The weight that draws each generated feature to its nearest soul sample."""
    soul_mean_ratio: NonNegativeFloat
    """Times that, the weight that draws the mean of several."""
    soul_draws: PositiveInt
    """The generated features in such a mean."""
    teacher_epochs: PositiveInt
    """The epochs of the seen classes' softmax, which the classification loss goes through."""
    synthesis_noise: NonNegativeFloat
    """The standard deviation of the noise on generated features."""

    after_training: ClassVar = BatchedSoftmaxParams.after_training | {"synthesis_noise"}


class Lisgan(FeatureMethod[LisganParams]):
    """Generates unseen features with a regularised WGAN-GP, and fits one softmax on them."""

    name = "lisgan"
    version = 2
    params_type = LisganParams
    stages = ("softmax", "softmax")
    recipe_table, recipe_datasets = _RECIPES, DATASETS
    why_no_new_classes = NEEDS_TRAINING_IMAGES
    default_space: ClassVar = {
        "epochs": [10, 20],
        "gp_lambda": {"low": 1, "high": 100, "log": True},
        "lr": {"low": 1e-4, "high": 3e-3, "log": True},
        "soul_weight": {"low": 0.003, "high": 10, "log": True},
    }

    souls: Tensor

    def __init__(self, params: LisganParams, shape: Shape) -> None:
        super().__init__(params, shape)
        sizes = (self.size, shape.attributes, params.hidden_size)
        self.generator, self.critic = Generator(*sizes, params.latent_size), Critic(*sizes)
        self.teacher, self.joint = Softmax(self.size, shape.seen), Softmax(self.size, shape.classes)
        self.register_buffer("souls", torch.zeros(shape.seen, params.souls, self.size))

    def prepare(self, train: TrainingSet) -> None:
        super().prepare(train)
        x = self.embed(train.features)
        how = Fitting(self.params.teacher_epochs, TEACHER_BATCH, TEACHER_LR)
        self.teacher.fit(x, train.labels, torch.Generator().manual_seed(0), how)
        by_class = (x[rows] for rows in rows_by_class(train.labels))
        self.souls.copy_(torch.stack([k_means(rows, self.params.souls) for rows in by_class]))

    def learners(self) -> dict[str, Learner]:
        lr = self.params.lr
        return {
            "generator": Learner(self.generator, lr, 0.5),
            "critic": Learner(self.critic, lr, 0.5),
        }

    def phases(self) -> dict[str, Phase]:
        return {
            "critic": Phase(("critic",), self._critic_terms),
            STEP: Phase(("generator",), self._generator_terms),
        }

    def step(self, kind: str, x: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        p = self.params
        for _ in range(p.critic_updates):
            rows = draws.rows(len(x))
            classes = labels[rows]
            with torch.no_grad():
                fake = self._generate(draws.normal(p.latent_size), classes)
            updater.update("critic", x[rows], fake, classes, draws.uniform(1))
        updater.update(STEP, classes, draws.normal(p.soul_draws, p.latent_size))

    def _generate(self, z: Tensor, classes: Tensor) -> Tensor:
        x: Tensor = self.generator.output(self.generator.hidden(z, classes, self.table))
        return x.relu() if self.projection is None else x

    def _critic_terms(
        self, real: Tensor, fake: Tensor, classes: Tensor, mix: Tensor
    ) -> dict[str, Tensor]:
        compared = self.critic.compare(real, fake, self.table[classes], mix)
        return losses.critic_terms(*compared, 1.0, self.params.gp_lambda)

    def _generator_terms(self, classes: Tensor, z: Tensor) -> dict[str, Tensor]:
        p, several = self.params, self._generate(z, classes[:, None])
        fake = several[:, 0]

        def to_nearest_soul(x: Tensor) -> Tensor:
            return (self.souls[classes] - x[:, None]).square().sum(-1).amin(1).mean()

        adversarial = -self.critic(fake, self.table[classes]).mean()
        classification = F.cross_entropy(self.teacher(fake), classes)
        one, mean = to_nearest_soul(fake), to_nearest_soul(several.mean(1))
        to_souls = one + p.soul_mean_ratio * mean
        return losses.logged(
            adversarial + p.class_weight * classification + p.soul_weight * to_souls,
            adversarial=adversarial,
            classification=classification,
            sample_to_soul=one,
            mean_to_soul=mean,
        )

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        p, shape = self.params, self.shape
        unseen = torch.arange(shape.seen, shape.classes, device=x.device)
        every = torch.cat([labels, unseen.repeat_interleave(p.synthetic_per_class)])

        def features_of(rows: Tensor) -> Tensor:
            wanted = every[rows[rows >= len(x)]]
            z = normal(generator, len(wanted), p.latent_size).to(x.device)
            fake = torch.cat([*map(self._generate, z.split(CHUNK), wanted.split(CHUNK))])
            fake += p.synthesis_noise * normal(generator, *fake.shape).to(x.device)
            return torch.cat([x[rows[rows < len(x)]], fake])

        how = Fitting(p.classifier_epochs, p.classifier_batch_size, p.classifier_lr)
        self.joint.fit_generated(features_of, every, shape.unseen, generator, how)

    def judge(self, x: Tensor) -> Verdict:
        return self.verdict_from(self.joint(x))
