"""Converts a user's files, images or array to the pixels or features that a checkpoint reads."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gcm_ray.data.backbones.choosing import is_legacy_transform, short_name
from gcm_ray.data.backbones.extraction import Extractor, load_backbone
from gcm_ray.data.formats import pictures
from gcm_ray.data.formats.detection import folder_source
from gcm_ray.data.images import as_pixels, image_samples
from gcm_ray.data.user.columns import Options
from gcm_ray.data.user.feature_table import Expected
from gcm_ray.data.user.image_folder import read_folder
from gcm_ray.data.user.image_list import as_image_list, read_image_list
from gcm_ray.data.user.items import Items, as_features
from gcm_ray.data.user.labels import read_labels, with_labels
from gcm_ray.data.user.reading import read_items
from gcm_ray.errors import UserError
from gcm_ray.inference.model import Model

if TYPE_CHECKING:
    from gcm_ray.data.backbones.network import Backbone

Place = str | Path


@dataclass(frozen=True)
class ModelInput:
    """Preprocesses input like a model's training images. A backbone is loaded at most once."""

    model: Model
    extractor: Extractor = field(default_factory=Extractor)

    @cached_property
    def backbone(self) -> "Backbone":
        return load_backbone(self.model.inputs)

    @property
    def _rescales_depth(self) -> bool:
        return not is_legacy_transform(self.model.inputs.transform)

    def read(
        self, inputs: Any, labels: Place | None = None, options: Options | None = None
    ) -> Items:
        """Read a path, an array, or what `as_image_list` accepts, with any file of `labels`.

        `options` holds the values of `--label-column` and `--file-column`, by role.
        """
        options = options or {}
        if isinstance(inputs, Place):
            return self._read_path(Path(inputs), Path(labels) if labels else None, options)
        images = as_image_list(inputs)
        if images is None:
            items = Items(Path("the array"), np.atleast_1d(np.asarray(inputs)))
        else:
            items = read_image_list(images, rescale_depth=self._rescales_depth)
        if labels:
            return with_labels(items, read_labels(Path(labels), options.values()), options)
        if options:
            raise UserError(f"`{next(iter(options))}_column` needs a table: pass `labels`.")
        return items

    def _read_path(self, path: Path, labels: Path | None, options: Options) -> Items:
        if labels is None and not options and path.is_dir() and folder_source(path) is None:
            return read_folder(path, is_labelled_elsewhere=False, keep_unlabelled=True)
        feature_count = self.model.method.shape.features
        expected = Expected(size=feature_count, columns=self.model.inputs.columns, options=options)
        return read_items(path, labels, expected)

    def prepare_readable(self, items: Items) -> tuple[Items, dict[int, str]]:
        """Like `prepared`, but also return the error message of each unreadable image, by row.

        A black image takes such a row, so the caller must discard that row's result.
        """
        try:
            return self.prepared(items), {}
        except pictures.UnreadableImagesError as error:
            errors = error.errors
        if items.files and len(errors) == len(items):  # The path itself is the mistake.
            raise pictures.UnreadableImagesError(errors, len(items))
        placeholder = np.zeros((1, 1, 3), np.uint8)
        sources = [placeholder if row in errors else x for row, x in enumerate(items.images)]
        prepared, more_errors = self.prepare_readable(replace(items, sources=sources))
        return prepared, errors | more_errors

    def prepared(self, items: Items) -> Items:
        """Return `items` with the `array` that the model's method takes."""
        if self.model.form == "pixels":
            return replace(items, array=self._prepare_pixels(items))
        notes = items.notes
        if items.has_images and self.model.inputs.backbone:
            features, extraction_notes = self.extractor.extract(self.backbone, items.images)
            notes = [*notes, *extraction_notes]
        elif items.array is None:
            raise UserError(
                f"{items.path}: this checkpoint was trained on ready-made features, so it has no "
                "backbone for images. Give features that were made the same way."
            )
        else:
            self._check_origin(items)
            features = as_features(items)
        feature_count = self.model.method.shape.features
        if features.shape[1] != feature_count:
            message = (
                f"{items.path}: has {features.shape[1]} features in a row, and the checkpoint "
                f"takes {feature_count}. Give (images, {feature_count})."
            )
            if len(features) == feature_count:
                message += " If each column is an image, transpose the array."
            raise UserError(message)
        return replace(items, array=features, notes=notes)

    def _prepare_pixels(self, items: Items) -> NDArray[Any]:
        """Return uint8 images with their channels first."""
        inputs = self.model.inputs
        channel_count = self.model.method.shape.features
        array = items.array
        if array is None:
            array = pictures.resized(
                items.images,
                inputs.height,
                inputs.width,
                grey=channel_count == 1,
                rescale_depth=self._rescales_depth,
            )
        try:
            images = image_samples(as_pixels("inputs", array), ()).features
        except UserError as error:
            raise UserError(f"{items.path}: {error}.") from None
        if images.shape[1] != channel_count:
            raise UserError(
                f"{items.path}: The images have {images.shape[1]} channels. Give {channel_count}."
            )
        return images

    def _check_origin(self, items: Items) -> None:
        expected = self.model.inputs
        actual = items.inputs
        is_same = (actual.weights, actual.transform) == (expected.weights, expected.transform)
        if actual.weights and expected.weights and not is_same:
            raise UserError(
                f"{items.path}: its features are from {short_name(actual)}, and the checkpoint's "
                f"from {short_name(expected)}, with other weights or another size or crop. Give "
                "the images."
            )
