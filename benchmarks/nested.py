"""The whole protocol inside a data set's training images. No test image is read.

python -m benchmarks.nested DATA METHOD [--splits 10] [--first 0] [--trials 8] [--poor] [--images N]

DATA is a zero-shot folder, an open-set `.npz` or a built-in name. In each split, a third of the
seen classes and a fifth of the other images stand in for the test set; an open-set split has six
seen classes, and the other training classes as unknown. It gives the objective of:

- `default`: the recipe's values, trained on every image with no protocol;
- `searched`: the sweep's refit, with what its ω loses against the best one;
- `winner`: the winner's values, trained as `default` is.

With `--poor`, the recipe's values are first replaced by poor ones.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev
from unittest import mock

import numpy as np
import torch

from gcm_ray.data.dataset import Dataset
from gcm_ray.data.folds import hold_out, take, validation_fold
from gcm_ray.data.formats.detection import source_at
from gcm_ray.data.sources import resolve_data_root
from gcm_ray.devices import default_device
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.inference.judging import judge
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.store.artifacts import read_outcomes
from gcm_ray.sweeping.in_process import local_runner, run_jobs
from gcm_ray.sweeping.loading import CheckedData
from gcm_ray.sweeping.sweep import Sweep, prepare
from gcm_ray.tasks import all_tasks, built_in_data
from gcm_ray.training.scoring import outcomes_of
from gcm_ray.training.trainer import Trainer

POOR = {"ridge": 1.0, "kernel_gamma": 3.0, "pooling": 0.6, "extrapolation": 0.9, "doubt": 0.0}
POOR |= {"shrinkage": 3.0, "residual_weight": 1.0}


def nested(data, seed, images):
    """Returns a data set made of training images, and any class split's seen classes."""
    random, seen = np.random.RandomState(seed), ()
    if images:
        rows = np.sort(random.permutation(len(data.samples.labels))[:images])
        data = replace(data, samples=take(data.samples, rows))
    if data.attributes.size:
        outer = validation_fold(replace(data, validation_classes=None), seed)
        train, test, unseen = outer.train, outer.scored, outer.unseen
    else:
        held = hold_out(data, np.ones(len(data.samples.labels), bool), 1 / 5, seed)
        train, test, unseen = np.flatnonzero(~held), np.flatnonzero(held), data.unseen_classes
        seen = tuple(sorted(random.permutation(data.seen_classes)[:6].tolist()))
    inner = replace(data, samples=take(data.samples, train), unseen_classes=unseen)
    pools = None if data.pools is None else data.pools[train]
    inner = replace(inner, validation_classes=None, pools=pools, split_id="")
    return Dataset(inner, take(data.samples, test)), seen


def trained_objective(task, method, values, fold, train, scored, seed):
    trainer = Trainer(method, values, train, seed, tf32=True, graphs=True)
    while trainer.epoch < trainer.schedule.epochs:
        trainer.run_epoch()
    outcomes = outcomes_of(judge(trainer.fit(), scored.features), fold, scored.labels)
    return task.curve(Outcomes.from_table(outcomes)).areas[task.objective]


def one_split(task, entry, data, options, seed, scratch):
    dataset, seen = nested(data, seed, options.images)
    spec = {"task": task.name, "datasets": [entry | ({"seen": [seen]} if seen else {})]}
    spec |= {"methods": [options.method], "trials": options.trials, "seeds": 1, "seed": seed}
    (scratch / "spec.yaml").write_text(json.dumps(spec))
    plan, run = prepare(scratch / "spec.yaml", scratch / str(seed), (), None)
    sweep = Sweep(plan, run, {entry["name"]: CheckedData(dataset, [], False)})
    sweep.recorder.open(lambda: None)
    run_jobs(sweep, local_runner(sweep, default_device()))
    study = plan.studies[-1]
    (refit,) = sweep.recorder.history(study).tested_refits
    curve = task.curve(Outcomes.from_table(read_outcomes(run.folder, refit)))
    figures = {"searched": refit.metrics[task.objective]}
    figures["ω's loss"] = curve.metrics[curve.target].max() - refit.metrics[curve.target]
    if options.trials > 1:
        trained = {"default": study.space.base} | ({} if options.poor else {"winner": refit.params})
        fold = task.refit_fold(dataset.development, seen)
        where = fold, TrainingSet(dataset.development, fold, default_device()), dataset.test
        for name, values in trained.items():
            is_known = "default" in figures and values == trained["default"]
            figures[name] = (
                figures["default"]
                if is_known
                else trained_objective(task, study.method, values, *where, seed)
            )
        figures["searched less default"] = figures["searched"] - figures["default"]
    return figures


def main(options):
    torch.set_num_threads(1)
    if source := source_at(Path(options.data)):
        task = next(task for task in all_tasks() if isinstance(source, task.stored_as))
        entry = {"name": "nested", "path": str(Path(options.data).resolve())}
    else:
        task, entry = built_in_data()[options.data], {"name": options.data}
        source = task.built_in[options.data](options.data, resolve_data_root(None))
    data, method, splits = source.load().development, task.methods[options.method], []
    poor = {name: (value, value) for name, value in POOR.items() if options.poor}
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(method.recipe_table, poor):
        for seed in range(options.first, options.first + options.splits):
            splits.append(one_split(task, entry, data, options, seed, Path(scratch)))
            print(seed, ", ".join(f"{n} {v:.2f}" for n, v in splits[-1].items()), flush=True)
    for name in splits[0]:
        values = [split[name] for split in splits]
        error = stdev(values) / len(values) ** 0.5 if values[1:] else float("nan")
        print(
            f"{name}: mean {fmean(values):.2f}, standard error {error:.2f}, most {max(values):.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("method")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("--images", type=int, default=0)
    parser.add_argument("--poor", action="store_true")
    main(parser.parse_args())
