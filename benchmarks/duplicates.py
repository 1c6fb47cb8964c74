"""Whether the tables hold on new images when the input has near duplicates.

python -m benchmarks.duplicates DATA FRESH [--draws 10] [--set KEY=VALUE]...

DATA and FRESH are each the `images.npz` that `gcm-ray data build` wrote: of photographs with near
duplicates, and of other photographs of the same classes. Each draw builds DATA with another seed.
Its tested refit then predicts samples of FRESH with the test set's class sizes, since F1 depends on
the fraction of unknown images.
"""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

from benchmarks.thresholds import (
    format_means,
    load_classifier,
    predict_outcomes,
    read_features,
    run_sweep,
)
from gcm_ray.data.formats.npz import load_npz
from gcm_ray.evaluation.curve import OpenSetCurve

SAMPLE_COUNT = 20
METRICS = ("F1", "rejected")


def measure_draw(data, fresh, seed, overrides, directory):
    run, refits = run_sweep(*data, seed, overrides, directory)
    dataset = load_npz(directory / "draw/images.npz")
    test_names = np.array(dataset.development.class_names)[dataset.test.labels]
    fresh_features, fresh_names = fresh
    rng = np.random.default_rng(seed)
    samples = [
        [rng.choice(np.flatnonzero(fresh_names == name)) for name in test_names]
        for _ in range(SAMPLE_COUNT)
    ]
    for method, refit in refits.items():
        classifier = load_classifier(run, refit.checkpoint)
        outcomes = predict_outcomes(classifier, fresh_features, fresh_names)
        on_fresh = [OpenSetCurve(outcomes[rows]).at(classifier.omega) for rows in samples]
        results = {}
        for metric in METRICS:
            fresh_value = np.mean([metrics[metric] for metrics in on_fresh])
            results[f"table {metric}"] = refit.metrics[metric]
            results[f"fresh {metric}"] = fresh_value
            results[f"{metric} difference"] = refit.metrics[metric] - fresh_value
        yield method, results


def main(options):
    torch.set_num_threads(1)
    data, fresh = read_features(options.data), read_features(options.fresh)
    draws = defaultdict(list)
    for seed in range(options.draws):
        with tempfile.TemporaryDirectory() as directory:
            for method, results in measure_draw(data, fresh, seed, options.set, Path(directory)):
                draws[method].append(results)
    for method, results in draws.items():
        print(f"{method}: {format_means(results)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("fresh", type=Path)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--set", action="append", default=[])
    main(parser.parse_args())
