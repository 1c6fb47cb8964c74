"""Times a few real steps of each study, for `--estimate`. It writes no run."""

import resource
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from rich.filesize import decimal

from gcm_ray.data.dataset import Dataset
from gcm_ray.devices import default_device, usable_gpus
from gcm_ray.inference.judging import CHUNK, judge
from gcm_ray.methods.base import Method
from gcm_ray.methods.training_set import TrainingSet
from gcm_ray.spec.entries import Study
from gcm_ray.spec.plan import Plan
from gcm_ray.sweeping.loading import load_data
from gcm_ray.sweeping.on_ray.machine import usable_cores
from gcm_ray.sweeping.on_ray.resources import Nodes, allocate
from gcm_ray.sweeping.search import pruning
from gcm_ray.sweeping.time_left import as_text, folds_per_trial
from gcm_ray.training.trainer import Trainer

ENOUGH_SECONDS = 0.5  # Of judging, to tell its speed.
GIB = 2**30
LINK_BYTES = 1.25e9  # A second.


class Cost(NamedTuple):
    """Holds the seconds of one worker for all of a study's training, and for the rest."""

    training: float
    scoring: float
    traffic: float  # The bytes that each of a trial's workers sends in that training.


def estimate(plan: Plan) -> Iterator[str]:
    """Yields a line for each study as it is timed, then the whole sweep's time and memory."""
    spec, data, studies = plan.spec, load_data(plan), plan.studies
    device = default_device(spec.resources.gpus != 0)
    here = Nodes(usable_cores(), usable_gpus() if device.type == "cuda" else 0)
    demand = sum(study.trials(spec.trials) for study in studies)
    resources = spec.resources.model_copy(update={"workers": 1})
    allocation = allocate(resources, spec.recipe, [here], demand)
    torch.set_num_threads(allocation.cpus)
    costs: dict[tuple[str, str], Cost] = {}  # Class splits cost alike, so the first is timed.
    totals: dict[tuple[str, str], float] = dict.fromkeys(((s.dataset, s.name) for s in studies), 0)
    trainings, traffic = set(), 0.0
    for study in studies:
        if (name := (study.dataset, study.name)) not in costs:
            costs[name] = _cost(plan, study, data[study.dataset].dataset, device)
        is_first = (training := (study.dataset, str(study.training_definition))) not in trainings
        trainings.add(training)
        totals[name] += costs[name].training * is_first + costs[name].scoring
        traffic += costs[name].traffic * is_first
        if study is [each for each in studies if (each.dataset, each.name) == name][-1]:
            yield f"{' / '.join(name)}: {as_text(totals[name])} of one worker"
    # Trials that share a GPU are counted as if they took turns.
    at_once = min(allocation.slots, here.gpus or allocation.slots)
    seconds = sum(totals.values()) / at_once
    yield f"The whole sweep: {seconds / 3600:.2f} hours on this machine, with trials {allocation}."
    yield _memory(device)
    if spec.time_budget and spec.time_budget < seconds:
        yield f"The spec's time_budget will end the search after {as_text(spec.time_budget)}."
    yield (
        "That is for one worker a trial, at each study's first values, from the start. A cluster "
        "divides it by its workers."
    )
    if (workers := spec.resources.workers) > 1:
        yield (
            f"With {workers} workers a trial, each sends {decimal(int(traffic))} over the sweep, "
            f"which adds {as_text(traffic / LINK_BYTES)} on a link of 10 Gb/s."
        )


def _cost(plan: Plan, study: Study, dataset: Dataset, device: torch.device) -> Cost:
    spec, data, fast = plan.spec, dataset.development, plan.fast_cuda(study)
    count, values = plan.folds(study, data), {**study.space.base, **study.space.first_point()}
    fold = plan.task.nth_fold(data, spec.seed, study.seen, 0, count)
    train = TrainingSet(data, fold, device)

    def start() -> Trainer:
        return Trainer(study.method, values, train, spec.seed, tf32=fast, graphs=fast)

    first_start = _seconds(start)  # With the statistics that later trials find ready.
    later_start, trainer = _seconds(start), start()
    epochs = trainer.schedule.epochs * trainer.time_epoch()
    fitting = _seconds(trainer.fit)
    per_image = _seconds_per_image(trainer.method, data.samples.features[fold.scored])

    trials, seeds = study.trials(spec.trials), plan.seeds(study)
    is_pruned = pruning.applies(spec.pruning, trials)
    whole = min(trials, pruning.MIN_RIVALS + 1)  # The first trials have nothing to be pruned by.
    folds = whole * count + (trials - whole) * folds_per_trial(study, count, is_pruned)
    growth = len(plan.task.refit_fold(data, study.seen).train) / len(fold.train)
    # A trial's other scorings share its passes through the networks, and half stop at each fold.
    scorings = 1 + study.new_scorings(2) / 4 * (trials > 1)
    scoring = folds * scorings * (later_start + fitting + per_image * len(fold.scored))
    scoring += 2 * (study.new_scorings(1) - study.new_scorings(2)) * later_start * (trials > 1)
    calibrations = plan.calibration_folds(study, data) + plan.count_final_folds(study, dataset)
    refits = (seeds + calibrations) * growth
    scoring += refits * (later_start + fitting) + seeds * per_image * len(dataset.test.labels)
    scoring += (count + calibrations + 1) * first_start
    workers, sent = spec.resources.workers, 0.0
    if workers > 1:
        sent = trainer.schedule.epochs * start().epoch_traffic(workers, spec.average_every)
    return Cost((folds + refits) * epochs, scoring, (folds + refits) * sent)


def _seconds(work: Callable[..., object], *inputs: Any) -> float:
    started = time.perf_counter()
    work(*inputs)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def _seconds_per_image(method: Method[Any], features: NDArray[Any]) -> float:
    """Takes the difference of two sizes, since a call may cost much besides its images."""
    size, seconds = 1, _seconds(judge, method, features[:1])
    while True:
        larger = min(4 * size if seconds < ENOUGH_SECONDS else size + 1, CHUNK)
        taken = _seconds(judge, method, np.resize(features[:larger], (larger, *features.shape[1:])))
        if larger == CHUNK:
            return taken / CHUNK
        if seconds >= ENOUGH_SECONDS:
            return max(taken - seconds, taken / CHUNK)
        size, seconds = larger, taken


def _memory(device: torch.device) -> str:
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / GIB
    line = f"The largest trial takes {peak:.1f} GiB of memory, with the data"
    if device.type == "cuda":
        line += f", and {torch.cuda.max_memory_reserved() / GIB:.1f} GiB of the GPU's"
    return f"{line}."
