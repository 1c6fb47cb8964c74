"""Implements `prompt`, an image-text model as it comes (Radford et al., ICML 2021).

logit(x, c) = cos(x, t_c), for the vector t_c of class c's text. Only ω comes from the data.
"""

import torch
from torch import Tensor

from gcm_ray.methods.base import Method, Params, Verdict
from gcm_ray.methods.training_set import Shape, TrainingSet
from gcm_ray.methods.zsl.anchoring import prompt_cosines


class PromptParams(Params):
    """Holds nothing: the prompt is the data set's."""

    @property
    def needs_texts(self) -> bool:
        return True


class Prompt(Method[PromptParams]):
    """Names the class whose text is nearest to the image."""

    name = "prompt"
    params_type = PromptParams
    stages = ("cosine", "cosine")
    takes_new_classes = True

    attributes: Tensor

    def __init__(self, params: PromptParams, shape: Shape) -> None:
        super().__init__(params, shape)
        self.register_buffer("attributes", torch.zeros(shape.classes, shape.attributes))

    def prepare(self, train: TrainingSet) -> None:
        self.attributes.copy_(train.attributes)

    def place_classes(self, added: Tensor, generator: torch.Generator) -> None:
        self.attributes[-len(added) :] = added

    def embed(self, features: Tensor) -> Tensor:
        return features

    def judge(self, x: Tensor) -> Verdict:
        return self.verdict_from(prompt_cosines(x, self.attributes))
