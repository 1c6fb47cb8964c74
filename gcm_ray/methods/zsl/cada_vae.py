"""Implements `cada-vae` (Schönfeld et al., CVPR 2019): VAEs for features and for attributes.

L = reconstruction + β·KL + γ·cross-reconstruction + δ·W₂(the two posteriors). A softmax then reads
the shared latent: from features for the seen classes, and from attributes for the unseen.
"""

import math
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn

from gcm_ray.methods.base import Learner, Phase, RecipeTable, Updater, Verdict
from gcm_ray.methods.training_set import Shape
from gcm_ray.methods.zsl.base import (
    NEEDS_TRAINING_IMAGES,
    STEP,
    BatchedSoftmaxParams,
    FeatureMethod,
)
from gcm_ray.methods.zsl.recipes import DATASETS
from gcm_ray.models import losses
from gcm_ray.models.draws import Draws, normal
from gcm_ray.models.features import rows_by_class
from gcm_ray.models.gcm import sample
from gcm_ray.models.networks import perceptron
from gcm_ray.models.softmax import Fitting, Softmax

# The shares of the epochs between which β, γ and δ rise from 0.
WARM_UPS = ((0.0, 0.93), (0.21, 0.75), (0.06, 0.22))
# The encoder's and the decoder's, as shares of `hidden_size`: for features, then for attributes.
UNEVEN_WIDTHS = ((1.0, 1660 / 1560), (1450 / 1560, 665 / 1560))

# Each as (`fast`, `paper`), for CUB, AWA2 and SUN. The authors have no values for APY.
_RECIPES: RecipeTable = {
    "scaling": ("root", "minmax"),
    "shrinkage": (1.0, 1.0),
    "components": (128, 0),
    "attribute_scale": (8.0, 1.0),
    "epochs": (30, 100),
    "batch_size": (128, 50),
    "lr": (1e-3, 1.5e-4),
    "hidden_size": (256, 1560),
    "latent_size": (64, 64),
    "kl_weight": (0.234, 0.25),
    "cross_weight": (1.0, 2.37),
    "alignment_weight": (2.0, 8.13),
    "synthetic_per_class": (100, 400),
    "uneven_widths": (False, True),
    "xavier": (False, True),
    "amsgrad": (False, True),
    "latents_per_seen_class": (0, 200),
    "classifier_epochs": (10, (23, 29, 21)),
    "classifier_batch_size": (128, 32),
    "classifier_lr": (3e-3, 1e-3),
}


class CadaVaeParams(BatchedSoftmaxParams):
    """Holds the weights that CADA-VAE's terms rise to, and how its networks are made."""

    kl_weight: NonNegativeFloat
    """β, the final weight of the two KL terms."""
    cross_weight: NonNegativeFloat
    """γ, the final weight of cross-reconstruction."""
    alignment_weight: NonNegativeFloat
    """δ, the final weight of the Wasserstein distance between the posteriors."""
    uneven_widths: bool
    """Whether the four networks' widths are in the authors' proportions, from `hidden_size`."""
    xavier: bool
    """Whether weights start by Xavier's uniform rule at a gain of 0.5, with no bias."""
    amsgrad: bool
    """Whether Adam is AMSGrad."""
    latents_per_seen_class: NonNegativeInt
    """The softmax's rows of each seen class, whose images repeat as needed. 0 takes each once."""

    after_training: ClassVar = BatchedSoftmaxParams.after_training | {"latents_per_seen_class"}


class Vae(nn.Module):
    """Encodes one modality into the shared latent, and decodes it again."""

    def __init__(self, size: int, widths: tuple[float, float], p: CadaVaeParams) -> None:
        super().__init__()
        up, down = (
            math.ceil(p.hidden_size * w - 1e-6) for w in (widths if p.uneven_widths else (1, 1))
        )
        self.encoder = perceptron(size, up, 2 * p.latent_size)
        self.decoder = perceptron(p.latent_size, down, size)
        for layer in self.modules():
            if p.xavier and isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight, gain=0.5)
                nn.init.zeros_(layer.bias)

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder(x).chunk(2, dim=-1)
        return mean, log_variance

    def errors(self, z: Tensor, target: Tensor) -> Tensor:
        """The L1 error from each of a stack of latents."""
        decoded: Tensor = self.decoder(z)
        return (decoded - target).abs().sum(-1).mean(-1)


