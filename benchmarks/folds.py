"""`gcm-cf` against `gaussian` on class folds, at the `fast` values. No test image is read.

python -m benchmarks.folds DATA [--folds 10] [--seed 1] [--unlabelled] [NAME=VALUE]...

DATA is a zero-shot folder or a built-in name. It prints mean AUSUC, and paired differences with 95%
intervals over the folds. With `--unlabelled`, it also adapts to pools drawn from one half of a
fold's scored images, and scores the other half.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from ruamel.yaml import YAML
from scipy import stats
from torch.utils.flop_counter import FlopCounterMode

from gcm_ray.data.folds import take
from gcm_ray.data.formats.detection import source_at
from gcm_ray.data.sources import resolve_data_root
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.inference.judging import chunks_of, judge_chunks
from gcm_ray.methods.adapting import with_unlabelled
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.tasks import find_task
from gcm_ray.training.scoring import outcomes_of
from gcm_ray.training.trainer import Trainer

TASK, CPU = find_task("zsl"), torch.device("cpu")


def trained(name, train, seed, kind, changes):
    values = TASK.methods[name].recipe("fast", kind)
    values |= {key: value for key, value in changes.items() if name == "gcm-cf"}
    trainer = Trainer(TASK.methods[name], values, train, seed)
    while trainer.epoch < trainer.schedule.epochs:
        trainer.run_epoch()
    return trainer.fit()


def ausuc(method, fold, scored, ending=""):
    columns = judge_chunks(method, chunks_of(scored.features, CPU), also_without=bool(ending))
    own = {name: columns[name + ending] for name in ("margin", "seen_class", "unseen_class")}
    return TASK.curve(Outcomes.from_table(outcomes_of(own, fold, scored.labels))).areas["AUSUC"]


def pools(fold, labels, random):
    """Yields each case's name, its pool and its scored images."""
    half, unseen = random.random(len(labels)) < 0.5, np.isin(labels, fold.unseen)
    rare = np.isin(labels, fold.unseen[::2])
    yield "the scored images", half | ~half, half | ~half
    yield "the other half", half, ~half
    yield "seen images only", half & ~unseen, ~half
    yield "half the unseen classes", half & ~rare, ~half
    yield "classes ten times apart", half & (~rare | (random.random(len(labels)) < 0.1)), ~half


def one_fold(data, kind, number, options):
    fold = TASK.nth_fold(data, options.seed, (), number, options.folds)
    train, scored = TrainingSet(data, fold, CPU), take(data.samples, fold.scored)
    changes = dict(YAML(typ="safe").load(c.replace("=", ": ")).popitem() for c in options.changes)
    ours, baseline = (trained(n, train, number, kind, changes) for n in ("gcm-cf", "gaussian"))
    figures = {"gcm-cf": ausuc(ours, fold, scored), "gaussian": ausuc(baseline, fold, scored)}
    figures["gcm-cf, less gaussian"] = figures["gcm-cf"] - figures["gaussian"]
    without = ausuc(ours, fold, scored, "_without")
    figures["without its counterfactuals, less gaussian"] = without - figures["gaussian"]
    cases = pools(fold, scored.labels, np.random.default_rng(number)) if options.unlabelled else ()
    for name, pool, rows in cases:
        adapted = with_unlabelled(ours, [*chunks_of(scored.features[pool], CPU)])
        after, before = (ausuc(each, fold, take(scored, rows)) for each in (adapted, ours))
        figures[f"gcm-cf's gain from {name}"] = after - before
    if not number:
        with FlopCounterMode(display=False) as counter:
            ausuc(trained("gcm-cf", train, 0, kind, changes), fold, scored, "_without")
        print(f"One fold of a gcm-cf trial: {counter.get_total_flops() / 1e12:.2f} TFLOP")
    return figures


def main(options):
    torch.set_num_threads(1)
    source = source_at(Path(options.data))
    source = source or TASK.built_in[options.data](options.data, resolve_data_root(None))
    data, found = source.load().development, defaultdict(list)
    for number in range(options.folds):
        for name, value in one_fold(data, source.kind, number, options).items():
            found[name].append(value)
    for name, values in found.items():
        half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
        print(f"{name}: {np.mean(values):.2f} ± {half:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("changes", nargs="*")
    parser.add_argument("--folds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--unlabelled", action="store_true")
    main(parser.parse_intermixed_args())
