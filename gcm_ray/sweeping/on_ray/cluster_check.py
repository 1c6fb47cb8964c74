"""Runs a DDP step across a cluster's nodes, times their link, and writes from each."""

import socket
import tempfile
import uuid
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train import ScalingConfig
from torch.nn.parallel import DistributedDataParallel

from gcm_ray.devices import default_device
from gcm_ray.errors import UserError
from gcm_ray.store.folder import Folder
from gcm_ray.sweeping.on_ray import connection
from gcm_ray.sweeping.on_ray.ddp_workers import torch_trainer
from gcm_ray.sweeping.on_ray.queues import create_queue_actor
from gcm_ray.training import ranks

MIN_NODES = 2  # An autoscaler is asked for this many.


@dataclass(frozen=True)
class NodeCheck:
    """Says whether one node could train and write."""

    host: str
    node: str
    device: str
    problem: str  # Empty if all is well.
    gigabits: float = 0.0  # That it sends a second while the nodes sum a tensor.


def _work(folder: Folder, gpu: bool, queues: Any) -> None:
    rank, workers = dist.get_rank(), dist.get_world_size()
    device = default_device(gpu)
    layer = torch.nn.Linear(1, 1, bias=False, device=device)
    model = DistributedDataParallel(layer)
    model(torch.full((1, 1), float(rank), device=device)).sum().backward()
    assert layer.weight.grad is not None
    problem = "" if abs(layer.weight.grad.item() - (workers - 1) / 2) < 1e-4 else "wrong gradient"
    try:
        folder.write(str(rank), b"")
    except OSError as error:
        problem = f"cannot write: {error}"
    name = torch.cuda.get_device_name(device) if gpu else "CPU"
    node = ray.get_runtime_context().get_node_id()[:8]
    check = NodeCheck(socket.gethostname(), node, name, problem, 8e-9 * ranks.link_speed(device))
    ray.get(queues.put.remote([rank], [check]))


def check_cluster(address: str | None, root: Folder) -> list[NodeCheck]:
    """One worker on each node that can train. `root` is where runs would go."""
    folder = root / f".check-{uuid.uuid4().hex}"
    with connection.connect(address), tempfile.TemporaryDirectory() as scratch:
        capacity = connection.capacity()
        gpu = any(nodes.gpus and nodes.count for nodes in capacity)
        reachable, present = (
            sum(nodes.count for nodes in group if nodes.workers(1, gpu))
            for group in (capacity, connection.present())
        )
        workers = max(present, min(reachable, MIN_NODES))
        if not workers:
            raise UserError("No node of the cluster offers a CPU. Start one that does.")
        queues = create_queue_actor()
        scaling = ScalingConfig(
            num_workers=workers, use_gpu=gpu, placement_strategy="STRICT_SPREAD"
        )
        unshared = f"its {root} is not the driver's. Set GCM_RAY_RUNS to an s3:// address"
        try:
            torch_trainer(
                partial(_work, folder, gpu, queues), scaling, scratch, timeout_s=120
            ).fit()
            checks = [ray.get(queues.get.remote(rank))[0] for rank in range(workers)]
            return [
                check
                if check.problem or folder.has(str(rank))
                else replace(check, problem=unshared)
                for rank, check in enumerate(checks)
            ]
        except ray.train.TrainingFailedError as error:
            return [NodeCheck("DDP", "", "", str(error).strip().splitlines()[-1])]
        finally:
            folder.delete()
