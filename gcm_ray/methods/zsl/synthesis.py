"""Trains softmax classifiers on real seen features and generated unseen ones."""

import torch
from torch import Tensor, nn

from gcm_ray.methods.training_set import Shape
from gcm_ray.methods.zsl.vaegan import VaeganParams
from gcm_ray.models.draws import normal
from gcm_ray.models.gcm import Gcm, sample
from gcm_ray.models.softmax import Fitting, Softmax

CHUNK = 4096

Posterior = tuple[Tensor, Tensor]  # One image's z: its mean and log variance, by unseen class.


class Synthesiser:
    """Generates unseen classes' features, and extends features by the decoder's layers."""

    def __init__(self, gcm: Gcm, params: VaeganParams, shape: Shape) -> None:
        self.gcm, self.params, self.shape = gcm, params, shape
        self.size = gcm.anchors.shape[1] + shape.attributes + params.hidden_size

    def extend(self, x: Tensor) -> Tensor:
        return torch.cat([self.gcm.decoder.extend(rows) for rows in x.split(CHUNK)])

    def unseen_labels(self, per_class: int) -> Tensor:
        classes = torch.arange(self.shape.seen, self.shape.classes, device=self.gcm.table.device)
        return classes.repeat_interleave(per_class)

    def generate(
        self, labels: Tensor, generator: torch.Generator, of: Posterior | None = None
    ) -> Tensor:
        """Returns extended features, with z from the prior or from the posterior `of` one image."""
        gcm, device = self.gcm, labels.device
        z = normal(generator, len(labels), self.params.latent_size).to(device)
        if of is not None:
            places = labels - self.shape.seen
            mean, log_variance = (part.expand(self.shape.unseen, -1)[places] for part in of)
            z = sample(mean, log_variance, z)
        features = z.new_empty(len(labels), self.size)
        chunks = (tensor.split(CHUNK) for tensor in (features, z, labels))
        for into, latent, wanted in zip(*chunks, strict=True):
            x = gcm.generate(latent, wanted, self.params.synthesis_weight)
            if self.params.synthesis_noise:
                x += self.params.synthesis_noise * normal(generator, *x.shape).to(device)
            into.copy_(gcm.decoder.extend(x))
        return features

    def fit_joint(
        self,
        softmax: Softmax,
        extended: Tensor,
        labels: Tensor,
        generator: torch.Generator,
        of: Posterior | None = None,
    ) -> None:
        """Fit one classifier over all classes."""
        p = self.params
        every = torch.cat([labels, self.unseen_labels(p.synthetic_per_class)])

        def features_of(rows: Tensor) -> Tensor:
            is_real = rows < len(labels)
            fake = self.generate(every[rows[~is_real]], generator, of)
            return torch.cat([extended[rows[is_real]], fake])

        how = Fitting(p.classifier_epochs, p.synthetic_per_class, p.classifier_lr)
        softmax.fit_generated(features_of, every, self.shape.unseen, generator, how)


class SecondStage(nn.Module):
    """Names the class as the paper's stage two does: by a softmax for each side."""

    def __init__(self, synthesiser: Synthesiser) -> None:
        super().__init__()
        self.synthesiser, shape = synthesiser, synthesiser.shape
        self.seen = Softmax(synthesiser.size, shape.seen)
        self.unseen = Softmax(synthesiser.size, shape.unseen)

    def fit(self, extended: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        p = self.synthesiser.params
        self.seen.fit(
            extended, labels, generator, Fitting(p.seen_epochs, p.seen_batch_size, p.seen_lr)
        )
        self.fit_unseen(generator)

    def fit_unseen(self, generator: torch.Generator) -> None:
        p = self.synthesiser.params
        wanted = self.synthesiser.unseen_labels(p.unseen_synthetic_per_class)
        self.unseen.fit_generated(
            lambda rows: self.synthesiser.generate(wanted[rows], generator),
            wanted - self.seen.out_features,
            self.unseen.out_features,
            generator,
            Fitting(p.unseen_epochs, p.unseen_batch_size, p.unseen_lr, p.unseen_beta1),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Returns each class's logit. Only those of one side compare."""
        extended = self.synthesiser.extend(x)
        return torch.cat([self.seen(extended), self.unseen(extended)], dim=1)
