"""Spreads a backbone's work over a cluster with Ray Data. Only this node reads the files."""

import io
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import ray
import ray.data
import torch
from numpy.typing import NDArray

from gcm_ray.data.backbones.extraction import in_this_process
from gcm_ray.data.backbones.network import GPU_BATCH_SIZE, Backbone
from gcm_ray.data.dataset import Floats, Inputs
from gcm_ray.data.formats.decoding import EncodedImage, ImageError, ImageSource, open_image
from gcm_ray.errors import UserError
from gcm_ray.sweeping.on_ray import connection

CPUS = 4  # Of a worker without a GPU. A network gains little from more.
BATCHES_PER_BLOCK = 4
READERS = 2

Block = dict[str, NDArray[Any]]


def _objects(values: Sequence[Any]) -> NDArray[Any]:
    return np.array(values, dtype=object)


def _serialize_image(image: ImageSource) -> dict[str, bytes]:
    """An array becomes a PNG at once. A file is read only when a worker is ready for it."""
    if isinstance(image, Path):  # As bytes, since Arrow rejects a name that is not UTF-8.
        return {"path": bytes(image.absolute()), "content": b""}
    if isinstance(image, EncodedImage):
        return {"path": b"", "content": image.content}
    buffer = io.BytesIO()
    open_image(image, 0).save(buffer, "PNG", compress_level=0)
    return {"path": b"", "content": buffer.getvalue()}


def _read_files(block: Block) -> Block:
    contents = [
        Path(os.fsdecode(path)).read_bytes() if path else content
        for path, content in zip(block["path"], block["content"], strict=True)
    ]
    return block | {"content": _objects(contents)}


class _Worker:
    """Returns a `UserError` as a value, which Ray would otherwise retry and log at length."""

    def __init__(self, inputs: Inputs, threads: int) -> None:
        torch.set_num_threads(threads)
        self._inputs = inputs
        self._backbone: Backbone | None = None

    def __call__(self, block: Block) -> Block:
        images = [
            EncodedImage(Path(os.fsdecode(path)), content)
            for path, content in zip(block["path"], block["content"], strict=True)
        ]
        error_message = ""
        is_image_error = False
        try:
            if self._backbone is None:
                self._backbone = Backbone(self._inputs)
            batches = in_this_process(self._backbone, images)
            rows = [row.tobytes() for _, features in batches for row in features]
        except UserError as error:
            rows = [b""] * len(images)
            error_message = str(error)
            is_image_error = isinstance(error, ImageError)
        return {
            "index": block["index"],
            "features": _objects(rows),
            "error_message": _objects([error_message] * len(images)),
            "is_image_error": np.full(len(images), is_image_error),
        }


def _workers() -> tuple[int, int, int]:
    """Returns how many there can be, and the cores and GPUs of each."""
    nodes = [group for group in connection.capacity() if group.cpus and group.count]
    if with_gpus := [group for group in nodes if group.gpus]:
        cpus = min(group.cpus // group.gpus for group in with_gpus)
        return sum(group.gpus * group.count for group in with_gpus), cpus, 1
    if not nodes:
        raise UserError("--address: the cluster has no cores to offer. Add a worker node.")
    cpus = min(CPUS, *(group.cpus for group in nodes))
    return sum(group.cpus // cpus * group.count for group in nodes), cpus, 0


def on_cluster(
    address: str, backbone: Backbone, images: Sequence[ImageSource]
) -> Iterator[tuple[list[int], Floats]]:
    with connection.connect(address):
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = context.print_on_execution_start = False
        most, cpus, gpus = _workers()
        now = sum(group.workers(max(cpus, 1), gpus) for group in connection.present()) or 1
        size = BATCHES_PER_BLOCK * (GPU_BATCH_SIZE if gpus else backbone.batch_size)
        blocks = -(-len(images) // size)
        rows = [{**_serialize_image(image), "index": index} for index, image in enumerate(images)]
        readers = ray.data.TaskPoolStrategy(min(READERS, blocks))
        here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
        results = (
            ray.data.from_items(rows, override_num_blocks=blocks)
            .map_batches(_read_files, compute=readers, num_cpus=0, label_selector=here)
            .map_batches(
                _Worker,
                fn_constructor_args=(backbone.inputs, max(cpus, 1)),
                batch_size=size,
                compute=ray.data.ActorPoolStrategy(
                    min_size=min(now, blocks), max_size=min(most, blocks)
                ),
                num_cpus=cpus,
                num_gpus=gpus,
            )
        )
        for block in results.iter_batches(batch_size=None):
            if block["error_message"][0]:
                error_type = ImageError if block["is_image_error"][0] else UserError
                raise error_type(block["error_message"][0])
            features = np.frombuffer(b"".join(block["features"]), np.float32)
            yield block["index"].tolist(), features.reshape(-1, backbone.size)
