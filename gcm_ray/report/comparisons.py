"""Compares each two rows of a data set, and breaks each row down by class, from stored outcomes."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from gcm_ray.data.folds import UNKNOWN
from gcm_ray.data.names import UNKNOWN_NAME
from gcm_ray.evaluation.intervals import Measurement, image_keys, measure, paired_interval
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.store.artifacts import read_outcomes
from gcm_ray.store.history import History
from gcm_ray.store.records import StudyRecord
from gcm_ray.tasks import find_task

Line = dict[str, Any]
Tested = list[tuple[Outcomes, float]]  # Each refit's outcomes and ω.


def read_tested(history: History) -> Tested:
    tables = ((read_outcomes(history.folder, r), r.omega or 0.0) for r in history.tested_refits)
    return [(Outcomes.from_table(table), omega) for table, omega in tables]


def compare(
    splits: list[tuple[StudyRecord, Tested]], small_sample_metrics: Mapping[str, Collection[str]]
) -> Iterator[Line]:
    """Yield the rows of `comparisons.parquet`, from the class splits of one data set's methods.

    `low` and `high` are None if the interval has zero width, or if either method has the metric in
    `small_sample_metrics`, which is keyed by method.
    """
    if len({study.method for study, _ in splits}) < 2:
        return
    images = np.unique(np.concatenate([image_keys(tested[0][0].label) for _, tested in splits]))
    # By method and metric, then by class split and the refit's place among those of that split.
    measured: dict[str, dict[str, dict[str, Measurement]]] = defaultdict(lambda: defaultdict(dict))
    for study, tested in splits:
        split = [study.definition.get(side) or [] for side in ("seen", "unknown")]
        for place, (outcomes, omega) in enumerate(tested):
            curve = find_task(study.task).curve(outcomes)
            for metric, measurement in measure(curve, omega, images).items():
                measured[study.method][metric][f"{split} {place}"] = measurement
    for first, second in combinations(measured, 2):
        for metric, first_refits in measured[first].items():
            second_refits = measured[second][metric]
            shared_refits = [refit for refit in first_refits if refit in second_refits]
            if not shared_refits:
                continue
            interval = paired_interval([(first_refits[r], second_refits[r]) for r in shared_refits])
            is_small = any(metric in small_sample_metrics[method] for method in (first, second))
            names = {"dataset": study.dataset, "metric": metric}
            directions = ((first, second, interval), (second, first, interval.negated()))
            for method, against, directed_interval in directions:
                line = names | {"method": method, "against": against} | directed_interval._asdict()
                if is_small or interval.is_degenerate:
                    line |= {"low": None, "high": None}
                yield line


def by_class(study: StudyRecord, tested: Tested) -> Iterator[Line]:
    """Yields one class split's lines of `per_class.parquet`, over all its refits."""
    named = np.concatenate(
        [np.where(o.margin > w, o.seen_class, o.unseen_class) for o, w in tested]
    )
    label = np.concatenate([outcomes.label for outcomes, _ in tested])
    unseen = np.concatenate([outcomes.unseen for outcomes, _ in tested])
    is_right = (named == label) | (unseen & (named == UNKNOWN))
    pairs, counts = np.unique(np.c_[label, named][~is_right], axis=0, return_counts=True)
    commonest = dict(pairs[np.argsort(-counts, kind="stable")][::-1].tolist())

    def name(number: int) -> str:
        """A run of format 1 has no names."""
        if number == UNKNOWN:
            return UNKNOWN_NAME
        return study.class_names[number] if study.class_names else str(number)

    classes, first, places, sizes = np.unique(label, True, True, True)
    rights = np.bincount(places, is_right)
    for number, row, size, right in zip(classes.tolist(), first, sizes, rights, strict=True):
        yield vars(study) | {
            "class": name(number),
            "unseen": bool(unseen[row]),
            "images": int(size) // len(tested),
            "accuracy": 100 * right / size,
            "confused_with": name(commonest[number]) if number in commonest else None,
        }
