"""Defines the Generative Causal Model: x from a sample attribute z and a class attribute y."""

import torch
from torch import Tensor, nn

from gcm_ray.models.networks import AttributeDecoder, Critic, Encoder, Feedback, Generator


class Gcm(nn.Module):
    """Joins the five networks. `bounded` features lie in [0, 1], and come through a sigmoid."""

    table: Tensor  # The y that the networks see, by class.
    anchors: Tensor  # Added to the generator's output, by class.

    def __init__(
        self,
        *,
        features: int,
        attributes: int,
        classes: int,
        width: int,
        latent: int,
        encoder_sees_class: bool,
        bounded: bool,
    ) -> None:
        super().__init__()
        self.bounded = bounded
        self.encoder = Encoder(features, attributes if encoder_sees_class else 0, width, latent)
        self.generator = Generator(features, attributes, width, latent)
        self.critic = Critic(features, attributes, width)
        self.decoder = AttributeDecoder(features, attributes, width)
        self.feedback = Feedback(width)
        self.register_buffer("table", torch.zeros(classes, attributes))
        self.register_buffer("anchors", torch.zeros(classes, features))

    def anchor_at(self, prototypes: Tensor) -> None:
        """Have the generator learn only how an image departs from its class's prototype.

        The prototypes are those of the last classes.
        """
        anchors = prototypes.logit(eps=1e-4) if self.bounded else prototypes
        self.anchors[-len(anchors) :] = anchors

    def encode(self, x: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        return self.encoder.forward(x, self.table[classes])

    def logits(self, z: Tensor, classes: Tensor, feedback_weight: float) -> Tensor:
        """The generator's output before `squash`. `z` and `classes` broadcast."""
        hidden = self.generator.hidden(z, classes, self.table)
        anchors = self.anchors[classes]
        if feedback_weight:
            with torch.no_grad():  # The method detaches this, so the first pass needs no graph.
                decoded = self.decoder.hidden(self.squash(self.generator.output(hidden) + anchors))
            hidden = hidden.add(self.feedback(decoded), alpha=feedback_weight)
        return anchors + self.generator.output.forward(hidden)

    def squash(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.bounded else logits

    def generate(self, z: Tensor, classes: Tensor, feedback_weight: float) -> Tensor:
        return self.squash(self.logits(z, classes, feedback_weight))


def sample(mean: Tensor, log_variance: Tensor, noise: Tensor) -> Tensor:
    return torch.addcmul(mean, noise, (0.5 * log_variance).exp())
