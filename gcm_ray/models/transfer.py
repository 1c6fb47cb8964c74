"""Moves real images' z to other classes, and scores an image by its likeness to the results.

In whitened space, a training image's z is its residual rᵢ from its class's mean, and its
counterfactual for class c is P_c + rᵢ. All residuals get their mean length, or the longest would
rule the sums. For d = x − P_c:

    kᵢ = exp(α·d·rᵢ)                              x's likeness to that counterfactual
    u_ci ∝ exp(cos(P_c, mean of i's class) / T)   images of similar classes count for more
    term = log Σᵢ u_ci kᵢ − log meanᵢ kᵢ

Whitening has removed what z does to every class alike, so the term holds only the rest.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gcm_ray.models.features import class_means

MAX_IMAGES = 8192
SPREAD_IMAGES = 512
CLASSES_AT_ONCE = 512


class ResidualTransfer(nn.Module):
    """Keeps a sample of the residuals. α is `sharpness` over the spread of their products."""

    residuals: Tensor
    labels: Tensor
    means: Tensor
    spread: Tensor  # The root mean square of rᵢ·rⱼ, which is that of a squared distance too.

    def __init__(
        self, images: int, size: int, seen: int, sharpness: float, temperature: float
    ) -> None:
        super().__init__()
        self.sharpness, self.temperature, rows = sharpness, temperature, min(images, MAX_IMAGES)
        self.register_buffer("residuals", torch.zeros(rows, size))
        self.register_buffer("labels", torch.zeros(rows, dtype=torch.int64))
        self.register_buffer("means", torch.zeros(seen, size))
        self.register_buffer("spread", torch.tensor(1.0))

    def fit(self, x: Tensor, labels: Tensor) -> None:
        rows = torch.arange(len(self.labels), device=x.device) * len(x) // len(self.labels)
        self.means.copy_(class_means(x, labels, len(self.means)))
        self.labels.copy_(labels[rows])
        residuals = x[rows] - self.means[self.labels]
        self.residuals.copy_(F.normalize(residuals) * residuals.norm(dim=1).mean())
        some = self.residuals[:: -(-len(rows) // SPREAD_IMAGES)]
        products = (some @ some.T).fill_diagonal_(0)
        self.spread.copy_(products.square().mean().sqrt().clamp(min=1e-6))

    def forward(self, x: Tensor, centres: Tensor, labels: Tensor | None = None) -> Tensor:
        """Returns the term of each image and centre, in the units of a squared distance.

        Training images come with their `labels`, and each one's own residual is left out.
        """
        alpha = self.sharpness / self.spread
        of_x = alpha * x @ self.residuals.T
        if labels is not None:
            cosines = F.normalize(x - self.means[labels]) @ F.normalize(self.residuals).T
            of_x.masked_fill_(cosines > 0.9999, -1e4)
        of_x, terms = of_x.softmax(1), []
        for some in centres.split(CLASSES_AT_ONCE):
            of_centre = (-alpha * some @ self.residuals.T).softmax(1)
            likeness = F.normalize(some) @ F.normalize(self.means).T
            shares = (likeness[:, self.labels] / self.temperature).softmax(1) * len(self.labels)
            weighted, plain = (
                (of_x @ each.T).clamp(min=1e-30) for each in (of_centre * shares, of_centre)
            )
            terms.append((weighted / plain).log())
        return torch.cat(terms, dim=1) / alpha
