"""Loads a pretrained model from timm or open_clip, and resolves its preprocessing settings."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
import torch
from huggingface_hub import snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars
from timm.layers.format import Format
from timm.layers.patch_embed import PatchEmbed
from timm.models.vision_transformer import VisionTransformer

from gcm_ray.data.backbones.choosing import FOLDER, HUB, OPEN_CLIP, is_legacy_transform
from gcm_ray.data.backbones.digests import hash_network
from gcm_ray.data.backbones.whole_frame import MAX_ASPECT_RATIO, WholeFrameResize
from gcm_ray.data.dataset import Inputs
from gcm_ray.errors import UserError, suggest

DINOV2_IMAGE_SIZE = 224  # Its weights are published for 518, which costs eight times as much.
_CNN_STRIDE = 32
_TOKENIZER_FILES = ["*.json", "*.model", "*.txt", "*.tiktoken"]
_HUB_HINT = "Its weights come from the Hugging Face hub, or from a copy of its cache at $HF_HOME."
_EXTRA_HINT = "pip install '.[names]' in the checkout, or the same extra of the wheel"


class PretrainedModel(NamedTuple):
    """A model in evaluation mode, with its preprocessing."""

    model: Any
    image_encoder: Any  # `model` itself, or an image-text model's image tower.
    library_transform: Any  # Resize and crop steps, then conversion to a tensor and normalization.
    transform: dict[str, Any]  # The complete settings, for `Inputs.transform`.
    network_hash: str  # Of the image encoder as it was loaded.


@contextmanager
def wrap_load_errors(inputs: Inputs) -> Iterator[None]:
    """Convert any exception to a `UserError` that names the backbone."""
    name = inputs.backbone
    try:
        yield
    except UserError:
        raise
    except ModuleNotFoundError as error:
        raise UserError(f"The backbone {name!r} needs {error.name}: {_EXTRA_HINT}.") from None
    except Exception as error:  # The hub's client raises many exception types.
        reason = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        if isinstance(error, KeyError):
            reason = f"its configuration lacks {reason}"
        message = f"Could not load the backbone {name!r}: {reason}."
        if ":" in name:
            message += f" It must be saved for {inputs.library}, not for transformers."
        if not name.startswith(FOLDER):
            message += f" {_HUB_HINT}"
        raise UserError(message) from None


def load_pretrained_model(inputs: Inputs) -> PretrainedModel:
    with wrap_load_errors(inputs):
        if inputs.library == OPEN_CLIP:
            return _load_open_clip_model(inputs)
        return _load_timm_model(inputs)


def _load_timm_model(inputs: Inputs) -> PretrainedModel:
    name = inputs.backbone
    if ":" not in name and not timm.is_model(name):
        hint = suggest(name, timm.list_pretrained())
        hint = hint if hint.endswith("?") else "timm.list_pretrained() names them all"
        raise UserError(f"timm has no backbone {name!r}: {hint}")
    is_legacy = is_legacy_transform(inputs.transform)
    network: Any = timm.create_model(name, pretrained=True, num_classes=0).eval()
    if not is_legacy and _needs_quick_gelu(network):
        network = timm.create_model(name, pretrained=True, num_classes=0, act_layer="quick_gelu")
        network.eval()
    network_hash = hash_network(network)

    defaults = timm.data.resolve_model_data_config(network)  # type: ignore[attr-defined, no-untyped-call]
    native_size = list(defaults["input_size"])
    if "dinov2" in network.pretrained_cfg.get("architecture", ""):
        defaults["input_size"] = (3, DINOV2_IMAGE_SIZE, DINOV2_IMAGE_SIZE)
    transform = json.loads(json.dumps(defaults | inputs.transform))
    library_transform = timm.data.create_transform(**{key: transform[key] for key in defaults})  # type: ignore[attr-defined]

    if not is_legacy and _enable_dynamic_image_size(network):
        transform.setdefault("size_multiple", max(network.patch_embed.patch_size))
    elif transform["input_size"] != native_size and hasattr(network, "set_input_size"):
        network.set_input_size(tuple(transform["input_size"][1:]))
    if not is_legacy and "size_multiple" not in transform:
        is_resizable = _accepts_rectangles(network, transform)
        transform["size_multiple"] = _CNN_STRIDE if is_resizable else 0
    return PretrainedModel(network, network, library_transform, transform, network_hash)


def _needs_quick_gelu(network: Any) -> bool:
    """timm builds some CLIP towers with GELU, and only notes that they were trained otherwise."""
    name = f"{network.pretrained_cfg.get('architecture')}.{network.pretrained_cfg.get('tag')}"
    if name not in timm.list_pretrained():
        return False
    config: Any = timm.get_pretrained_cfg(name)
    return "natively QuickGELU" in str(config.notes)


def _enable_dynamic_image_size(network: Any) -> bool:
    """Make a vision transformer resample its position embedding to each input's patch grid.

    Return whether `network` now does so. These are the settings of timm's `dynamic_img_size`
    argument, which other architectures' constructors reject.
    """
    embedding = getattr(network, "patch_embed", None)
    if type(embedding) is not PatchEmbed:
        return False
    if type(network) is VisionTransformer:
        network.dynamic_img_size = True  # type: ignore[misc]
        embedding.strict_img_size = False
        embedding.flatten = False
        embedding.output_fmt = Format.NHWC
    return bool(getattr(network, "dynamic_img_size", False))


@torch.inference_mode()
def _accepts_rectangles(network: Any, transform: dict[str, Any]) -> bool:
    """Run the extreme aspect ratio and a common one: timm's flag omits window-size constraints."""
    if network.pretrained_cfg.get("fixed_input_size"):
        return False
    resize = WholeFrameResize.from_transform(transform | {"size_multiple": _CNN_STRIDE})
    try:
        for aspect_ratio in (MAX_ASPECT_RATIO, 9 / 16):
            network(torch.zeros(1, 3, *reversed(resize.compute_size(aspect_ratio))))
    except (AssertionError, RuntimeError, ValueError):
        return False
    return True


