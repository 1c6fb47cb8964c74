"""Implements `relation-net` (Sung et al., CVPR 2018), which scores features beside attributes.

score(x, c) = sigmoid(MLP([x, embed(y_c)])), trained toward 1 for x's class and 0 for the others.
"""

from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from gcm_ray.methods.base import Learner, Phase, RecipeTable, Updater, Verdict
from gcm_ray.methods.training_set import Shape
from gcm_ray.methods.zsl.base import STEP, FeatureMethod, NetworkParams
from gcm_ray.methods.zsl.recipes import DATASETS
from gcm_ray.models.draws import Draws
from gcm_ray.models.networks import perceptron

CLASSES_AT_ONCE = 16

# Each as (`fast`, `paper`), for CUB and AWA2. The authors have no others, and count in steps.
_RECIPES: RecipeTable = {
    "scaling": ("root", "none"),
    "shrinkage": (1.0, 1.0),
    "components": (128, 0),
    "attribute_scale": (8.0, (412.0, 296.0)),
    "epochs": (30, (907, 680)),
    "batch_size": (128, 32),
    "lr": (2e-3, 1e-5),
    "halving_epochs": (0, (136, 272)),
    "attribute_decay": (0.0, 1e-5),
    "hidden_size": (512, (1200, 400)),
    "attribute_width": (1.0, (1.0, 1024 / 400)),
    "negatives": (15, 31),
    "relation_loss": ("cross-entropy", "squared"),
}


class RelationNetParams(NetworkParams):
    """Holds the parameters of the relation network and its loss."""

    hidden_size: PositiveInt
    """The width of the networks."""
    attribute_width: PositiveFloat
    """Times `hidden_size`, the width of the network that embeds the attributes."""
    attribute_decay: NonNegativeFloat
    """That network's weight decay."""
    halving_epochs: NonNegativeInt
    """The epochs after which the learning rate halves, again and again. 0 is never."""
    negatives: PositiveInt
    """The number of other classes that each image meets."""
    relation_loss: Literal["squared", "cross-entropy"]
    """The authors' `squared` error, or `cross-entropy` over those classes."""


class Relation(nn.Module):
    """Scores each pair of an image and a class. It projects each of the two only once."""

    def __init__(self, features: int, attributes: int, width: int, embedding_width: int) -> None:
        super().__init__()
        self.from_x = nn.Linear(features, width)
        self.from_y = nn.Sequential(
            perceptron(attributes, embedding_width, features),
            nn.ReLU(),
            nn.Linear(features, width, bias=False),
        )
        self.output = nn.Linear(width, 1)

    def forward(self, from_x: Tensor, from_y: Tensor) -> Tensor:
        """Logits of shape (images, classes)."""
        return self.output.forward((from_x[:, None] + from_y).relu_()).squeeze(-1)


class RelationNet(FeatureMethod[RelationNetParams]):
    """Names the class whose attributes score highest beside the image."""

    name = "relation-net"
    version = 2
    params_type = RelationNetParams
    stages = ("relation", "relation")
    recipe_table, recipe_datasets = _RECIPES, DATASETS
    takes_new_classes = True
    default_space: ClassVar = {
        "epochs": [30, 60],
        "lr": {"low": 1e-5, "high": 5e-3, "log": True},
        "attribute_scale": {"low": 1, "high": 16, "log": True},
    }

    lr: Tensor

    def __init__(self, params: RelationNetParams, shape: Shape) -> None:
        super().__init__(params, shape)
        widths = params.hidden_size, max(1, round(params.attribute_width * params.hidden_size))
        self.relation = Relation(self.size, shape.attributes, *widths)
        self.register_buffer("lr", torch.tensor(params.lr), persistent=False)

    def learners(self) -> dict[str, Learner]:
        relation, (embedding, _, from_y) = self.relation, self.relation.from_y
        rest = nn.ModuleList([relation.from_x, from_y, relation.output])
        return {
            "relation": Learner(rest, self.lr, 0.9),
            "embedding": Learner(embedding, self.lr, 0.9, l2=self.params.attribute_decay),
        }

    def phases(self) -> dict[str, Phase]:
        return {STEP: Phase(("relation", "embedding"), self._terms)}

    def begin_epoch(self, epoch: int) -> list[str]:
        p = self.params
        self.lr.fill_(p.lr * 0.5 ** (epoch // p.halving_epochs if p.halving_epochs else 0))
        return super().begin_epoch(epoch)

    def step(self, kind: str, x: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        rows = draws.rows(len(x))
        rivals = draws.rivals(labels[rows], self.shape.seen, self.params.negatives)
        updater.update(STEP, x[rows], rivals)

    def _terms(self, x: Tensor, rivals: Tensor) -> dict[str, Tensor]:
        relation, seen = self.relation, self.table[: self.shape.seen]
        logits = relation(relation.from_x(x), F.embedding(rivals, relation.from_y(seen)))
        if self.params.relation_loss == "squared":
            return {"loss": F.mse_loss(logits.sigmoid(), (rivals == rivals[:, :1]).to(x.dtype))}
        return {"loss": -logits.log_softmax(1)[:, 0].mean()}

    def place_classes(self, added: Tensor, generator: torch.Generator) -> None:
        self.attributes[-len(added) :] = added

    def judge(self, x: Tensor) -> Verdict:
        from_x, from_y = self.relation.from_x(x), self.relation.from_y(self.table)
        # Filled in place: a list of small results would pin each freed block, and so all of them.
        logits = x.new_empty(len(from_y), len(x))
        for into, some in zip(*(t.split(CLASSES_AT_ONCE) for t in (logits, from_y)), strict=True):
            into.copy_(self.relation(from_x, some).T)
        return self.verdict_from(logits.T)
