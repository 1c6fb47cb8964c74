"""Computes the terms of L = L_Z + ν·L_Y + ρ·L_F, each as a mean over a batch."""

import torch.nn.functional as F
from torch import Tensor


def logged(loss: Tensor, **terms: Tensor | float) -> dict[str, Tensor]:
    """Returns a phase's result. A term that was switched off is a plain 0, and is left out."""
    return {"loss": loss} | {name: t for name, t in terms.items() if isinstance(t, Tensor)}


def reconstruction(logits: Tensor, target: Tensor, *, bounded: bool) -> Tensor:
    """Summed over dimensions: cross-entropy, or for whitened features a unit Gaussian's loss."""
    if bounded:  # Only the with-logits form accepts a noisy target outside [0, 1].
        return F.binary_cross_entropy_with_logits(logits, target, reduction="sum") / len(target)
    return F.mse_loss(logits, target, reduction="sum") / (2 * len(target))


def kl_from_prior(mean: Tensor, log_variance: Tensor) -> Tensor:
    return 0.5 * (mean.square() + log_variance.exp() - log_variance - 1).sum(-1).mean()


def kl_between(
    mean: Tensor, variance: Tensor, prior_mean: Tensor, prior_variance: Tensor | float
) -> Tensor:
    """As `kl_from_prior`, after the change of variables that makes the prior standard."""
    standardised = (mean - prior_mean) / prior_variance**0.5
    return kl_from_prior(standardised.flatten(1), (variance / prior_variance).log().flatten(1))


def contrastive(x: Tensor, counterfactuals: Tensor, temperature: float) -> Tensor:
    """L_Y, for counterfactuals of shape (images, classes, features) with the true class first."""
    logits = -temperature * (counterfactuals - x[:, None]).square().mean(-1)
    return -logits.log_softmax(1)[:, 0].mean()


def critic_terms(
    gap: Tensor, gradient: Tensor, rho: float, gp_lambda: Tensor | float
) -> dict[str, Tensor]:
    """The critic's side of L_F, from `Critic.compare`."""
    wasserstein, penalty = gap.mean(), (gradient.norm(dim=-1) - 1).square().mean()
    loss = rho * (gp_lambda * penalty - wasserstein)
    return {"loss": loss, "wasserstein": wasserstein, "penalty": penalty}


def attribute_error(decoded: Tensor, attributes: Tensor) -> Tensor:
    """Σ|e|³ / ‖e‖₂."""
    error = decoded - attributes
    return (error.square() * F.normalize(error, dim=-1).abs()).sum(-1).mean()
