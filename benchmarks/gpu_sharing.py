"""How many `fast` trials one GPU holds: folds of `gcm-cf` a second, by the processes that share it.

python -m benchmarks.gpu_sharing
"""

import time

import torch
import torch.multiprocessing as mp

from benchmarks.shapes import SHAPES, made_up, training_set
from gcm_ray.devices import default_device
from gcm_ray.inference.judging import judge
from gcm_ray.methods.zsl import GcmCf
from gcm_ray.training.trainer import Trainer

ROUNDS = [(1, False), (1, True), (2, True), (4, True), (8, True)]  # Processes, and `fast_cuda`.
FOLDS, SCORED = 4, 2000


def work(number, barrier):
    torch.set_num_threads(1)
    data = made_up(*SHAPES["CUB"])
    train = training_set(data, default_device())

    def fold(fast):
        trainer = Trainer(GcmCf, GcmCf.recipe("fast", "CUB"), train, 0, tf32=fast, graphs=fast)
        while trainer.epoch < trainer.schedule.epochs:
            trainer.run_epoch()
        judge(trainer.fit(), data.samples.features[:SCORED])

    fold(fast=True)
    for processes, fast in ROUNDS:
        barrier.wait()
        started = time.perf_counter()
        for _ in range(FOLDS * (number < processes)):
            fold(fast)
        barrier.wait()
        if not number:
            rate = processes * FOLDS / (time.perf_counter() - started)
            print(f"{processes} at once, fast_cuda {fast}: {rate:.2f} folds a second", flush=True)
    if not number:
        free, total = torch.cuda.mem_get_info()
        print(f"Each takes {(total - free) / barrier.parties / 2**30:.1f} GiB of the GPU's memory")
    barrier.wait()


if __name__ == "__main__":
    most = max(processes for processes, _ in ROUNDS)
    mp.spawn(work, (mp.get_context("spawn").Barrier(most),), nprocs=most)
