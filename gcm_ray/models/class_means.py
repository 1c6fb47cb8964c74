"""Corrects whitened class means for the number of images that estimated them.

The mean of n images has an expected squared error of V / n, where V is the expected squared
distance of a new image from its class's true mean. Without a correction, a small class scores its
own new images lower than a large class does. So does a class that lost an image to a calibration
fold, which would bias the threshold.
"""

import torch
from torch import Tensor

MIN_BETWEEN_FRACTION = 0.05  # Of the means' observed variance, that is attributed to the classes.


def estimate_residual_variance(x: Tensor, labels: Tensor, means: Tensor) -> Tensor:
    """Returns V by leave-one-out, in closed form (Sherman–Morrison), as a scalar.

    Whitening shrinks the residuals that it was fitted on, so their own variance is far below V
    when there are fewer images than dimensions.

    Args:
        x: The whitened training features, of shape (image_count, size).
        labels: Their classes, of shape (image_count,).
        means: The classes' means, of shape (class_count, size).
    """
    sizes = labels.bincount()[labels]
    squares = (x - means[labels]).square().sum(1)
    leverages = (squares * sizes / (sizes - 1))[sizes > 1] / len(x)
    variance = len(x) * (leverages / (1 - leverages).clamp(min=1e-3)).mean()
    # With one image a class it is NaN, and whitening has given each dimension a variance near 1.
    return torch.where(variance > 1e-6, variance, x.shape[1])


def shrink_means(means: Tensor, class_sizes: Tensor, residual_variance: Tensor) -> Tensor:
    """Moves each mean toward the centre of all, by its reliability relative to the largest class's.

    A mean's reliability is B / (B + V / n), where B is the variance of the true means. Classes of
    equal size keep their means.
    """
    centre = means.mean(0)
    noise = residual_variance / class_sizes
    observed = (means - centre).square().sum() / (len(means) - 1)
    between = torch.maximum(observed - noise.mean(), MIN_BETWEEN_FRACTION * observed)
    reliability = (between + noise.min()) / (between + noise)
    return centre.lerp(means, reliability[:, None])
