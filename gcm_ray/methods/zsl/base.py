"""Provides what the zero-shot networks share: their features and their schedule."""

from typing import ClassVar, TypeVar

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from gcm_ray.methods.base import Method, Params, Schedule
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.models.features import Projection, Scaler, Scaling

STEP = "step"
NEEDS_TRAINING_IMAGES = (
    "its softmax over all classes learns from the training images, which a checkpoint does not "
    "hold. Add the class to the data set and sweep again, or adapt `gaussian`"
)


class FeatureParams(Params):
    """Holds the parameters that scale and whiten features."""

    scaling: Scaling
    """`minmax` on the training images, its `root` at unit length, only `unit` length, or `none`."""
    shrinkage: float = Field(ge=1e-3)  # Below this, float32 cannot factor the covariance.
    """Times the mean variance, added to the within-class covariance."""


class ProjectionParams(FeatureParams):
    """Holds the parameters of the features that a network reads."""

    components: NonNegativeInt
    """The whitened components to keep. 0 keeps the scaled features, which a sigmoid generates."""


class TrainingParams(ProjectionParams):
    """Holds the parameters of every method that trains a network on features."""

    epochs: PositiveInt
    """The epochs of training."""
    batch_size: PositiveInt
    """The images in a batch, over all workers."""
    lr: PositiveFloat
    """The learning rate of each network that has none of its own."""

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.epochs, 0, self.batch_size)


class NetworkParams(TrainingParams):
    """Holds the parameters of every network that reads a class's attributes."""

    attribute_scale: PositiveFloat
    """The length of a class's attributes as the networks see them."""


class LatentParams(NetworkParams):
    """Holds the sizes of a generative model."""

    hidden_size: PositiveInt
    """The width of the networks."""
    latent_size: PositiveInt
    """The size of z."""


class GenerativeParams(LatentParams):
    """Holds the parameters of the methods that fit a softmax on generated unseen classes."""

    synthetic_per_class: PositiveInt
    """The generated rows of each unseen class, and in the GCM and TF-VAEGAN the softmax's batch."""
    classifier_epochs: PositiveInt
    """The epochs of the softmax over all classes."""
    classifier_lr: PositiveFloat
    """The learning rate of the softmax over all classes."""

    after_training: ClassVar = frozenset(
        {"synthetic_per_class", "classifier_epochs", "classifier_lr"}
    )


class BatchedSoftmaxParams(GenerativeParams):
    """Gives the softmax over all classes a batch size of its own."""

    classifier_batch_size: PositiveInt
    """The batch size of the softmax over all classes."""

    after_training: ClassVar = GenerativeParams.after_training | {"classifier_batch_size"}


P = TypeVar("P", bound=ProjectionParams)
N = TypeVar("N", bound=NetworkParams)


class ProjectedMethod(Method[P]):
    """Embeds features as `x` of `size` numbers: scaled or, with `components`, whitened."""

    def __init__(self, params: P, shape: Shape) -> None:
        super().__init__(params, shape)
        self.size = min(params.components or shape.features, shape.features)
        self.steps_per_epoch = shape.count_steps(params.schedule.batch_size or 1)
        self.scaler = Scaler(shape.features, params.scaling)
        self.projection = Projection(shape.features, self.size) if params.components else None

    def prepare(self, train: TrainingSet) -> None:
        self.scaler.fit(train.features)
        if self.projection is not None:
            train.whiten(self.projection, self.params.scaling, self.params.shrinkage)

    def embed(self, features: Tensor) -> Tensor:
        scaled = self.scaler.forward(features)
        return scaled if self.projection is None else self.projection.forward(scaled)

    def begin_epoch(self, epoch: int) -> list[str]:
        return [STEP] * self.steps_per_epoch


class FeatureMethod(ProjectedMethod[N]):
    """Gives a network `x` of `size` numbers, and each class's attributes."""

    attributes: Tensor  # A row of unit length per class.

    def __init__(self, params: N, shape: Shape) -> None:
        super().__init__(params, shape)
        self.register_buffer("attributes", torch.zeros(shape.classes, shape.attributes))

    @property
    def table(self) -> Tensor:
        """The attributes as the networks see them: centred, if the features are."""
        centre = 0 if self.projection is None else self.attributes[: self.shape.seen].mean(0)
        return self.params.attribute_scale * (self.attributes - centre)

    def prepare(self, train: TrainingSet) -> None:
        super().prepare(train)
        self.attributes.copy_(self.attributes_in(train))

    def attributes_in(self, train: TrainingSet) -> Tensor:
        return train.attributes
