"""Compare our search with Ray Tune's `OptunaSearch` and ASHA by nested cross-validation.

python -m benchmarks.search TASK [--splits 5] [--images N] [--folds N]

Each split holds out an outer fold of the training data, whose scored images and unseen classes
neither search reads. Both search `gcm-cf`'s default space on the same inner folds, from the recipe.
Each selected configuration is then trained on all inner images and scored on the outer fold.

Tune runs 24 trials with a fold as ASHA's unit, and is charged the processor time of its trials
alone. Our search is charged all its time, and selects at each of `BUDGET_FRACTIONS` of Tune's.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from scipy import stats

from benchmarks.nested import nested, trained_objective
from gcm_ray.data.dataset import Dataset
from gcm_ray.data.folds import take
from gcm_ray.data.sources import resolve_data_root
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.spec.space import Choice
from gcm_ray.sweeping.in_process import local_runner, run_jobs
from gcm_ray.sweeping.loading import CheckedData
from gcm_ray.sweeping.on_ray.connection import connect
from gcm_ray.sweeping.sweep import Sweep, prepare
from gcm_ray.tasks import find_task

TRIAL_COUNT = 24
BUDGET_FRACTIONS = (0.15, 0.5)
CPU = torch.device("cpu")


def subsample_development(dataset, image_count, seed):
    """Return `dataset` with `image_count` random development images and the same outer fold."""
    data = dataset.development
    rows = np.sort(np.random.default_rng(seed).permutation(len(data.samples.labels))[:image_count])
    groups = None if data.groups is None else data.groups[rows]
    return Dataset(replace(data, samples=take(data.samples, rows), groups=groups), dataset.test)


def create_sweep(task, data, options, seed, directory):
    """Return a sweep whose test set is outer fold number `seed` of the development `data`."""
    dataset, seen_classes = nested(data, seed, 0)
    dataset = subsample_development(dataset, options.images, seed)
    entry = {"name": task.default_dataset}
    if seen_classes:
        entry["seen"] = [seen_classes]
    spec = {"task": task.name, "datasets": [entry], "trials": TRIAL_COUNT, "seed": seed}
    spec["folds"] = options.folds or "auto"
    spec_path = directory / "spec.yaml"
    spec_path.write_text(json.dumps(spec))
    plan, run = prepare(spec_path, directory / str(seed), (), None)
    sweep = Sweep(plan, run, {entry["name"]: CheckedData(dataset, [], False)})
    sweep.recorder.open(lambda: None)
    return sweep


def run_tune_search(sweep, directory):
    """Return the parameters of Tune's best complete trial, and all trials' processor seconds."""
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    task = sweep.plan.task
    study = sweep.plan.studies[-1]
    seed = sweep.plan.spec.seed
    data = sweep.datasets[study.dataset].development
    folds = task.validation_folds(data, seed, study.seen, sweep.plan.folds(study, data))

    def make_domain(dimension):
        if isinstance(dimension, Choice):
            return tune.choice(dimension.values)
        return (tune.loguniform if dimension.log else tune.uniform)(dimension.low, dimension.high)

    class Trial(tune.Trainable):
        def setup(self, config):
            torch.set_num_threads(1)
            self.training_sets = [TrainingSet(data, fold, CPU) for fold in folds]
            self.score_fold(study.space.base | {"epochs": 1}, 0)  # Excludes lazy imports' time.
            self.reset_config(config)

        def reset_config(self, config):
            self.params = study.space.base | config
            self.scores = []
            self.seconds = 0.0
            return True

        def score_fold(self, params, index):
            fold = folds[index]
            samples = take(data.samples, fold.scored)
            return trained_objective(
                task, study.method, params, fold, self.training_sets[index], samples, seed + index
            )

        def step(self):
            start_time = time.process_time()
            self.scores.append(self.score_fold(self.params, len(self.scores)))
            self.seconds += time.process_time() - start_time
            return {"score": fmean(self.scores), "folds": len(self.scores), "seconds": self.seconds}

    results = tune.Tuner(
        Trial,
        param_space={name: make_domain(value) for name, value in study.space.dimensions.items()},
        tune_config=tune.TuneConfig(
            metric="score",
            mode="max",
            search_alg=OptunaSearch(points_to_evaluate=[study.space.first_point()], seed=seed),
            scheduler=ASHAScheduler("folds", max_t=len(folds), reduction_factor=3),
            num_samples=TRIAL_COUNT,
            max_concurrent_trials=1,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            storage_path=str(directory),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
    finished = [result for result in results if not result.error]
    complete = [result for result in finished if result.metrics["folds"] == len(folds)]
    best_result = max(complete, key=lambda result: result.metrics["score"])
    seconds = sum(result.metrics["seconds"] for result in finished)
    return study.space.base | best_result.config, seconds


def run_sweep_search(sweep, budgets):
    """Return, for each of `budgets` in processor seconds, the parameters selected within it."""
    study = sweep.plan.studies[-1]
    history = sweep.recorder.history(study)
    runner = local_runner(sweep, CPU)
    selected_params = [study.space.base] * len(budgets)
    start_time = time.process_time()
    seconds = 0.0
    while seconds < max(budgets) and len(history.trials) < TRIAL_COUNT:
        run_jobs(sweep, runner, 1)
        seconds = time.process_time() - start_time
        for index, budget in enumerate(budgets):
            if history.winner and seconds <= budget:
                selected_params[index] = history.winner.params
    return selected_params


def score_outer_fold(sweep, params):
    """Train with `params` on all inner images, and return the objective on the outer fold."""
    task = sweep.plan.task
    study = sweep.plan.studies[-1]
    dataset = sweep.datasets[study.dataset]
    fold = task.refit_fold(dataset.development, study.seen)
    training_set = TrainingSet(dataset.development, fold, CPU)
    return trained_objective(
        task, study.method, params, fold, training_set, dataset.test, sweep.plan.spec.seed
    )


def compare_searches(sweep, directory):
    """Return the outer fold's score for each search, by name, and Tune's processor seconds."""
    scores = {"recipe": score_outer_fold(sweep, sweep.plan.studies[-1].space.base)}
    tune_params, tune_seconds = run_tune_search(sweep, directory)
    scores["Tune"] = score_outer_fold(sweep, tune_params)
    budgets = [fraction * tune_seconds for fraction in BUDGET_FRACTIONS]
    for fraction, params in zip(BUDGET_FRACTIONS, run_sweep_search(sweep, budgets), strict=True):
        scores[f"ours at {fraction:.0%}"] = score_outer_fold(sweep, params)
    return scores, tune_seconds


def print_differences(split_scores):
    """Print each mean score, and its paired difference from Tune's with a 95% t interval."""
    tune_scores = [scores["Tune"] for scores in split_scores]
    for name in split_scores[0]:
        values = [scores[name] for scores in split_scores]
        line = f"{name}: mean {fmean(values):.2f}"
        if name != "Tune" and len(values) > 1:
            low, high = stats.ttest_rel(values, tune_scores).confidence_interval()
            line += f", minus Tune {(low + high) / 2:+.2f} ({low:+.2f} to {high:+.2f})"
        print(line)


def main(options):
    torch.set_num_threads(1)
    task = find_task(options.task)
    source = task.built_in[task.default_dataset](task.default_dataset, resolve_data_root(None))
    data = source.load().development
    split_scores = []
    with tempfile.TemporaryDirectory() as directory, connect("local"):
        for seed in range(options.splits):
            sweep = create_sweep(task, data, options, seed, Path(directory))
            scores, tune_seconds = compare_searches(sweep, Path(directory))
            split_scores.append(scores)
            line = ", ".join(f"{name} {score:.2f}" for name, score in scores.items())
            print(f"split {seed}: {line}; Tune took {tune_seconds:.0f} s", flush=True)
    print_differences(split_scores)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("task")
    parser.add_argument("--splits", type=int, default=5, help="number of outer folds")
    parser.add_argument("--images", type=int, help="development images per split; default: all")
    parser.add_argument("--folds", type=int, help="number of inner folds; default: auto")
    main(parser.parse_args())
