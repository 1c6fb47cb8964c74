"""Loads the built-in images: four sets through torchvision, and scikit-learn's `digits`."""

import http.client
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from gcm_ray.data.builtin.class_splits import CIFAR100_OFFSET, CIFAR100_POOL, PUBLISHED_SPLITS
from gcm_ray.data.dataset import Dataset, Samples
from gcm_ray.data.folds import ClassSplit
from gcm_ray.data.images import image_dataset, image_samples
from gcm_ray.data.sources import BuiltIn
from gcm_ray.errors import UserError

DIGITS = "digits"
_CIFAR_PLUS = ("cifar-10-batches-py", "cifar-100-python")
_IDX = ("images-idx3-ubyte", "labels-idx1-ubyte")
# What torchvision reads, under the data root.
FILES = {
    "MNIST": tuple(f"MNIST/raw/{part}-{kind}" for part in ("train", "t10k") for kind in _IDX),
    "SVHN": ("SVHN/train_32x32.mat", "SVHN/test_32x32.mat"),
    "CIFAR10": _CIFAR_PLUS[:1],
    "CIFAR+10": _CIFAR_PLUS,
    "CIFAR+50": _CIFAR_PLUS,
    DIGITS: (),
}


class VisionData(BuiltIn):
    """Points to one of the built-in image data sets."""

    form = "pixels"

    @property
    def needs_download(self) -> bool:
        return not all((self.root / file).exists() for file in FILES[self.name])

    @property
    def images(self) -> tuple[str, ...]:
        return FILES[self.name]

    def class_splits(self) -> list[ClassSplit]:
        return list(PUBLISHED_SPLITS[self.name])

    def load(self) -> Dataset:
        return load_images(self.root, self.name)


def load_images(root: Path, name: str) -> Dataset:
    if name == DIGITS:
        return _digits()
    try:
        return _through_torchvision(root, name)
    except (OSError, RuntimeError, EOFError, http.client.HTTPException, tarfile.TarError) as error:
        raise UserError(
            f"Could not load {name}: {' '.join(str(error).split()).rstrip('.')}. Download it "
            f"elsewhere and put {', '.join(FILES[name])} under {root}, or point --data-root at the "
            "folder that holds them."
        ) from None


def _through_torchvision(root: Path, name: str) -> Dataset:
    from torchvision import datasets  # Seconds to import, which zero-shot sweeps are spared.

    def samples(source: Any) -> Samples:
        return image_samples(np.asarray(source.data), np.asarray(source.targets))

    if name == "SVHN":
        parts = (datasets.SVHN(root / "SVHN", part, download=True) for part in ("train", "test"))
        train, test = (image_samples(p.data.transpose(0, 2, 3, 1), p.labels) for p in parts)
        return image_dataset(train, test)
    if name == "MNIST":
        train, test = (samples(datasets.MNIST(root, part, download=True)) for part in (True, False))
        return image_dataset(train, test)
    ten = [datasets.CIFAR10(root, part, download=True) for part in (True, False)]
    train, test, names = samples(ten[0]), samples(ten[1]), ten[0].classes
    if name != "CIFAR10":
        hundred = datasets.CIFAR100(root, train=False, download=True)
        unknown = samples(hundred)
        pool = np.isin(unknown.labels, CIFAR100_POOL)
        test = Samples(
            np.concatenate([test.features, unknown.features[pool]]),
            np.concatenate([test.labels, CIFAR100_OFFSET + unknown.labels[pool]]),
        )
        names = [*names, *hundred.classes]
    return image_dataset(train, test, names)


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images * (255 / 16)).round().astype(np.uint8)
    is_test = np.random.RandomState(0).permutation(len(images)) < len(images) // 4
    train, test = (image_samples(images[rows], digits.target[rows]) for rows in (~is_test, is_test))
    return image_dataset(train, test)
