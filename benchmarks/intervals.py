"""How often the interval between two equal methods covers zero: `python -m benchmarks.intervals`.

A simulated image has a difficulty that every method meets, one for each method, and noise for each
refit. A refit's luck moves all its margins and classes at once.
"""

import sys
from collections import defaultdict

import numpy as np

from gcm_ray.evaluation.curve import OpenSetCurve, ZeroShotCurve
from gcm_ray.evaluation.intervals import image_keys, measure, paired_interval
from gcm_ray.evaluation.outcomes import Outcomes

# The curve, and the classes and images per class of each side.
SHAPES = {"CUB2010": (ZeroShotCurve, 150, 6, 50, 30), "open-set": (OpenSetCurve, 6, 100, 4, 100)}
# Classes and images per class of the unseen side, around `MIN_IMAGE_COUNT`.
SMALL_UNSEEN_SHAPES = ((1, 3), (1, 5), (2, 5), (4, 5), (8, 5))
SMALL_CLASS_SIZES = (1, 2, 3, 4)  # Test images per seen class, around `MIN_CLASS_SIZE`.
LUCK = {"none": 0.0, "some": 0.03, "much": 0.15}


def simulated(random, shape, refits, luck):
    """Each of two methods' measurements, by refit."""
    curve, seen, per_seen, unseen, per_unseen = shape
    label = np.repeat(range(seen + unseen), [per_seen] * seen + [per_unseen] * unseen)
    is_unseen, keys = label >= seen, np.sort(image_keys(label))
    shared, methods = random.normal(size=(2, len(label))), []
    for _ in range(2):
        own, measured = 0.8 * shared + 0.5 * random.normal(size=shared.shape), []
        for _ in range(refits):
            gate, naming = own + 0.35 * random.normal(size=shared.shape)
            good = luck * random.normal()
            margin = gate + np.where(is_unseen, -1.4 - good, good)
            is_right = naming + good > -0.6
            seen_class = np.where(is_right & ~is_unseen, label, (label + 1) % seen)
            outcomes = Outcomes(label, is_unseen, margin, seen_class, np.where(is_right, label, -1))
            measured.append(measure(curve(outcomes), -0.9, keys))
        methods.append(measured)
    return methods


def coverage(shape, refits, luck, repeats):
    random, covered = np.random.default_rng(0), defaultdict(list)
    for _ in range(repeats):
        first, second = simulated(random, shape, refits, luck)
        for metric in first[0]:
            _, low, high = paired_interval(
                [(a[metric], b[metric]) for a, b in zip(first, second, strict=True)]
            )
            covered[metric].append(low <= 0 <= high)
    return {metric: 100 * np.mean(hits) for metric, hits in covered.items()}


def print_coverage(title, percentages):
    line = ", ".join(f"{metric} {percentage:.1f}" for metric, percentage in percentages.items())
    print(f"{title}: {line}", flush=True)


def print_small_sample_coverage(repeats):
    """Print the coverage with one refit, for few unseen images and for small seen classes."""
    for class_count, class_size in SMALL_UNSEEN_SHAPES:
        percentages = coverage((OpenSetCurve, 6, 20, class_count, class_size), 1, 0.0, repeats)
        print_coverage(f"{class_count * class_size} unseen images", percentages)
    for class_size in SMALL_CLASS_SIZES:
        percentages = coverage((OpenSetCurve, 22, class_size, 8, 10), 1, 0.0, repeats)
        print_coverage(f"{class_size} images per seen class", percentages)


def main(repeats=5000):
    print_small_sample_coverage(int(repeats))
    for name, shape in SHAPES.items():
        for refits, luck in [(1, "none"), *((n, luck) for n in (2, 3, 5) for luck in LUCK)]:
            percentages = coverage(shape, refits, LUCK[luck], int(repeats))
            print_coverage(f"{name}, {refits} refits, luck {luck}", percentages)


if __name__ == "__main__":
    main(*sys.argv[1:])
