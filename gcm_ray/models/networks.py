"""Defines TF-VAEGAN's five networks (Narayan et al., ECCV 2020), which the GCM reuses."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SLOPE = 0.2
INITIAL_STD = 0.02


class Dense(nn.Linear):
    """Starts as a linear layer of zeros, so that only `initialise` draws weights, from a seed."""

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.zeros_(parameter)


def initialise(module: nn.Module, generator: torch.Generator) -> None:
    for layer in module.modules():
        if isinstance(layer, Dense):
            nn.init.normal_(layer.weight, std=INITIAL_STD, generator=generator)


def activate(x: Tensor) -> Tensor:
    return F.leaky_relu(x, SLOPE)


def perceptron(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))


class Encoder(nn.Module):
    """Infers z from x, and optionally from y."""

    def __init__(self, features: int, attributes: int, width: int, latent: int) -> None:
        """With `attributes` of 0 it does not see the class."""
        super().__init__()
        self.from_x = Dense(features, width)
        self.from_y = Dense(attributes, width, bias=False) if attributes else None
        self.narrow = Dense(width, 2 * latent)
        self.heads = Dense(2 * latent, 2 * latent)

    def forward(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and log variance of z."""
        hidden = self.from_x(x) if self.from_y is None else self.from_x(x) + self.from_y(y)
        mean, log_variance = self.heads(activate(self.narrow(activate(hidden)))).chunk(2, dim=-1)
        return mean, log_variance


class Generator(nn.Module):
    """Generates x from z and y, through a hidden layer that feedback may add to."""

    def __init__(self, features: int, attributes: int, width: int, latent: int) -> None:
        super().__init__()
        self.from_z = Dense(latent, width)
        self.from_y = Dense(attributes, width, bias=False)
        self.output = Dense(width, features)

    def hidden(self, z: Tensor, classes: Tensor, table: Tensor) -> Tensor:
        if classes.numel() > len(table):  # Then it is cheaper to project each class once.
            return activate(self.from_z(z) + F.embedding(classes, self.from_y(table)))
        return activate(self.from_z(z) + self.from_y(table[classes]))


class Critic(nn.Module):
    """Scores how real x looks for its y."""

    def __init__(self, features: int, attributes: int, width: int) -> None:
        super().__init__()
        self.from_x = Dense(features, width, bias=False)
        self.from_y = Dense(attributes, width)
        self.output = Dense(width, 1, bias=False)  # A bias would cancel out of every loss.

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self._score(self.from_x(x) + self.from_y(y))

    def _score(self, preactivation: Tensor) -> Tensor:
        return F.linear(activate(preactivation), self.output.weight).squeeze(-1)

    def compare(self, real: Tensor, fake: Tensor, y: Tensor, mix: Tensor) -> tuple[Tensor, Tensor]:
        """D(real) − D(fake), and ∇D at mix·real + (1 − mix)·fake.

        With one piecewise-linear hidden layer, the mixture's preactivation is the mixture of the
        preactivations and the gradient has a closed form. That saves a forward pass and the
        double backward.
        """
        both = self.from_x(torch.stack([real, fake])) + self.from_y(y)
        scores = self._score(both)
        slopes = torch.where(torch.lerp(both[1], both[0], mix).detach() > 0, 1.0, SLOPE)
        return scores[0] - scores[1], (slopes * self.output.weight) @ self.from_x.weight


class AttributeDecoder(nn.Module):
    """Reads a class's attributes back from x."""

    def __init__(self, features: int, attributes: int, width: int) -> None:
        super().__init__()
        self.from_x = Dense(features, width)
        self.output = Dense(width, attributes)

    def hidden(self, x: Tensor) -> Tensor:
        return activate(self.from_x(x))

    def attributes(self, hidden: Tensor) -> Tensor:
        return F.normalize(self.output(hidden), dim=-1)

    def forward(self, x: Tensor) -> Tensor:
        return self.attributes(self.hidden(x))

    def extend(self, x: Tensor) -> Tensor:
        """What TF-VAEGAN's classifiers read: x, its decoded attributes and the hidden layer."""
        hidden = self.hidden(x)
        return torch.cat([x, self.attributes(hidden), hidden], dim=-1)


class Feedback(nn.Module):
    """Turns the decoder's hidden layer into a correction for the generator's."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = Dense(width, width)
        self.second = Dense(width, width)

    def forward(self, hidden: Tensor) -> Tensor:
        return activate(self.second(activate(self.first(hidden))))