class CadaVae(FeatureMethod[CadaVaeParams]):
    """Aligns the two VAEs' latents, and classifies there."""

    name = "cada-vae"
    version = 2
    params_type = CadaVaeParams
    stages = ("softmax", "softmax")
    recipe_table, recipe_datasets = _RECIPES, DATASETS
    why_no_new_classes = NEEDS_TRAINING_IMAGES
    default_space: ClassVar = {
        "epochs": [30, 60],
        "latent_size": [32, 64, 128],
        "lr": {"low": 1e-4, "high": 3e-3, "log": True},
        "kl_weight": {"low": 0.05, "high": 2, "log": True},
    }

    weights: Tensor

    def __init__(self, params: CadaVaeParams, shape: Shape) -> None:
        super().__init__(params, shape)
        self.of_x = Vae(self.size, UNEVEN_WIDTHS[0], params)
        self.of_y = Vae(shape.attributes, UNEVEN_WIDTHS[1], params)
        self.joint = Softmax(params.latent_size, shape.classes)
        self.register_buffer("weights", torch.zeros(len(WARM_UPS)))

    def learners(self) -> dict[str, Learner]:
        p, both = self.params, nn.ModuleList([self.of_x, self.of_y])
        return {"vaes": Learner(both, p.lr, 0.9, amsgrad=p.amsgrad)}

    def phases(self) -> dict[str, Phase]:
        return {STEP: Phase(("vaes",), self._terms)}

    def begin_epoch(self, epoch: int) -> list[str]:
        p = self.params
        start, end = torch.tensor(WARM_UPS).T
        risen = ((epoch / p.epochs - start) / (end - start)).clamp(0, 1)
        self.weights.copy_(risen * torch.tensor([p.kl_weight, p.cross_weight, p.alignment_weight]))
        return super().begin_epoch(epoch)

    def step(self, kind: str, x: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        rows, noise = draws.rows(len(x)), draws.normal(2, self.params.latent_size)
        updater.update(STEP, x[rows], self.table[labels[rows]], noise)

    def _terms(self, x: Tensor, y: Tensor, noise: Tensor) -> dict[str, Tensor]:
        from_x, from_y = self.of_x.encode(x), self.of_y.encode(y)
        z = torch.stack([sample(*from_x, noise[:, 0]), sample(*from_y, noise[:, 1])])
        own, crossed = self.of_x.errors(z, x) + self.of_y.errors(z, y).flip(0)
        gaps = [from_x[0] - from_y[0], (from_x[1] / 2).exp() - (from_y[1] / 2).exp()]
        kl = losses.kl_from_prior(*from_x) + losses.kl_from_prior(*from_y)
        alignment, (beta, gamma, delta) = torch.cat(gaps, dim=1).norm(dim=1).mean(), self.weights
        loss = own + beta * kl + gamma * crossed + delta * alignment
        return losses.logged(loss, reconstruction=own, kl=kl, cross=crossed, alignment=alignment)

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        p, shape = self.params, self.shape
        unseen = torch.arange(shape.seen, shape.classes, device=x.device)
        wanted = unseen.repeat_interleave(p.synthetic_per_class)
        real = torch.arange(len(x), device=x.device)
        if count := p.latents_per_seen_class:
            order = torch.randperm(len(x), generator=generator, device=generator.device).to(
                x.device
            )
            places = torch.arange(count, device=x.device)
            real = torch.cat(
                [order[own[places % len(own)]] for own in rows_by_class(labels[order])]
            )
        sources = torch.cat([real, len(x) + wanted])
        encoded = zip(self.of_x.encode(x), self.of_y.encode(self.table), strict=True)
        means, log_variances = map(torch.cat, encoded)

        def latents_of(rows: Tensor) -> Tensor:
            noise = normal(generator, len(rows), p.latent_size).to(x.device)
            return sample(means[sources[rows]], log_variances[sources[rows]], noise)

        how = Fitting(p.classifier_epochs, p.classifier_batch_size, p.classifier_lr)
        self.joint.fit_generated(
            latents_of, torch.cat([labels[real], wanted]), shape.unseen, generator, how
        )

    def judge(self, x: Tensor) -> Verdict:
        return self.verdict_from(self.joint(self.of_x.encode(x)[0]))
