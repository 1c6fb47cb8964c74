"""Implements open-set GCM-CF on features, with the zero-shot GCM and a learned class attribute.

The generator is anchored at the class means. An image is unknown if it is far from its
counterfactual for its best class, as `relative-mahalanobis` measures distance, and unlike the
training images' counterfactuals for that class.
"""

from dataclasses import replace
from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from gcm_ray.methods.base import Learner, Schedule, Verdict
from gcm_ray.methods.osr.base import CHUNK
from gcm_ray.methods.osr.on_features import recipes
from gcm_ray.methods.osr.on_features.distances import (
    RelativeDistance,
    RelativeMahalanobis,
    RelativeParams,
)
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.methods.zsl.direct_gate import TransferParams
from gcm_ray.methods.zsl.gcm_cf import CausalModel
from gcm_ray.methods.zsl.gcm_cf_params import CausalParams

# Of a new image's expected squared distance. In this unit, the transfer term varies about as much
# as the relative distance does.
TRANSFER_UNIT = 1 / 2


class FeatureGcmParams(TransferParams, RelativeParams, CausalParams):
    """Adds the parameters of the class attribute and of the tests."""

    class_size: PositiveInt
    """The size of y."""
    residual_weight: float = Field(ge=0, le=1)
    """The share of the generator's departure from the class's mean that a counterfactual takes."""

    idle_when: ClassVar = CausalParams.idle_when | TransferParams.idle_when
    after_training: ClassVar = RelativeParams.after_training | {
        "residual_weight",
        *TransferParams.model_fields,
    }

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.epochs, self.beta_warmup, self.batch_size)


class FeatureGcmCf(RelativeDistance[FeatureGcmParams], CausalModel[FeatureGcmParams]):
    """Trains the GCM by L = L_Z + ν·L_Y + ρ·L_F, and rejects by its counterfactuals."""

    name = "gcm-cf"
    params_type = FeatureGcmParams
    stages = ("counterfactual", "nearest mean")
    recipe_table = recipes.GCM_CF
    has_counterfactuals = True
    tests = (5,)  # The two distances to the counterfactual and to the mean, then the transfer.
    default_space: ClassVar = RelativeMahalanobis.default_space | {
        "gp_lambda": {"low": 1, "high": 100, "log": True},
        "latent_size": [16, 64],
        "residual_weight": {"low": 0, "high": 1},
        "transfer_weight": {"low": 0, "high": 1},
    }

    def __init__(self, params: FeatureGcmParams, shape: Shape) -> None:
        super().__init__(params, replace(shape, attributes=params.class_size))
        self.gcm.table = nn.Parameter(self.gcm.table)
        self.transfer = params.transfer(shape, self.size)

    def attributes_in(self, train: TrainingSet) -> Tensor:
        """y starts at the class means' principal coordinates, so like classes start alike."""
        means, _ = self.estimate_classes(train)
        attributes = torch.zeros_like(self.attributes)
        classes, lengths, _ = torch.linalg.svd(means - means.mean(0), full_matrices=False)
        count = min(len(means) - 1, len(lengths), attributes.shape[1])
        coordinates = (classes * lengths)[:, :count]
        # A singular vector's sign is the library's whim.
        signs = coordinates.gather(0, coordinates.abs().argmax(0, keepdim=True)).sign()
        attributes[: len(means), :count] = F.normalize(coordinates * signs)
        return attributes

    def prepare(self, train: TrainingSet) -> None:
        super().prepare(train)
        self.gcm.table.copy_(self.table)
        self.gcm.anchors[: self.shape.seen] = self.means
        if self.transfer is not None:
            self.transfer.fit(self.embedded(train.features), train.labels)

    def learners(self) -> dict[str, Learner]:
        learners, table = super().learners(), nn.ParameterList([self.gcm.table])
        with_y = nn.ModuleList([self.gcm.generator, table])
        return learners | {"generator": learners["generator"]._replace(network=with_y)}

    def consistency_rule(self, x: Tensor, classes: Tensor) -> Tensor:
        """Returns the tests of each image against its counterfactual: its z, with that class."""
        gcm, p = self.gcm, self.params

        def generated() -> Tensor:
            return gcm.generate(gcm.encode(x, classes)[0], classes, p.synthesis_weight)

        whole = self.once(x, "counterfactuals", generated)
        return self.distance_tests(x, self.means[classes].lerp(whole, p.residual_weight))

    def _transferred(self, x: Tensor, classes: Tensor, labels: Tensor | None) -> Tensor:
        if (transfer := self.transfer) is None:
            return x.new_zeros(len(x), 1)

        def terms(rows: Tensor) -> Tensor:
            listed, places = classes[rows].unique(return_inverse=True)
            own = None if labels is None else labels[rows]
            return transfer.forward(x[rows], self.means[listed], own).gather(1, places[:, None])

        chunks = torch.arange(len(x), device=x.device).split(CHUNK)
        setting = "transfer", transfer.sharpness, transfer.temperature
        return self.once(x, setting, lambda: torch.cat([*map(terms, chunks)]))

    def score(self, features: Tensor, logits: Tensor, labels: Tensor | None = None) -> Tensor:
        best = logits.argmax(1)
        to_mean = self.distance_tests(features, self.means[best])
        tests = self.consistency_rule(features, best), to_mean
        return torch.cat([*tests, self._transferred(features, best, labels)], dim=1)

    def get_score_units(self) -> Tensor:
        distance_units = super().get_score_units()
        transfer_unit = TRANSFER_UNIT * self.residual_norm.square()
        return torch.cat([distance_units, distance_units, transfer_unit[None]])

    def fit_score(self, features: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        return self.score(features, logits, labels)

    def judge(self, x: Tensor) -> Verdict:
        tests, logits = self.standard_score(x)
        weight = self.params.transfer_weight / (1 + self.params.absolute_weight / self.shape.seen)
        return self.open_verdict(self.weighted(*tests.T[:2]) + weight * tests[:, 4], logits)

    def without_counterfactuals(self, x: Tensor) -> Verdict:
        tests, logits = self.standard_score(x)
        return self.open_verdict(self.weighted(*tests.T[2:4]), logits)

    @staticmethod
    def stages_without(gate: str, stage_two: str) -> tuple[str, str]:
        return RelativeMahalanobis.stages
