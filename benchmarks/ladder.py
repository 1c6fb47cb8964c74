"""Validation AUROC of the open-set `paper` ladder on MNIST, by rate and τ. No test image is read.

python -m benchmarks.ladder [--rates 1e-4 3e-4] [--temperatures 20 200] [--splits 3]

It has half the width and 2 of the 50 epochs, and one fold of each published class split.
"""

import argparse
from itertools import product
from statistics import fmean

from benchmarks.nested import trained_objective
from gcm_ray.data.folds import take
from gcm_ray.data.sources import resolve_data_root
from gcm_ray.devices import default_device
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.tasks import find_task

REDUCED = {"width": 32, "decoder_width": 32, "epochs": 2}


def main(options):
    task = find_task("osr")
    source = task.built_in["MNIST"]("MNIST", resolve_data_root(None))
    data, method = source.load().development, task.methods["gcm-cf"]
    folds = [task.validation_fold(data, 0, s.seen) for s in source.class_splits()[: options.splits]]
    parts = [
        (f, TrainingSet(data, f, default_device()), take(data.samples, f.scored)) for f in folds
    ]
    for lr, temperature in product(options.rates, options.temperatures):
        values = method.recipe("paper", "MNIST") | REDUCED | {"lr": lr, "temperature": temperature}
        areas = [trained_objective(task, method, values, *part, n) for n, part in enumerate(parts)]
        each = " ".join(f"{area:.2f}" for area in areas)
        print(f"lr {lr:g}, τ {temperature:g}: {fmean(areas):.2f} ({each})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-4, 3e-4])
    parser.add_argument("--temperatures", type=float, nargs="+", default=[20, 200])
    parser.add_argument("--splits", type=int, default=3)
    main(parser.parse_args())
