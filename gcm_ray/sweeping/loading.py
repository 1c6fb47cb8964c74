"""Loads a plan's data, and checks it as `data check` does before anything trains."""

from dataclasses import dataclass

import numpy as np

from gcm_ray.data.dataset import Dataset
from gcm_ray.data.folds import MIN_SEEN, ClassSplit
from gcm_ray.errors import UserError
from gcm_ray.spec.plan import Plan

_NEED_UNKNOWN_IMAGES = ("AUROC", "OSCR", "FPR95", "accepted")


@dataclass(frozen=True)
class CheckedData:
    """Holds a data set that may be trained on, with what its tables must say of it."""

    dataset: Dataset
    remarks: list[str]
    is_as_published: bool


def load_data(plan: Plan, *, download: bool = True) -> dict[str, CheckedData]:
    # The user's own files first: a mistake in one should not wait for a download.
    names = sorted(plan.data, key=lambda name: plan.data[name].source.needs_download)
    return {n: _load(plan, n) for n in names if download or not plan.data[n].source.needs_download}


def _load(plan: Plan, name: str) -> CheckedData:
    (entry, source, splits, _), task, spec = plan.data[name], plan.task, plan.spec
    dataset = source.load()
    try:
        for split in splits:
            _check_classes(dataset, split)
            if len(split.seen) < MIN_SEEN and plan.protocol.objective in _NEED_UNKNOWN_IMAGES:
                raise UserError(
                    f"the objective {plan.protocol.objective} needs at least {MIN_SEEN} seen "
                    f"classes, got {len(split.seen)}. Set `objective: accuracy`."
                )
        for seen in [split.seen for split in splits] or [()]:
            studies = (study for study in plan.studies_on(name) if study.seen == seen)
            count = max((plan.folds(study, dataset.development) for study in studies), default=1)
            folds = task.validation_folds(dataset.development, spec.seed, seen, count)
            images = min(len(fold.train) for fold in folds)
            if images < spec.resources.workers:
                raise UserError(
                    f"resources.workers is over its {images} training images: use fewer."
                )
        findings = task.examine(dataset, source)
        for word in (word for word in findings.refusals if word not in (entry.allow or ())):
            raise UserError(
                f"has {findings.refusals[word]}. Mend or remove them. To train on it as it is, "
                f"give its entry `allow: [{word}]`, and every table will say so."
            )
    except UserError as error:
        raise UserError(f"{plan.path}: data set {name!r}: {error}") from None
    remarks = findings.remarks + [f"The data has {problem}." for problem in findings.problems]
    return CheckedData(dataset, remarks, task.is_as_published(task.benchmark_in(source), dataset))


def _check_classes(dataset: Dataset, split: ClassSplit) -> None:
    trained, tested = dataset.development.seen_classes, np.unique(dataset.test.labels)
    for key, classes, present, part in (
        ("seen", split.seen, trained, "training"),
        ("seen", split.seen, tested, "test"),
        ("unknown", split.unknown or (), tested, "test"),
    ):
        if len(absent := np.setdiff1d(classes, present)):
            raise UserError(f"{key} class {absent[0]} has no {part} images. Correct `{key}`.")
    if not (len(np.setdiff1d(tested, split.seen)) or dataset.development.split_id):
        raise UserError("every test class is seen, so nothing is unknown. Leave one out of `seen`.")
