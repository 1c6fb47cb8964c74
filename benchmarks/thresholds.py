"""Whether a checkpoint's threshold holds on new images, from a few images a class.

python -m benchmarks.thresholds DATA... [--sizes 3 5 10 19] [--draws 10] [--set KEY=VALUE]...

Each DATA is the `images.npz` that `gcm-ray data build` wrote. A draw gives a user three quarters of
its classes, with some images of each, and runs `data build` and `sweep` on those alone. The
checkpoint then predicts all the other images. The baseline is the cosine to the nearest training
image, with its threshold from leave-one-out scores.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import gcm_ray
from gcm_ray.data.folds import places_in_class
from gcm_ray.data.user.reading import read_items
from gcm_ray.evaluation.curve import OpenSetCurve
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.evaluation.quantiles import get_percentiles
from gcm_ray.inference.classifier import Classifier
from gcm_ray.sweeping.in_process import InProcessSweep

KNOWN_FRACTION = 0.75
KEEP_SEEN = 0.95


def read_features(path):
    items = read_items(path)
    return items.array, np.array(items.labels)


def run_sweep(features, labels, seed, overrides, directory, *, final_only=False):
    """Builds and sweeps with one refit. Returns the run, and each method's refit record.

    `final_only` skips the tested refit's calibration, which the final model does not use.
    """
    np.savez(directory / "input.npz", features=features, labels=labels)
    gcm_ray.build_data(directory / "input.npz", directory / "draw", seed=seed)
    overrides = ["seeds=1", "openness=[0.9]", *overrides]
    sweep = InProcessSweep(directory / "draw/draw.yaml", *overrides, out=directory / "run")
    if final_only:
        for study in sweep.scheduler.studies.values():
            study.jobs = replace(study.jobs, record=replace(study.jobs.record, calibration_folds=0))
    sweep.work()
    studies = [history for history in sweep.histories if not history.parts]
    return directory / "run", {study.study.method: study.tested_refits[0] for study in studies}


def load_classifier(run_directory, checkpoint_files):
    return Classifier.load((run_directory / checkpoint_files["model.json"]).parent)


def predict_outcomes(classifier, features, labels):
    table = classifier.predict(features)
    names = np.unique([*labels, *classifier.gate.class_names])
    predicted = np.searchsorted(names, table["seen_class"].to_pylist())
    is_unknown = ~np.isin(labels, classifier.gate.class_names)
    margins = table["margin"].to_numpy()
    return Outcomes(np.searchsorted(names, labels), is_unknown, margins, predicted, predicted)


def measure_nearest_neighbour(train, fresh, is_unknown):
    train, fresh = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (train, fresh))
    similarities = train @ train.T
    np.fill_diagonal(similarities, -1)
    threshold = get_percentiles(similarities.max(1))[round(100 * (1 - KEEP_SEEN))]
    is_accepted = (fresh @ train.T).max(1) > threshold
    return {
        "kept": 100 * is_accepted[~is_unknown].mean(),
        "accepted": 100 * is_accepted[is_unknown].mean(),
    }


def measure_draw(features, labels, size, seed, overrides):
    """Returns each method's metrics on the images that the draw did not give the user."""
    rng = np.random.default_rng([seed, size])
    rows = rng.permutation(len(labels))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    classes = rng.permutation(np.unique(labels))
    is_known = np.isin(labels[rows], classes[: round(KNOWN_FRACTION * len(classes))])
    is_fresh = places_in_class(labels[rows]) >= size
    train, fresh = rows[is_known & ~is_fresh], rows[is_fresh]
    results = {
        "1-NN": measure_nearest_neighbour(features[train], features[fresh], ~is_known[is_fresh])
    }
    with tempfile.TemporaryDirectory() as directory:
        run, refits = run_sweep(
            features[train], labels[train], seed, overrides, Path(directory), final_only=True
        )
        for method, refit in refits.items():
            classifier = load_classifier(run, refit.final_checkpoint)
            curve = OpenSetCurve(predict_outcomes(classifier, features[fresh], labels[fresh]))
            calibrated = curve.at(classifier.chosen_omega(None, KEEP_SEEN, None))
            default = curve.at(classifier.omega)
            results[method] = {
                "kept": 100 - calibrated["rejected"],
                "accepted": calibrated["accepted"],
                "AUROC": curve.areas["AUROC"],
                "F1 loss": curve.metrics["F1"].max() - default["F1"],
                "default rejected": default["rejected"],
                "default accepted": default["accepted"],
            }
    return results


def format_means(draws):
    """Formats each metric's mean and standard error over a list of dictionaries."""
    cells = []
    for metric in draws[0]:
        values = np.array([draw[metric] for draw in draws])
        standard_error = values.std(ddof=min(len(values) - 1, 1)) / len(values) ** 0.5
        cells.append(f"{metric} {values.mean():.1f} ± {standard_error:.1f}")
    return "; ".join(cells)


def main(options):
    torch.set_num_threads(1)
    pooled = defaultdict(list)
    for path in options.data:
        features, labels = read_features(path)
        for size in options.sizes:
            seeds = range(options.first_seed, options.first_seed + options.draws)
            draws = [measure_draw(features, labels, size, seed, options.set) for seed in seeds]
            for method in draws[0]:
                results = [draw[method] for draw in draws]
                pooled[size, method] += results
                print(f"{path}, {size} images, {method}: {format_means(results)}", flush=True)
    for (size, method), results in pooled.items():
        print(f"all, {size} images, {method}: {format_means(results)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--sizes", type=int, nargs="+", default=[3, 5, 10, 19])
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[])
    main(parser.parse_args())
