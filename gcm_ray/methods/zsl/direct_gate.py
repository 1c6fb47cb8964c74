"""Applies the Consistency Rule by distances, with no classifier per image. This is ours."""

from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from gcm_ray.methods.base import Params
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.methods.zsl.synthesis import Synthesiser
from gcm_ray.models.features import Projection
from gcm_ray.models.prototypes import Doubt, squared_distances
from gcm_ray.models.softmax import Softmax
from gcm_ray.models.transfer import ResidualTransfer
from gcm_ray.models.unlabelled import MeanShift

HALF_WEIGHT_IMAGES = 2000  # From a few hundred residuals, the transfer is mostly noise.
CPU_BLOCK = 2**19  # The floats in the counterfactuals made at once. More fall out of the cache.


class TransferParams(Params):
    """Holds the parameters with which real images' z is moved to another class."""

    transfer_weight: NonNegativeFloat
    """The weight of an image's likeness to the training images' counterfactuals."""
    transfer_sharpness: PositiveFloat
    """How much more the nearest of those counterfactuals count."""
    transfer_temperature: PositiveFloat
    """T. At a low one, only the images of the most similar classes count."""

    idle_when: ClassVar = {
        name: {"transfer_weight": 0} for name in ("transfer_sharpness", "transfer_temperature")
    }

    def transfer(self, shape: Shape, size: int) -> ResidualTransfer | None:
        kernel = self.transfer_sharpness, self.transfer_temperature
        is_used = self.transfer_weight > 0
        return ResidualTransfer(shape.images, size, shape.seen, *kernel) if is_used else None


class DirectGate(nn.Module):
    """Shortlists classes on each side, and compares the distances to their counterfactuals.

    The shortlist comes from one softmax, or from the distance to each class generated at z = 0.
    """

    prototypes: Tensor

    def __init__(
        self,
        synthesiser: Synthesiser,
        shortlist: int,
        transfer: TransferParams,
        *,
        by_softmax: bool,
        doubt: float,
        residual_weight: float,
    ) -> None:
        super().__init__()
        self.synthesiser, self.shortlist = synthesiser, shortlist
        self.residual_weight = residual_weight
        classes, size = synthesiser.gcm.anchors.shape
        # Unbounded features are whitened already.
        self.whitener = Projection(size, size) if synthesiser.gcm.bounded else None
        self.softmax = Softmax(synthesiser.size, classes) if by_softmax else None
        self.doubt = Doubt(size, synthesiser.shape.seen, doubt)
        self.shift = MeanShift(synthesiser.shape.unseen)
        self.transfer = transfer.transfer(synthesiser.shape, size)
        images = synthesiser.shape.images
        self.transfer_weight = transfer.transfer_weight * images / (images + HALF_WEIGHT_IMAGES)
        self.register_buffer("prototypes", torch.zeros(0 if by_softmax else classes, size))

    def prepare(self, train: TrainingSet, anchor_errors: Tensor | None) -> None:
        if self.whitener is not None:
            params = self.synthesiser.params
            train.whiten(self.whitener, params.scaling, params.shrinkage)
        if (errors := anchor_errors) is not None:
            self.doubt.fit(errors if self.whitener is None else errors @ self.whitener.matrix)

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        if self.transfer is not None:
            self.transfer.fit(self.whiten(x), labels)
        if self.softmax is not None:
            self.synthesiser.fit_joint(self.softmax, self.synthesiser.extend(x), labels, generator)
        else:
            self.place_prototypes()

    def place_prototypes(self) -> None:
        classes = torch.arange(len(self.prototypes), device=self.prototypes.device)
        self.prototypes.copy_(self._at_prior_mean(classes))

    def _at_prior_mean(self, classes: Tensor) -> Tensor:
        z = self.prototypes.new_zeros(1, self.synthesiser.params.latent_size)
        return self._generate(z, classes)

    def whiten(self, x: Tensor) -> Tensor:
        return x if self.whitener is None else self.whitener.forward(x)

    def _generate(self, z: Tensor, classes: Tensor) -> Tensor:
        gcm = self.synthesiser.gcm
        logits = gcm.logits(z, classes, self.synthesiser.params.synthesis_weight)
        return self.whiten(gcm.squash(gcm.anchors[classes].lerp(logits, self.residual_weight)))

    def forward(self, x: Tensor, bonus: Tensor | None = None, *, infers_z: bool = True) -> Tensor:
        """Returns each class's score, with any `bonus`. Those off the shortlist rank last."""
        whitened, seen = self.whiten(x), self.synthesiser.shape.seen
        if self.softmax is not None:
            logits = self.softmax.forward(self.synthesiser.extend(x))
        else:
            logits = -squared_distances(whitened, self.prototypes)
            logits = logits if bonus is None else logits + bonus
        seen_list, unseen_list = (
            side.topk(min(self.shortlist, side.shape[1])).indices
            for side in (logits[:, :seen], logits[:, seen:])
        )
        classes = torch.cat([seen_list, unseen_list + seen], dim=1)
        if self.transfer is not None or not infers_z:
            listed, places = classes.unique(return_inverse=True)
            at_prior = self._at_prior_mean(listed)
        if infers_z:
            z = self.synthesiser.gcm.encode(x[:, None], classes)[0]
        plain, doubted, split = [], [], seen_list.shape[1]
        step = len(x) if x.is_cuda else CPU_BLOCK // (classes.shape[1] * whitened.shape[1])
        for rows in torch.arange(len(x), device=x.device).split(max(step, 1)):
            ends = self._generate(z[rows], classes[rows]) if infers_z else at_prior[places[rows]]
            gaps = ends - whitened[rows, None]
            plain.append(gaps.square().sum(-1))
            doubted.append(self.doubt(gaps[:, split:]).square().sum(-1))
        scores = -torch.cat(plain)
        scores[:, split:] += (1 - self.shift.certainty[unseen_list]) * torch.cat(doubted)
        if infers_z and self.transfer is not None:
            terms = self.transfer.forward(whitened, at_prior)
            scores += self.transfer_weight * terms.gather(1, places)
        if bonus is not None:
            scores += bonus.gather(1, classes)
        last = scores.amin(1, keepdim=True)
        logits += last - last.abs() - 1 - logits.amax(1, keepdim=True)
        return logits.scatter_(1, classes, scores)
