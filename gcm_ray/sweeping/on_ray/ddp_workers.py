"""Keeps a group of DDP workers under Ray Train from one trial to the next.

Starting a worker group takes longer than a short trial. So one `TorchTrainer` serves every job of
its Tune actor, an epoch per command. Between commands no worker is inside a collective, which
lets a pruned trial stop at once and leave nothing reserved.
"""

import os
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any

import ray
import ray.train
import torch.distributed as dist
from ray.train import ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer

from gcm_ray.devices import check_reserved_gpu
from gcm_ray.sweeping.on_ray.data_references import DataReferences
from gcm_ray.sweeping.on_ray.queues import create_queue_actor
from gcm_ray.sweeping.on_ray.resources import Allocation
from gcm_ray.training.job import EpochReport, Job

_REPORTS = -1  # The trial's queue. Each worker's is its rank.
_GO_ON, _QUIT = "go on", "quit"
_QUIT_SECONDS = 4.0  # Tune waits 5 for an actor to stop.


def _send(queues: Any, numbers: list[int], message: object) -> None:
    ray.get(queues.put.remote(numbers, [ray.put(message)]))


def _receive(message: Any) -> Any:
    return ray.get(ray.get(message)[0])


def _node() -> str:
    return str(ray.get_runtime_context().get_node_id())


def _new_file() -> str:
    descriptor, path = tempfile.mkstemp(prefix="gcm-ray-workers-")
    os.close(descriptor)
    return path


def _join(config: TorchConfig, file: str, rank: int, workers: int) -> None:
    timeout = timedelta(seconds=config.timeout_s)
    dist.init_process_group(config.backend, f"file://{file}", timeout, workers, rank)


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    """Has the workers of one node meet in a file. torch's port would listen on every address."""

    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:
        if backend_config.backend == "nccl":
            worker_group.execute(check_reserved_gpu)
        if len(set(worker_group.execute(_node))) > 1:
            super().on_start(worker_group, backend_config)
            return
        file = worker_group.execute_single(0, _new_file)
        workers, start = len(worker_group), worker_group.execute_single_async
        ray.get(
            [start(rank, _join, backend_config, file, rank, workers) for rank in range(workers)]
        )


class _Config(TorchConfig):
    @property
    def backend_cls(self) -> type[_Backend]:
        return _Backend


def torch_trainer(
    work: Callable[[], None], scaling: ScalingConfig, scratch: str, **options: Any
) -> TorchTrainer:
    backend = _Config(backend="nccl" if scaling.use_gpu else "gloo", **options)
    # Ray Train restarts preempted workers by default, but their job has left the queue by then.
    # With no retries, `fit` raises and the sweep's scheduler submits the job again.
    failure_config = ray.train.FailureConfig(max_failures=0, max_preemption_failures=0)  # type: ignore[call-arg]
    run_config = ray.train.RunConfig(storage_path=scratch, failure_config=failure_config)
    return TorchTrainer(
        lambda: work(), torch_config=backend, scaling_config=scaling, run_config=run_config
    )


def _serve(queues: Any, references: DataReferences, allocation: Allocation) -> None:
    rank, job_runner = ray.train.get_context().get_world_rank(), references.job_runner(allocation)
    reports: Iterator[EpochReport] = iter(())
    while (command := _receive(queues.get.remote(rank))) != _QUIT:
        if isinstance(command, Job):
            reports = job_runner.run(command)
        try:
            report = next(reports)
        except Exception:
            # Ray Train cuts the middle out of a traceback, but passes an error's message on whole.
            raise RuntimeError(traceback.format_exc()) from None
        if rank == 0:
            _send(queues, [_REPORTS], report)


class DdpWorkers:
    """Sends each job to all the workers of a group, and passes on the first one's reports."""

    def __init__(self, references: DataReferences, allocation: Allocation) -> None:
        os.environ["RAY_TRAIN_HEALTH_CHECK_INTERVAL_S"] = "0.5"
        self._ranks = list(range(allocation.workers))
        self._queues = create_queue_actor()
        self._scratch = tempfile.TemporaryDirectory(prefix="gcm-ray-train-")
        self._failure = ""
        scaling = ScalingConfig(
            num_workers=allocation.workers,
            use_gpu=bool(allocation.gpus),
            resources_per_worker=allocation.bundle(is_exclusive=False),
            placement_strategy="SPREAD" if allocation.spread else "PACK",
        )
        work = partial(_serve, self._queues, references, allocation)
        trainer = torch_trainer(work, scaling, self._scratch.name)
        self._thread = threading.Thread(target=self._fit, args=(trainer,), daemon=True)
        self._thread.start()

    def _fit(self, trainer: TorchTrainer) -> None:
        try:
            trainer.fit()
        except ray.train.WorkerGroupError as error:
            ranks = [f"Rank {rank}:\n{own}" for rank, own in error.worker_failures.items()]
            self._failure = "\n".join(["Training failed on its workers:", *(ranks or [str(error)])])
        except Exception as error:
            self._failure = str(error)

    def run(self, job: Job) -> Iterator[EpochReport | None]:
        """As `JobRunner.run`, with None for each second of waiting so that Tune can stop it."""
        command: Job | str = job
        while True:
            _send(self._queues, self._ranks, command)
            message = self._queues.get.remote(_REPORTS)
            while not ray.wait([message], timeout=1)[0]:
                if not self._thread.is_alive():
                    raise RuntimeError(self._failure)
                yield None
            yield _receive(message)
            command = _GO_ON

    def close(self) -> None:
        _send(self._queues, self._ranks, _QUIT)
        self._thread.join(_QUIT_SECONDS)
        self._scratch.cleanup()
