"""Reads a user's name for a backbone. It needs no torch, so a mistake is named at once."""

from pathlib import Path
from typing import Any

from gcm_ray.data.dataset import Inputs
from gcm_ray.errors import UserError

TIMM, OPEN_CLIP = "timm", "open_clip"
DEFAULTS = {TIMM: "vit_small_patch14_dinov2.lvd142m", OPEN_CLIP: "timm/ViT-B-16-SigLIP"}
HUB, FOLDER = "hf-hub:", "local-dir:"
CONFIG_FILES = {OPEN_CLIP: "open_clip_config.json", TIMM: "config.json"}
MIN_SIDE, MAX_SIDE = 16, 1024
# A transform without a "version" is legacy: it uses the library's centre crop and default
# activation, and the high byte of 16-bit pixels. Version 2 resizes the whole frame, uses the
# activation of the pretraining, and rescales pixels of 10 to 14 bits.
TRANSFORM_VERSION = 2
MAX_AREA_RATIO = 2  # Bounds the cost of an elongated image, relative to a square one.


def is_legacy_transform(transform: dict[str, Any]) -> bool:
    return "version" not in transform


def choose_backbone(
    name: str | None, library: str = TIMM, side: int | None = None, start: Path = Path()
) -> Inputs:
    """A folder, found from `start`, says itself which library reads it."""
    if side is not None and not MIN_SIDE <= side <= MAX_SIDE:
        raise UserError(f"A backbone's image size must be from {MIN_SIDE} to {MAX_SIDE}.")
    given = name or DEFAULTS[library]
    folder = start / Path(given.removeprefix(FOLDER)).expanduser()
    holds = [each for each, file in CONFIG_FILES.items() if (folder / file).is_file()]
    if holds:
        given, library = f"{FOLDER}{folder.resolve()}", library if library in holds else holds[0]
    elif given.startswith((FOLDER, "/", ".", "~")):
        raise UserError(f"{folder} is not a backbone's folder: it has no {CONFIG_FILES[library]}.")
    elif "/" in given and ":" not in given:
        given = HUB + given
    transform: dict[str, Any] = {"version": TRANSFORM_VERSION, "max_area_ratio": MAX_AREA_RATIO}
    if side:
        transform["input_size"] = [3, side, side]
    return Inputs(given, transform, library=library)


def short_name(inputs: Inputs) -> str:
    """For tables, which are published: a folder's path is left out."""
    name, size = inputs.backbone.removeprefix(HUB), inputs.transform.get("input_size")
    name = Path(name).name if name.startswith(FOLDER) else name
    return f"{name} at {size[-1]} pixels" if size else name
