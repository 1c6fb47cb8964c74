"""Made-up data of the benchmarks' true shapes."""

from dataclasses import replace

import numpy as np
import torch

from gcm_ray.data.dataset import Development, Inputs, Samples
from gcm_ray.data.formats.attribute_units import class_vectors
from gcm_ray.data.images import image_dataset, image_samples
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.tasks import find_task

# Training images, attributes, seen classes and unseen classes.
SHAPES = {
    "CUB": (7057, 312, 150, 50),
    "AWA2": (23527, 85, 40, 10),
    "SUN": (10320, 102, 645, 72),
    "APY": (5932, 64, 20, 12),
}


def made_up(images, attributes, seen, unseen, features=2048, dtype=np.float32):
    """Non-negative features that depend on the attributes, so that there is something to learn."""
    random = np.random.default_rng(0)
    table = random.random((seen + unseen, attributes)) ** 3
    table /= np.linalg.norm(table, axis=1, keepdims=True)
    labels = np.arange(images) % seen
    means = table @ random.normal(size=(attributes, features))
    x = np.maximum(0, 1 + means[labels] + 0.5 * random.normal(size=(images, features)))
    names = tuple(map(str, range(seen + unseen)))
    samples = Samples(x.astype(dtype), labels)
    return Development(samples, table.astype(dtype), names, np.arange(seen, seen + unseen))


def with_texts(data):
    """Each class also gets a text vector, which points roughly where its features lie."""
    x, labels = data.samples.features, data.samples.labels
    means = np.stack([x[labels == c].mean(0) for c in data.seen_classes]) - x.mean(0)
    texts = np.linalg.lstsq(data.attributes[data.seen_classes], means)[0]
    attributes = class_vectors(data.attributes, data.attributes @ texts)
    return replace(data, attributes=attributes.astype(x.dtype))


def made_up_features(images, classes, features, dtype=np.float32):
    """Open-set features."""
    samples = made_up(images, 5, classes, 0, features, dtype).samples
    return image_dataset(samples, samples, inputs=Inputs()).development


def made_up_images(images, classes, channels, side):
    """A pattern per class, under noise."""
    random = np.random.default_rng(0)
    labels = np.arange(images) % classes
    patterns = random.integers(0, 128, (classes, side, side, channels), dtype=np.uint8)
    noise = random.integers(0, 128, (images, side, side, channels), dtype=np.uint8)
    samples = image_samples(patterns[labels] + noise, labels)
    return image_dataset(samples, samples).development


def training_set(data, device="cpu"):
    fold = find_task("zsl" if data.attributes.size else "osr").refit_fold(data, ())
    return TrainingSet(data, fold, torch.device(device))
