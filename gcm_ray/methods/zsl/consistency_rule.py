"""Fits the classifier that the paper's Consistency Rule needs for each image.

That classifier depends on the image only through its z. So images whose z are alike may share one,
which is ours.
"""

from collections.abc import Iterator
from functools import cache

import torch
from torch import Tensor, nn

from gcm_ray.methods.zsl.synthesis import Posterior, Synthesiser
from gcm_ray.models.clusters import cluster_means, k_means
from gcm_ray.models.prototypes import squared_distances
from gcm_ray.models.softmax import Softmax

ALIKE = 0.05  # Nats, from an image's posterior to its group's.
GROUPED_IMAGES = 4096


class Groups(nn.Module):
    """Groups the training images' posteriors: as few as make them alike, up to `most`."""

    unit: Tensor  # The usual standard deviation of each number of z.
    means: Tensor
    variances: Tensor  # Of the group's whole posterior.
    count: Tensor

    def __init__(self, most: int, shape: tuple[int, int]) -> None:
        super().__init__()
        self._shape, size = shape, shape[0] * shape[1]
        self.register_buffer("unit", torch.ones(size))
        self.register_buffer("means", torch.zeros(most, size))
        self.register_buffer("variances", torch.ones(most, size))
        self.register_buffer("count", torch.tensor(1))

    def fit(self, z: Posterior) -> None:
        means, variances, count = z[0].flatten(1), z[1].flatten(1).exp(), 1
        self.unit.copy_(variances.mean(0).sqrt())
        while True:
            self.means[:count] = centres = k_means(means / self.unit, count) * self.unit
            self.count.fill_(count)
            gaps = means - centres[groups := self.of(z)]
            if count == len(self.means) or (gaps / self.unit).square().sum(1).mean() < 2 * ALIKE:
                break
            count = min(2 * count, len(self.means))
        usual = self.unit.square().expand(count, -1)
        self.variances[:count] = cluster_means(variances + gaps.square(), groups, usual)

    def of(self, z: Posterior) -> Tensor:
        points, centres = z[0].flatten(1), self.means[: int(self.count)]
        return squared_distances(points / self.unit, centres / self.unit).argmin(1)

    def posterior(self, group: int) -> Posterior:
        return self.means[group].view(self._shape), self.variances[group].log().view(self._shape)


class LiteralGate(nn.Module):
    """Keeps the training features, against which each image's counterfactuals are set."""

    real: Tensor
    labels: Tensor
    seed: Tensor

    def __init__(self, synthesiser: Synthesiser, groups: int) -> None:
        """With no `groups`, each image has a classifier of its own."""
        super().__init__()
        classes = 1 if synthesiser.gcm.encoder.from_y is None else synthesiser.shape.unseen
        self.groups = Groups(groups, (classes, synthesiser.params.latent_size)) if groups else None
        # Each is made when an image first needs it.
        self._fitted: dict[tuple[int | None, torch.device], Softmax] = {}
        self.synthesiser, images = synthesiser, synthesiser.shape.images
        self.register_buffer("real", torch.zeros(images, synthesiser.gcm.anchors.shape[1]))
        self.register_buffer("labels", torch.zeros(images, dtype=torch.int64))
        self.register_buffer("seed", torch.tensor(0))

    def fit(self, x: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        self.real.copy_(x)
        self.labels.copy_(labels)
        self.seed.fill_(generator.initial_seed())
        self.fit_groups()

    def fit_groups(self) -> None:
        self._fitted.clear()
        if self.groups is not None:
            self.groups.fit(self.posteriors(self.real[:: -(-len(self.real) // GROUPED_IMAGES)]))

    def posteriors(self, x: Tensor) -> Posterior:
        """Returns each image's z: for each unseen class, if the encoder sees the class."""
        shape = self.synthesiser.shape
        classes = torch.arange(shape.seen, shape.classes, device=x.device)
        return self.synthesiser.gcm.encode(x[:, None], classes)

    def classifiers(self, z: Posterior | None) -> Iterator[tuple[Tensor | slice, Softmax]]:
        """Yields some of the images' rows with their classifier. With None, z is the prior's."""
        seen_features = cache(lambda: self.synthesiser.extend(self.real))

        def shared(group: int | None, posterior: Posterior | None) -> Softmax:
            if (key := (group, self.real.device)) not in self._fitted:
                self._fitted[key] = self.fit_classifier(seen_features(), posterior)
            return self._fitted[key]

        if z is None:
            yield slice(None), shared(None, None)
        elif self.groups is None:
            for row, own in enumerate(zip(*z, strict=True)):
                yield slice(row, row + 1), self.fit_classifier(seen_features(), own)
        else:
            groups = self.groups.of(z)
            for group in groups.unique().tolist():
                yield groups == group, shared(group, self.groups.posterior(group))

    def fit_classifier(
        self, seen_features: Tensor, counterfactuals_of: Posterior | None
    ) -> Softmax:
        """Returns a softmax over all classes, which learns the unseen from counterfactuals.

        With None, it learns them from the prior's draws.
        """
        synthesiser, device = self.synthesiser, seen_features.device
        softmax = Softmax(synthesiser.size, synthesiser.shape.classes, device=device)
        # Every image gets the same noise, so its place in the batch changes nothing.
        generator = torch.Generator(device).manual_seed(int(self.seed))
        synthesiser.fit_joint(softmax, seen_features, self.labels, generator, counterfactuals_of)
        return softmax


def margin_of(logits: Tensor, seen: int, top: int) -> Tensor:
    """Returns the mean of the `top` best seen logits, less that of the unseen ones."""
    of_seen, of_unseen = (
        side.topk(min(top, side.shape[1])).values.mean(1)
        for side in (logits[:, :seen], logits[:, seen:])
    )
    return of_seen - of_unseen
