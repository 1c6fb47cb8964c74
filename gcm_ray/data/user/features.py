"""Gives the input of `data build` its features, ready-made or from a backbone, and splits it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gcm_ray.data.backbones.choosing import OPEN_CLIP, TIMM, choose_backbone, short_name
from gcm_ray.data.backbones.extraction import Extractor, load_backbone
from gcm_ray.data.dataset import Floats, Inputs, Ints
from gcm_ray.data.formats import limits, pictures
from gcm_ray.data.user.items import Items, as_features
from gcm_ray.data.user.splitting import Choices, Split, split_items
from gcm_ray.errors import UserError

if TYPE_CHECKING:
    from gcm_ray.data.backbones.network import Backbone


@dataclass(frozen=True)
class Features:
    """Holds a row for each image that the split keeps, and how the rows were made."""

    x: Floats
    split: Split
    inputs: Inputs
    notes: list[str]


class FeatureMaker:
    """Checks the options for a backbone against the input, and loads it only when it is needed."""

    def __init__(
        self,
        items: Items,
        extractor: Extractor,
        backbone: str | None,
        side: int | None,
        *,
        reads_text: bool = False,
    ) -> None:
        self._items, self._extractor, self._reads_text = items, extractor, reads_text
        self._has_backbone = items.has_images or reads_text
        # With ready-made features, it names the model that made them.
        is_named = items.has_images or (reads_text and not items.inputs.backbone)
        if not items.has_images and (side or (backbone and not is_named)):
            option = "--image-size" if side else "--backbone"
            raise UserError(f"{option} is for images, and {items.path} holds features. Drop it.")
        if is_named and not (backbone or items.has_images):
            raise UserError(
                f"--from-names needs the image-text model that made the features in {items.path}. "
                "Name it with --backbone."
            )
        library = OPEN_CLIP if reads_text else TIMM
        self._inputs = choose_backbone(backbone, library, side) if is_named else items.inputs
        if reads_text and self._inputs.library != OPEN_CLIP:
            raise UserError(
                f"--from-names needs an image-text model, and {short_name(self._inputs)} reads no "
                "text. Build from the images, with no --backbone or with one of open_clip's."
            )

    @cached_property
    def backbone(self) -> "Backbone":
        return load_backbone(self._inputs)

    def features(self, names: list[str], labels: Ints, choices: Choices) -> Features:
        items, notes = self._items, list[str]()
        if items.has_images:
            digests = pictures.digests(images := items.images)
            split_items(items, names, labels, choices, digests)  # A mistake should not wait.
            limits.check_shape(Path(self._inputs.backbone), (len(items), self.backbone.size))
            if self._reads_text:
                self.text_vectors(names[:1])  # A missing tokenizer should not wait either.
            x, notes = self._extractor.extract(self.backbone, images, digests)
        else:
            limits.check_shape(items.path, (x := as_features(items)).shape)
            if self._has_backbone and x.shape[1] != self.backbone.size:
                raise UserError(
                    f"{items.path}: has {x.shape[1]} dimensions, and {short_name(self._inputs)} "
                    f"gives {self.backbone.size}. Name the model that made them."
                )
        split = split_items(items, names, labels, choices, (row.tobytes() for row in x), x)
        inputs = self.backbone.inputs if self._has_backbone else self._inputs
        kept = x if len(split.rows) == len(x) else x[split.rows]
        return Features(kept, split, replace(inputs, columns=items.columns, prompt=""), notes)

    def text_vectors(self, prompts: Sequence[str]) -> Floats:
        return self.backbone.text_vectors(prompts)
