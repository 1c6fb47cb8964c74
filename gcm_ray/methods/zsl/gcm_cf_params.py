"""Holds the parameters of zero-shot GCM-CF."""

from typing import ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from gcm_ray.methods.base import Schedule
from gcm_ray.methods.zsl import vaegan
from gcm_ray.methods.zsl.anchoring import (
    PrototypeParams,
)
from gcm_ray.methods.zsl.direct_gate import TransferParams
from gcm_ray.methods.zsl.vaegan import FiveNetworksParams, VaeganParams
from gcm_ray.values import Value

_NO_DIRECT_GATE: dict[str, Value] = {"gate": "literal", "stage_two": "softmax"}
_NO_SOFTMAX_GATE: dict[str, Value] = {"gate": "direct", "shortlist_by": "prototypes"}


class CausalParams(FiveNetworksParams):
    """Holds the parameters of GCM-CF's loss, beside those that it shares with TF-VAEGAN."""

    beta: NonNegativeFloat
    """β, the weight of z's KL in L_Z."""
    beta_warmup: NonNegativeInt
    """The epochs over which β rises from 0."""
    nu: NonNegativeFloat
    """ν, the weight of L_Y."""
    temperature: PositiveFloat
    """τ, which turns L_Y's mean squared distances into logits."""
    negatives: PositiveInt
    """K, the number of other classes in L_Y."""
    target_noise: NonNegativeFloat
    """The standard deviation of the noise on the reconstruction's target."""
    encoder_sees_class: bool
    """Whether z is inferred from y too, so that each counterfactual has its own."""

    idle_when: ClassVar = {
        **FiveNetworksParams.idle_when,
        "temperature": {"nu": 0},
        "negatives": {"nu": 0},
    }


class GcmCfParams(TransferParams, PrototypeParams, CausalParams, VaeganParams):
    """Adds the parameters of the anchor and of the two stages."""

    anchored: bool
    """Whether the generator learns only how an image departs from its class's prototype."""
    residual_weight: float = Field(ge=0, le=1)
    """The share of that departure that the direct gate uses. At 0 it is the closed form."""
    gate: Literal["direct", "literal"]
    """Stage one: the paper's `literal` rule, or our `direct` comparison of distances."""
    shortlist: PositiveInt
    """How many classes of each side the direct gate compares."""
    shortlist_by: Literal["softmax", "prototypes"]
    """What picks them: one `softmax`, or the distance to `prototypes` generated at z = 0."""
    top_logits: PositiveInt
    """How many of each side's best logits the literal gate averages."""
    z_groups: NonNegativeInt
    """The most classifiers that the literal gate fits, each for images of like z. 0 is one each."""
    stage_two: Literal["softmax", "counterfactual"]
    """What names the class: a `softmax` for each side, or the nearest `counterfactual`."""

    idle_when: ClassVar = {
        **CausalParams.idle_when,
        **TransferParams.idle_when,
        **{name: {"anchored": False} for name in PrototypeParams.model_fields},
        **PrototypeParams.idle_when,
        "transfer_weight": _NO_DIRECT_GATE,
        **{name: {"stage_two": "counterfactual"} for name in vaegan.STAGE_TWO},
        "residual_weight": {"anchored": False},
        "top_logits": {"gate": "direct"},
        "z_groups": {"gate": "direct"},
        "shortlist": _NO_DIRECT_GATE,
        "classifier_epochs": _NO_SOFTMAX_GATE,
        "classifier_lr": _NO_SOFTMAX_GATE,
        "synthetic_per_class": _NO_SOFTMAX_GATE,
        "synthesis_noise": _NO_SOFTMAX_GATE | {"stage_two": "counterfactual"},
    }
    after_training: ClassVar = VaeganParams.after_training | {
        *("residual_weight", "doubt", "gate", "shortlist", "shortlist_by"),
        *("top_logits", "z_groups", "stage_two", "prompted", "prompt_weight"),
        *TransferParams.model_fields,
    }

    @property
    def why_no_unlabelled(self) -> str:
        stages = self.gate, self.shortlist_by, self.stage_two
        if (
            self.anchored
            and self.components
            and stages == ("direct", "prototypes", "counterfactual")
        ):
            return ""
        return "that needs the anchor, the components and the two stages of the `fast` recipe"

    @property
    def schedule(self) -> Schedule:
        # An anchored model starts at its anchor's score. Early on, the best ones are below it.
        warmup = max(self.beta_warmup, self.epochs // 2 if self.anchored else 0)
        return Schedule(self.epochs, warmup, self.batch_size)
