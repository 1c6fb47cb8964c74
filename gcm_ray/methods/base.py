"""Defines the interface between a method and the loop that trains it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar, Generic, Literal, NamedTuple, Protocol, TypeVar

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from gcm_ray.data.dataset import Form
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.models.draws import Draws
from gcm_ray.values import Value

Recipe = Literal["fast", "paper"]
_Cell = Value | tuple[Value, ...]  # For every data set, or for each of `Method.recipe_datasets`.
RecipeTable = dict[str, tuple[_Cell, _Cell]]  # Each parameter's `fast` and `paper` values.


class Params(BaseModel):
    """Holds a method's parameters. The docstring under a field is its line of help."""

    model_config = ConfigDict(
        extra="forbid", strict=True, frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    # A parameter has no effect when all the switches listed for it hold these values.
    idle_when: ClassVar[dict[str, dict[str, Value]]] = {}
    # The parameters that change neither `embed` nor what the learners learn. One training is scored
    # with many values of them.
    after_training: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    def is_idle(cls, name: str, values: Mapping[str, Value]) -> bool:
        switches = cls.idle_when.get(name)
        return switches is not None and all(values.get(s) == off for s, off in switches.items())

    @property
    def conflict(self) -> str:
        """Says why these values, each of which is allowed, do not go together, if they do not."""
        return ""

    @property
    def needs_texts(self) -> bool:
        """Whether only a data set with text vectors will do."""
        return False

    @property
    def why_no_unlabelled(self) -> str:
        """What keeps a method that has `use_unlabelled` from it with these values, if anything."""
        return ""

    @property
    def schedule(self) -> "Schedule":
        return Schedule()


class Schedule(NamedTuple):
    """Tells the loop and the pruning how long a method trains."""

    epochs: int = 0
    warmup: int = 0  # Epochs after which a score still says too little to prune by.
    batch_size: int = 0


class Verdict(NamedTuple):
    """Gives each image a margin, where higher means seen, and the best class of each side."""

    margin: Tensor
    seen_class: Tensor
    unseen_class: Tensor
    margin_alone: Tensor | None = None  # See `Method.alone`.
    scores: Tensor | None = None  # By class. They rank each side's classes, for `predict --top`.


class Explanation(NamedTuple):
    """Shows how a causal model accounts for some images, for the diagnostics."""

    z: Tensor  # Its mean.
    kl: Tensor  # Of z from its prior, in nats per image.
    distances: Tensor  # From each image to its counterfactual for each class.


class Learner(NamedTuple):
    """Pairs a network with its Adam settings. Its `kernels` learn by Muon, with this `decay`."""

    network: nn.Module
    lr: float | Tensor  # A tensor, for a schedule that changes it in place.
    beta1: float
    kernels: Sequence[Tensor] = ()
    decay: float = 0.0
    l2: float = 0.0  # Adam's own weight decay.
    amsgrad: bool = False


@dataclass(frozen=True)
class Phase:
    """Describes one kind of update. `terms` gives the "loss" to minimise and any figures to log.

    Each is a mean over the batch. A tensor of several numbers is only handed back to `step`.
    """

    learners: tuple[str, ...]
    terms: Callable[..., dict[str, Tensor]]


class Updater(Protocol):
    """Takes the gradient steps that a method's `step` asks for, on one worker or on several."""

    def update(self, phase: str, *inputs: Any) -> dict[str, Tensor]:
        """Run a phase on this worker's inputs, step its learners and return its terms."""

    def whole_batch(self, term: Tensor) -> Tensor:
        """A mean over this worker's images, as the mean over every worker's."""


P = TypeVar("P", bound=Params)
T = TypeVar("T")
# What `Method.once` has computed, with its input, which keeps that tensor's id from being reused.
Memo = dict[tuple[int, Hashable], tuple[Tensor, Any]]


class Method(nn.Module, ABC, Generic[P]):
    """Trains and judges. The loop calls `prepare`, `step` (if it has epochs), `fit`, `judge`.

    Its state dict holds all that `judge` needs. Classes are numbered with the seen ones first.
    """

    task: ClassVar[str] = "zsl"
    reads: ClassVar[Form | None] = None  # None for the form that its task usually has.
    name: ClassVar[str]
    version: ClassVar[int] = 1  # Raised whenever the same parameters would give another result.
    params_type: ClassVar[type[Params]]
    recipe_table: ClassVar[RecipeTable] = {}  # Or else override `recipe`.
    recipe_datasets: ClassVar[tuple[str, ...]] = ()
    default_space: ClassVar[dict[str, Any]] = {}  # As in a spec's `search`.
    alone: ClassVar[str] = ""  # Names a part of the margin that gets its own row in the tables.
    has_counterfactuals: ClassVar[bool] = False  # Then `without_counterfactuals` gets a row too.
    has_cheap_scorings: ClassVar[bool] = False  # Beside a training. Then trial 1 tries many.
    min_folds: ClassVar[int] = 1  # No trial or scoring is dropped for its score on fewer.
    trained_as: ClassVar[str] = ""  # Methods with the same name here differ only after training.
    takes_new_classes: ClassVar[bool] = False  # Through `place_classes`. It is not inherited.
    why_no_new_classes: ClassVar[str] = "its class does not set `takes_new_classes`"

    def __init__(self, params: P, shape: Shape) -> None:
        super().__init__()
        self.params, self.shape = params, shape
        self.memo: Memo | None = None  # Shared by the scorings of one training.

    def once(self, x: Tensor, name: Hashable, compute: Callable[[], T]) -> T:
        """Returns `compute()`, which the scorings of one training share for this very tensor.

        `name` must hold the value of any `after_training` parameter that it reads.
        """
        if self.memo is None:
            return compute()
        if (key := (id(x), name)) not in self.memo:
            self.memo[key] = x, compute()
        result: T = self.memo[key][1]
        return result

    def embedded(self, features: Tensor) -> Tensor:
        return self.once(features, "embed", lambda: self.embed(features))

    def for_judging(self, features: Tensor) -> Tensor:
        """Raw features, as the `x` of `judge`, which may need more than training does."""
        return self.embedded(features)

    @property
    def device(self) -> torch.device:
        return next(chain(self.buffers(), self.parameters(), [torch.empty(0)])).device

    @classmethod
    def recipe(cls, recipe: Recipe, dataset: str) -> dict[str, Value]:
        """Returns a value for every parameter. A data set that is not listed gets the first's."""
        names, fields = [*map(str.casefold, cls.recipe_datasets)], cls.params_type.model_fields
        column = names.index(dataset.casefold()) if dataset.casefold() in names else 0
        cells = {n: row[recipe == "paper"] for n, row in cls.recipe_table.items() if n in fields}
        by_data = {name: c if isinstance(c, tuple) else (c,) for name, c in cells.items()}
        return {name: c[column if column < len(c) else 0] for name, c in by_data.items()}

    @classmethod
    def closed_form(cls, values: Mapping[str, Value]) -> "type[Method[Any]] | None":
        """Given these fixed values, the method that can search some parameters with no network."""
        return None

    @property
    @abstractmethod
    def stages(self) -> tuple[str, str]:
        """The gate's and the second stage's names, for the tables."""

    @abstractmethod
    def prepare(self, train: TrainingSet) -> None:
        """Fit what has a closed form."""

    @abstractmethod
    def embed(self, features: Tensor) -> Tensor:
        """Raw features, as the `x` that the other methods take."""

    def learners(self) -> dict[str, Learner]:
        return {}

    def phases(self) -> dict[str, Phase]:
        return {}

    def begin_epoch(self, epoch: int) -> list[str]:
        """The kind of each of the epoch's steps."""
        return []

    def step(self, kind: str, x: Tensor, labels: Tensor, draws: Draws, updater: Updater) -> None:
        """One step on batches of the training images.

        On CUDA it is recorded once per kind and replayed. So it may not read a tensor's value, and
        whatever changes between steps must be a tensor that is changed in place.
        """

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        """Fit the classifiers that sit on the trained networks. Training may go on afterwards."""

    @abstractmethod
    def judge(self, x: Tensor) -> Verdict:
        """An image's verdict does not depend on the others in `x`."""

    def work_groups(self, features: Tensor) -> Tensor | None:
        """Numbers the images whose verdicts share costly work alike, for one worker to judge."""
        return None

    def second_stage(self, x: Tensor) -> tuple[Tensor, Tensor] | None:
        """The seen and unseen class behind another method's gate, if they are not `judge`'s."""
        return None

    def second_scores(self, x: Tensor) -> Tensor | None:
        """The scores by which `second_stage` ranks each side's classes."""
        return None

    def place_classes(self, added: Tensor, generator: torch.Generator) -> None:
        """Take the last classes' attributes, in a copy whose tensors have grown by their rows."""
        raise NotImplementedError

    def use_unlabelled(self, x: Tensor) -> None:
        """Change the unseen side alone, to suit these images. It is called on a copy."""
        raise NotImplementedError

    def without_counterfactuals(self, x: Tensor) -> Verdict:
        """The verdict of the same trained model, if it may not infer z from the image."""
        raise NotImplementedError

    @staticmethod
    def stages_without(gate: str, stage_two: str) -> tuple[str, str]:
        """That verdict's `stages`, given those of the whole."""
        return gate, stage_two

    def counterfactuals(self, features: Tensor, classes: int) -> Tensor | None:
        """If they can be looked at: each image, then its counterfactuals for the first classes."""
        return None

    def explain(self, x: Tensor, labels: Tensor, classes: int) -> Explanation | None:
        """Accounts for x, if the method has a z. The distances are for the first `classes`."""
        return None

    def verdict_from(self, logits: Tensor) -> Verdict:
        """Returns a plain classifier's verdict: the best seen logit minus the best unseen one."""
        seen, unseen = logits[:, : self.shape.seen].max(1), logits[:, self.shape.seen :].max(1)
        classes = seen.indices, unseen.indices + self.shape.seen
        return Verdict(seen.values - unseen.values, *classes, scores=logits)