def _load_open_clip_model(inputs: Inputs) -> PretrainedModel:
    import open_clip

    name = inputs.backbone
    tag = None
    if ":" not in name:
        known_names = [".".join(pair) for pair in open_clip.list_pretrained()]
        if name not in known_names:
            hint = suggest(name, known_names)
            if not hint.endswith("?"):
                hint = "give OWNER/NAME on the hub, MODEL.TAG or a directory"
            raise UserError(f"open_clip has no image-text model {name!r}: {hint}")
        name, _, tag = name.partition(".")
    is_legacy = is_legacy_transform(inputs.transform)
    needs_quick_gelu = bool(tag and open_clip.get_pretrained_cfg(name, tag).get("quick_gelu"))
    with warnings.catch_warnings():
        # A legacy checkpoint was trained on the features that the mismatch gives.
        warnings.filterwarnings("ignore", "QuickGELU mismatch")
        model, library_transform = open_clip.create_model_from_pretrained(
            name, tag, force_quick_gelu=needs_quick_gelu and not is_legacy
        )
    model.eval()

    defaults = model.visual.preprocess_cfg
    size = [3, *np.broadcast_to(defaults["size"], 2).tolist()]
    if inputs.transform.get("input_size", size) != size:
        raise UserError(f"{inputs.backbone} takes only {size[-1]} pixels: drop the image size.")
    transform = json.loads(json.dumps(defaults | {"input_size": size}))
    if not is_legacy:
        transform |= {"size_multiple": 0} | inputs.transform
    network_hash = hash_network(model.visual)
    return PretrainedModel(model, model.visual, library_transform, transform, network_hash)


def load_tokenizer(inputs: Inputs) -> Any:
    with wrap_load_errors(inputs):
        import open_clip

        return open_clip.get_tokenizer(_resolve_tokenizer_name(inputs.backbone))


def _resolve_tokenizer_name(name: str) -> str:
    """Read a hub repository as a directory: otherwise transformers requests a missing file."""
    if not name.startswith(HUB):
        return name if ":" in name else name.partition(".")[0]
    with disable_progress_bars():
        directory = snapshot_download(name.removeprefix(HUB), allow_patterns=_TOKENIZER_FILES)
    return f"{FOLDER}{directory}" if Path(directory, "tokenizer_config.json").exists() else name
