"""Describes a data set of any task, and finds faults that do not stop it loading."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gcm_ray.data.backbones.choosing import short_name
from gcm_ray.data.dataset import Dataset, Ints, Samples
from gcm_ray.data.names import some
from gcm_ray.data.outliers import outlying_rows

BENCHMARK_COPIES = 0.01  # The share of test images that a benchmark may repeat from training.


@dataclass(frozen=True)
class Findings:
    """Holds what `data check` prints."""

    facts: list[str]
    problems: list[str] = field(default_factory=list)
    # The problems that falsify results and so stop a sweep, by their word in a spec's `allow`.
    refusals: dict[str, str] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)  # The facts that belong beside any result.

    def refuse(self, word: str, problem: str) -> None:
        self.problems.append(problem)
        self.refusals[word] = problem


def listed(title: str, names: Sequence[str], classes: Ints | None) -> list[str]:
    """Returns a line that names the classes, or no line if there are none."""
    named = [] if classes is None else [names[c] for c in classes]
    return [f"{title}, {len(named)}: {some(named)}"] if named else []


def examine(task: str, data: Dataset, *, is_benchmark: bool) -> Findings:
    development, train, test = data.development, data.development.samples, data.test
    shape = " × ".join(map(str, train.features.shape[1:]))
    facts = [
        f"task: {task}",
        f"fingerprint: {data.fingerprint}",
        f"each image: {shape} numbers",
        f"training images: {_counted(train)}",
        f"test images: {_counted(test)}",
    ]
    findings, names = Findings(facts, remarks=list(data.notes)), development.class_names
    if development.inputs.backbone:
        findings.remarks.append(
            f"The features are from {short_name(development.inputs)}, which may have met the "
            "unseen classes in its pretraining."
        )
    trained = set(_digests(train))
    if copies := [row for row, digest in enumerate(_digests(test)) if digest in trained]:
        found = f"{len(copies)} test images equal a training image"
        if is_benchmark and len(copies) <= BENCHMARK_COPIES * len(test.labels):
            findings.remarks.append(f"In this benchmark, {found}.")
        else:
            findings.refuse(
                "copies", f"a leak: {found}, the first in {names[test.labels[copies[0]]]!r}"
            )
    findings.problems.extend(_describe_crossing_groups(data))
    if train.features.ndim == 2:
        far, far_tested = outlying_rows(data)
        if far:
            findings.refuse("outliers", f"training features {far}")
        findings.problems.extend([f"test features {far_tested}"] if far_tested else [])
    untested = np.setdiff1d(train.labels, test.labels)
    findings.problems.extend(
        listed("classes with training images but no test images", names, untested)
    )
    if shared := [name for name, count in Counter(names).items() if count > 1]:
        facts.append(f"names that `predict` gives to several classes: {some(shared)}")
    return findings


def _describe_crossing_groups(data: Dataset) -> list[str]:
    """Returns a line on the test images that are related to training images, if there are any."""
    train, test = data.development.samples, data.test
    if train.groups is None:
        return []
    rows = np.flatnonzero(np.isin(test.get_groups(), train.groups)).tolist()
    if not rows:
        return []
    names = [
        data.image_names[len(train.labels) + row] if data.image_names else f"test row {row + 1}"
        for row in rows
    ]
    problem = "test images that are near duplicates of a training image, or in its group"
    return [f"{problem}, which inflates results, {len(rows):,}: {some(names)}"]


def _counted(samples: Samples) -> str:
    sizes = np.unique(samples.labels, return_counts=True)[1]
    return f"{len(samples.labels):,}, from {sizes.min():,} to {sizes.max():,} per class"


def _digests(samples: Samples) -> list[bytes]:
    return [hashlib.sha256(row.tobytes()).digest() for row in samples.features]
