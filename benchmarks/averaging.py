"""Validation AUSUC of `paper`'s gcm-cf at a reduced size, on one worker or on two that average.

python -m benchmarks.averaging FOLDER [--workers 2 --batch 64 --every 48] [--rates 1 3 10]
    [--folds 0 1] [--full]

A rate multiplies all three of the recipe's. Every variant draws as many images. With `--full` it
has the paper's size, and the data's own validation split. Two workers may share a GPU.
"""

import argparse
import os
import tempfile
from pathlib import Path
from statistics import fmean

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from gcm_ray.data.folds import take
from gcm_ray.data.formats.detection import source_at
from gcm_ray.devices import default_device
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.inference.judging import judge
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.methods.zsl import GcmCf
from gcm_ray.tasks import find_task
from gcm_ray.training.scoring import outcomes_of
from gcm_ray.training.trainer import Trainer

FOLDS = 5
NARROW = {"hidden_size": 256, "epochs": 20, "beta_warmup": 5, "z_groups": 1}


def values_for(batch, rate, size=NARROW):
    values = GcmCf.recipe("paper", "CUB") | size | {"batch_size": batch}
    return values | {name: rate * values[name] for name in ("lr", "decoder_lr", "feedback_lr")}


def folds_of(folder, count):
    data = source_at(Path(folder)).load().development
    for number in range(count):
        fold = find_task("zsl").nth_fold(data, 0, (), number, count)
        yield fold, TrainingSet(data, fold, default_device()), take(data.samples, fold.scored)


def area(columns, fold, scored):
    outcomes = Outcomes.from_table(outcomes_of(columns, fold, scored.labels))
    return find_task("zsl").curve(outcomes).areas["AUSUC"]


def trained(values, train, seed, every):
    trainer = Trainer(GcmCf, values, train, seed, average_every=every, tf32=True, graphs=True)
    while trainer.epoch < trainer.schedule.epochs:
        trainer.run_epoch()
    return trainer


def work(rank, options, store):
    torch.set_num_threads(1)
    if options.workers > 1:
        dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=options.workers)
    folds = list(folds_of(options.folder, 1 if options.full else FOLDS))
    folds = [(seed, *fold) for seed, fold in enumerate(folds) if seed in options.folds]
    for rate in options.rates:
        values, areas = values_for(options.batch, rate, {} if options.full else NARROW), []
        for seed, fold, train, scored in folds:
            method = trained(values, train, seed, options.every).fit()
            areas += [] if rank else [area(judge(method, scored.features), fold, scored)]
        if areas:
            each = " ".join(f"{value:.2f}" for value in areas)
            print(f"rate × {rate:g}: {fmean(areas):.2f} ({each})", flush=True)
    if options.workers > 1:
        dist.barrier()
        os._exit(0)  # gloo's threads sometimes abort an interpreter that is shutting down.


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--every", type=int, default=0)
    parser.add_argument("--rates", type=float, nargs="+", default=[1, 3, 10])
    parser.add_argument("--folds", type=int, nargs="+", default=range(FOLDS))
    parser.add_argument("--full", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        mp.spawn(work, (arguments, f"{scratch}/store"), nprocs=arguments.workers)
