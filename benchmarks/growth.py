"""How time and memory grow with the classes: `python -m benchmarks.growth [scoring|softmax|huge]`.

`huge` gives each zero-shot method ImageNet's 1,000 seen and 20,000 unseen classes, in a process of
its own so that its peak memory is its own.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import gcm_ray
from benchmarks.shapes import made_up, training_set
from gcm_ray.evaluation.curve import OpenSetCurve
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.evaluation.protocol import Protocol
from gcm_ray.inference.judging import judge
from gcm_ray.methods.zsl import METHODS
from gcm_ray.training.trainer import Trainer


def best_time(work):
    def once():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return min(once() for _ in range(3))


def open_set_outcomes(classes, rows):
    random = np.random.default_rng(0)
    label = random.integers(classes, size=rows)
    unseen = label >= classes // 2
    named = np.where(random.random(rows) < 0.7, label, random.integers(classes, size=rows))
    margin = random.normal(size=rows) - unseen
    return Outcomes(label, unseen, margin, named % (classes // 2), np.full(rows, -1))


def score_seconds(classes, rows):
    o = open_set_outcomes(classes, rows)
    prediction = np.where(o.margin > 0, o.seen_class.astype(str), "unknown")
    table = {"label": o.label, "unseen": o.unseen, "prediction": prediction, "margin": o.margin}
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.csv.write_csv(pa.table(table), path := Path(folder, "predictions.csv"))
        return best_time(lambda: gcm_ray.score(path))


def assessment_seconds(classes, rows):
    outcomes = open_set_outcomes(classes, rows)
    protocol = Protocol(OpenSetCurve, "AUROC", class_draws=5)
    return best_time(lambda: protocol.assess([outcomes], classes // 2))


def scoring():
    for timed, classes, rows in ((score_seconds, 2000, 30_000), (assessment_seconds, 100, 5000)):
        small, large = timed(classes, rows), timed(10 * classes, 10 * rows)
        print(f"{timed.__name__}: {small:.3f}, then {large:.3f}: {large / small:.1f} times")


def refit(name, seen, unseen):
    """With the `fast` recipe, ten images a seen class, and 2,048 features."""
    data, started = made_up(10 * seen, 300, seen, unseen), time.perf_counter()
    values = METHODS[name].recipe("fast", "")
    trainer = Trainer(METHODS[name], values, training_set(data), 0)
    for _ in range(trainer.schedule.epochs):
        trainer.run_epoch()
    judge(trainer.fit(), data.samples.features[:2000])
    seconds, peak = (
        time.perf_counter() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )
    print(f"{name}, {unseen:,} unseen: {seconds:.1f} s, {peak / 2**20:.2f} GiB", flush=True)


def softmax():
    for unseen in (200, 800, 3200):
        refit("tf-vaegan", 100, unseen)


def huge():
    for name in (name for name in METHODS if name != "prompt"):
        process = multiprocessing.get_context("spawn").Process(
            target=refit, args=(name, 1000, 20_000)
        )
        process.start()
        process.join()


if __name__ == "__main__":
    for part in (scoring, softmax, huge):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
