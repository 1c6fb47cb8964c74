"""Extracts images' features with a backbone, through the feature cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gcm_ray.data.backbones.cache import FeatureCache
from gcm_ray.data.backbones.choosing import is_legacy_transform
from gcm_ray.data.dataset import Floats, Inputs
from gcm_ray.data.formats import pictures
from gcm_ray.data.formats.decoding import ImageSource
from gcm_ray.data.sources import resolve_data_root

if TYPE_CHECKING:
    from gcm_ray.data.backbones.network import Backbone

Batches = Iterable[tuple[Sequence[int], Floats]]  # Indices into the images, and their features.
Compute = Callable[["Backbone", Sequence[ImageSource]], Batches]


def load_backbone(inputs: Inputs) -> "Backbone":
    from gcm_ray.data.backbones.network import Backbone  # torch and timm take seconds to import.

    return Backbone(inputs)


def in_this_process(
    backbone: "Backbone", images: Sequence[ImageSource]
) -> Iterator[tuple[range, Floats]]:
    """Compute the features locally. An unreadable image raises an `ImageError`."""
    batches = pictures.decode_batches(
        images,
        backbone.side,
        backbone.resize_image,
        backbone.batch_size,
        rescale_depth=not is_legacy_transform(backbone.inputs.transform),
    )
    start = 0
    for batch in batches:
        yield range(start, start + len(batch)), backbone.compute_features(batch)
        start += len(batch)


class Extracted(NamedTuple):
    """A row of features for each image, and messages for the user."""

    features: Floats
    notes: list[str]


@dataclass(frozen=True)
class Extractor:
    """Reads features from the cache under `data_root`, and calls `compute` for the rest."""

    data_root: str | Path | None = None
    compute: Compute = in_this_process

    def extract(
        self, backbone: "Backbone", images: Sequence[ImageSource], digests: Sequence[bytes] = ()
    ) -> Extracted:
        """Return the features of `images`. Those with equal `digests` are computed once.

        Raises:
            UnreadableImagesError: It lists every image that cannot be read.
        """
        digests = digests or pictures.digests(images)
        first_rows: dict[bytes, int] = {}
        originals = np.array([first_rows.setdefault(key, row) for row, key in enumerate(digests)])
        features = np.empty((len(images), backbone.size), np.float32)
        missing_rows = []
        with closing(FeatureCache(resolve_data_root(self.data_root), backbone.cache_key)) as cache:
            for digest, row in first_rows.items():
                cached = cache.get(digest)
                if cached is None:
                    missing_rows.append(row)
                else:
                    features[row] = cached
            rescale_depth = not is_legacy_transform(backbone.inputs.transform)
            missing_images = [images[row] for row in missing_rows]
            with (
                pictures.list_unreadable_images(images, rescale_depth=rescale_depth),
                pictures.progress("Extracting the features of", len(missing_rows)) as advance,
            ):
                batches = self.compute(backbone, missing_images) if missing_images else ()
                for indices, batch_features in batches:
                    rows = [missing_rows[index] for index in indices]
                    features[rows] = batch_features
                    cache.add([digests[row] for row in rows], batch_features)
                    advance(len(rows))
        copies = np.flatnonzero(originals != np.arange(len(images)))
        features[copies] = features[originals[copies]]
        return Extracted(features, _describe_cache_use(cache, len(first_rows) - len(missing_rows)))


def _describe_cache_use(cache: FeatureCache, hit_count: int) -> list[str]:
    notes = []
    if hit_count:
        notes.append(f"Took the features of {hit_count:,} images from the cache.")
    if cache.corrupt_count:
        notes.append(
            f"Extracted {cache.corrupt_count:,} images again: their cache rows were corrupt."
        )
    if cache.error_message:
        notes.append(cache.error_message)
    return notes
