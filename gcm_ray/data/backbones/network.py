"""Runs a pretrained backbone on batches of images and texts."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from timm.models.vision_transformer import Block, VisionTransformer
from torchvision.transforms import Compose

from gcm_ray.data.backbones.choosing import OPEN_CLIP, is_legacy_transform, short_name
from gcm_ray.data.backbones.digests import hash_json, hash_weights
from gcm_ray.data.backbones.loading import load_pretrained_model, load_tokenizer, wrap_load_errors
from gcm_ray.data.backbones.whole_frame import WholeFrameResize
from gcm_ray.data.dataset import Floats, Inputs
from gcm_ray.devices import default_device
from gcm_ray.errors import UserError

CPU_BATCH_SIZE = 8  # A larger batch does not fit the processor's cache.
GPU_BATCH_SIZE = 128  # The initial value. It is halved until a batch fits in memory.


class Backbone:
    """A pretrained network with its preprocessing.

    Attributes:
        inputs: The name, transform and weights digest that reproduce these features.
        cache_key: Equal for two backbones only if they compute the same features.
        side: The longer side of the nominal input size, in pixels.
        batch_size: The largest number of images in one forward pass.
    """

    def __init__(self, inputs: Inputs) -> None:
        pretrained = load_pretrained_model(inputs)
        self._device = default_device().type
        self._model = pretrained.model
        self._network = pretrained.image_encoder
        weights = hash_weights(self._network)
        if inputs.weights not in ("", weights):
            raise UserError(
                f"The backbone {inputs.backbone!r} has other weights than those that made the "
                "training features. Restore them, or build the data set again."
            )
        self.inputs = replace(inputs, transform=pretrained.transform, weights=weights)
        self.cache_key = hash_json([weights, pretrained.network_hash, pretrained.transform])
        self.side: int = max(pretrained.transform["input_size"])
        self.batch_size = CPU_BATCH_SIZE if self._device == "cpu" else GPU_BATCH_SIZE

        # Decoding threads use only Pillow, and a batch is copied to the device as uint8.
        *crop_steps, _, self._normalize = pretrained.library_transform.transforms
        self._resize: Callable[[Image.Image], Image.Image] = Compose(crop_steps)
        if not is_legacy_transform(pretrained.transform):
            self._resize = WholeFrameResize.from_transform(pretrained.transform)
        _skip_unused_tokens(self._network)
        self._network.to(self._device, memory_format=torch.channels_last)

    @property
    def fingerprint(self) -> str:
        """The identity that runs record. Unlike `cache_key`, it survives a library upgrade."""
        return hash_json([self.inputs.weights, self.inputs.transform])

    @cached_property
    def size(self) -> int:
        """The number of features of an image."""
        with wrap_load_errors(self.inputs):
            pixels = self.resize_image(Image.new("RGB", (self.side, self.side)))
            return len(self.compute_features([pixels])[0])

    def resize_image(self, image: Image.Image) -> NDArray[np.uint8]:
        """Return the network's input for an RGB image, of shape (height, width, 3)."""
        return np.asarray(self._resize(image))

    def compute_features(self, images: Sequence[NDArray[np.uint8]]) -> Floats:
        """Return features of shape (len(images), size) for outputs of `resize_image`.

        Only images of equal shape share a forward pass, so no padding affects a result.
        """
        indices_by_shape = defaultdict(list)
        for index, image in enumerate(images):
            indices_by_shape[image.shape].append(index)
        rows: dict[int, Floats] = {}
        for indices in indices_by_shape.values():
            features = self._encode_in_batches([images[index] for index in indices])
            rows.update(zip(indices, features, strict=True))
        return np.stack([rows[index] for index in range(len(images))])

    def _encode_in_batches(self, images: Sequence[NDArray[np.uint8]]) -> list[Floats]:
        """Halve `batch_size` whenever a batch exceeds the GPU's memory, and retry."""
        rows: list[Floats] = []
        while len(rows) < len(images):
            batch = images[len(rows) : len(rows) + self.batch_size]
            try:
                rows.extend(self._encode_batch(batch))
            except torch.cuda.OutOfMemoryError:
                if len(batch) == 1:
                    raise UserError(
                        f"One image exceeds the GPU's free memory with {short_name(self.inputs)}. "
                        "Use a smaller backbone or image size, or set CUDA_VISIBLE_DEVICES=''."
                    ) from None
                self.batch_size = len(batch) // 2
        return rows

    @torch.inference_mode()
    def _encode_batch(self, batch: Sequence[NDArray[np.uint8]]) -> Floats:
        pixels = torch.from_numpy(np.stack(batch)).to(self._device).permute(0, 3, 1, 2) / 255
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            features = self._network(self._normalize(pixels))
        if self.inputs.library == OPEN_CLIP:  # Unit length, like the text vectors.
            features = F.normalize(features)
        return np.asarray(features.cpu())

    @cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer(self.inputs)

    @torch.inference_mode()
    def text_vectors(self, prompts: Sequence[str]) -> Floats:
        """Return unit-length embeddings of shape (len(prompts), size)."""
        tokens = self._tokenizer(prompts)
        model = self._model.to(self._device)
        vectors = [
            model.encode_text(batch.to(self._device)) for batch in tokens.split(self.batch_size)
        ]
        return np.asarray(F.normalize(torch.cat(vectors)).cpu())


class _ClassTokenBlock(torch.nn.Module):
    """Runs a transformer's last MLP on the class token only, which saves 5% of the time."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: torch.Tensor) -> Any:
        block = self.block
        token = x[:, :1] + block.ls1(block.attn(block.norm1(x))[:, :1])
        return token + block.ls2(block.mlp(block.norm2(token)))


def _skip_unused_tokens(network: Any) -> None:
    pools_class_token = type(network) is VisionTransformer and network.global_pool == "token"
    if pools_class_token and type(network.blocks[-1]) is Block:
        network.blocks[-1] = _ClassTokenBlock(network.blocks[-1])
