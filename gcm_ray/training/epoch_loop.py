"""Runs jobs in this process, alone or as one rank of a process group. It needs no Ray."""

import gc
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import torch

from gcm_ray.choice import RECIPE
from gcm_ray.data.dataset import Development, Samples
from gcm_ray.data.folds import UNKNOWN, take
from gcm_ray.errors import DivergedError
from gcm_ray.evaluation.outcomes import Outcomes
from gcm_ray.inference.judging import Columns, chunks_of, judge_chunks
from gcm_ray.inference.model import Model, Scale
from gcm_ray.methods.adapting import with_unlabelled
from gcm_ray.methods.base import Method
from gcm_ray.store.artifacts import FINAL_DIRECTORY, GRID_FILE, OUTCOMES_FILE, write_artifacts
from gcm_ray.store.folder import as_parquet
from gcm_ray.training import ranks, resuming
from gcm_ray.training.calibration import Calibration
from gcm_ray.training.diagnostics import diagnose
from gcm_ray.training.fold_cache import FoldCache, LoadedFold
from gcm_ray.training.job import EpochReport, Job, mark_cause, shared_trainings_of
from gcm_ray.training.scoring import (
    Scales,
    counterfactual_grid,
    model_of,
    outcomes_of,
    standardised,
)
from gcm_ray.training.trainer import Trainer
from gcm_ray.training.validation import Validation

LONG_JOB_STEPS = 5000  # A shorter one soon shows its speed by its epochs.


@dataclass(frozen=True)
class JobData:
    """Loads a data set's two parts by its name. Only a refit calls `test`."""

    development: Callable[[str], Development]
    test: Callable[[str], Samples]


class JobRunner:
    """Runs one job after another, and keeps their folds on its device."""

    def __init__(self, data: JobData, device: torch.device) -> None:
        self._data, self._device = data, device
        self.folds = FoldCache(data.development, data.test, device)

    def run(self, job: Job) -> Iterator[EpochReport]:
        """Every rank yields at the same points, and all evaluate. Only rank 0 saves."""
        try:
            job.run.check_visible()
            if self._device.type == "cuda":  # Give the last job's memory back to the GPU's sharers.
                gc.collect()
                torch.cuda.empty_cache()
            yield from _RunningJob(job, partial(self.folds.get, job), self._data.test).reports()
        except Exception as error:
            mark_cause(error)
            raise


class _RunningJob:
    """Trains a job's folds epoch by epoch, reports after each, and scores each fold at its end."""

    def __init__(
        self, job: Job, load: Callable[[int], LoadedFold], test: Callable[[str], Samples]
    ) -> None:
        self._job, self._load, self._test = job, load, test
        self._saved = resuming.load(job.resume_folder) or resuming.Saved({}, {})
        progress = self._saved.progress
        self._started = time.monotonic() - progress.get("seconds", 0.0)
        self._number: int = progress.get("fold", 0)
        self._pruning_scores: list[float] = progress.get("pruning_scores", [])
        self._validation = Validation(
            job.protocol,
            len(job.scorings),
            self._saved.outcomes,
            balances_classes=job.task.is_scaled_by_calibration,
        )
        self._timer = resuming.SavingTimer(job.checkpoint_every)
        self._calibration = Calibration(**progress.get("calibration", {}))
        self._final_files = dict(self._saved.files)
        self._exchange_share, self._reported_steps = 0.0, 0

    def reports(self) -> Iterator[EpochReport]:
        job = self._job
        try:
            while self._number < job.folds:
                self._reuse_calibration()
                self._fold = self._load(self._number)
                yield from self._train()
                is_last = self._number + 1 == job.folds
                results: dict[str, Any] = {}
                if job.is_calibration(self._number):
                    self._calibrate()
                elif job.is_final(self._number):
                    self._save_final_model()
                else:
                    results = self._test_refit() if job.is_refit else self._validate(is_last)
                yield self._report(is_last=is_last, **results)
                self._number += 1
        except DivergedError as error:
            yield self._report(losses=self._trainer.losses, is_last=True, diverged=str(error))

    def _reuse_calibration(self) -> None:
        """Skips the tested refit's calibration folds, if another seed has finished them."""
        job = self._job
        # Several ranks might not agree on whether another seed has left it yet.
        if not job.is_calibration(self._number) or job.is_final(self._number) or ranks.count() > 1:
            return
        if earlier := resuming.load(job.calibration_folder):
            self._number = job.folds - 1
            self._calibration = Calibration(**earlier.progress)

    def _start_trainer(self) -> Trainer:
        job, fast = self._job, self._job.fast_cuda
        method, seed = job.method.load(), job.seed_of(self._number)
        self._trainer = Trainer(
            method,
            job.values,
            self._fold.train,
            seed,
            average_every=job.average_every,
            tf32=fast,
            graphs=fast,
        )
        return self._trainer

    def _train(self) -> Iterator[EpochReport]:
        job, trainer = self._job, self._start_trainer()
        epochs, shared, device = trainer.schedule.epochs, None, self._fold.train.device
        if job.shared_as:
            shared = shared_trainings_of(job.run) / job.shared_as / str(self._number)
        if shared and (earlier := resuming.load(shared)):
            trainer.skip_training(earlier.tensors, earlier.progress)
            return
        steps = epochs * self._fold.train.shape.images / (trainer.schedule.batch_size or 1)
        if self._saved.progress.get("fold") == self._number:
            trainer.restore(self._saved.tensors, self._saved.progress)
            self._saved = resuming.Saved({}, {})
        elif job.is_timed and not self._number and steps > LONG_JOB_STEPS:
            yield replace(self._report(), fold_seconds=epochs * trainer.time_epoch())
            trainer = self._start_trainer()
        while trainer.epoch < epochs:
            started = time.monotonic()
            trainer.run_epoch()
            if trainer.sent:
                seconds = time.monotonic() - started
                self._exchange_share = trainer.sent / ranks.link_speed(device) / seconds
            if trainer.epoch < epochs:
                may_be_pruned = trainer.epoch in job.pruning_epochs
                yield self._report(**self._validate_early() if may_be_pruned else {})
                self._timer.save_if_due(job.resume_folder, self._state)
        if shared and trainer.rank == 0:
            resuming.save(shared, resuming.Saved(trainer.learned(), trainer.losses))

    def _state(self) -> resuming.Saved:
        tensors, progress = self._trainer.state()
        progress |= {"fold": self._number, "pruning_scores": self._pruning_scores}
        progress["calibration"] = asdict(self._calibration)
        progress["seconds"] = time.monotonic() - self._started
        return resuming.Saved(tensors, progress, bytes(self._validation), self._final_files)

    def _report(self, **more: Any) -> EpochReport:
        trainer, seconds = self._trainer, time.monotonic() - self._started
        epoch, epochs = trainer.epoch, trainer.schedule.epochs
        folds_done = self._number + (epoch / epochs if epochs else 1)
        gate, stage_two = trainer.method.stages
        report = EpochReport(
            epoch=epoch,
            epochs=epochs,
            fold=self._number,
            folds=self._job.folds,
            seconds=seconds,
            fold_seconds=seconds / folds_done if folds_done else None,
            gate=gate,
            stage_two=stage_two,
            pruning_scores=[*self._pruning_scores],
            on_gpu=self._fold.train.device.type == "cuda",
            exchange_share=self._exchange_share,
        )
        return replace(report, new_losses=self._new_losses(), **more)

    def _new_losses(self) -> dict[int, dict[str, float]]:
        trainer = self._trainer
        before = self._number * trainer.schedule.epochs
        epochs = range(max(self._reported_steps - before, 0), trainer.epoch)
        self._reported_steps = before + trainer.epoch
        return {
            before + epoch + 1: {
                name: mean
                for name, means in trainer.losses.items()
                if epoch < len(means) and (mean := means[epoch]) is not None
            }
            for epoch in epochs
        }

    def _score(self, scorings: list[int]) -> dict[int, tuple[str, str]]:
        """Adds their outcomes on this fold to the validation. Returns their stages' names."""
        (data, rows, train), job = self._fold, self._job
        scored, stages = take(data.samples, rows.scored), {}
        chunks = [*chunks_of(scored.features, train.device)]
        methods = self._trainer.fit_each(job.scorings[number] for number in scorings)
        for number, method in zip(scorings, methods, strict=True):
            adapted = with_unlabelled(method, chunks) if job.is_transductive else method
            columns = self._judge(adapted, chunks)
            self._validation.add(number, self._number, outcomes_of(columns, rows, scored.labels))
            stages[number] = method.stages
        return stages

    def _validate_early(self) -> dict[str, Any]:
        return self._assess(self._score([RECIPE]), may_be_pruned=True)

    def _validate(self, is_last: bool) -> dict[str, Any]:
        min_folds = self._trainer.method.min_folds
        stages = self._score(self._validation.contenders(self._number, min_folds))
        if is_last:
            diagnostics = diagnose(self._trainer.method, self._fold.data, self._fold.rows)
            return self._assess(stages, may_be_pruned=False) | {"diagnostics": diagnostics}
        may_be_pruned = self._number + 1 in self._job.pruning_folds
        return self._assess(stages, may_be_pruned=True) if may_be_pruned else {}

    def _assess(self, stages: dict[int, tuple[str, str]], *, may_be_pruned: bool) -> dict[str, Any]:
        """Keeps the chosen scoring's outcomes, so that another protocol can assess them later."""
        job, choice = self._job, self._validation.choice(len(self._fold.rows.seen))
        if may_be_pruned:
            self._pruning_scores.append(choice.assessment.metrics[job.protocol.objective])
        files = {OUTCOMES_FILE: as_parquet(choice.outcomes)}
        return {
            **dict(zip(("gate", "stage_two"), stages[choice.scoring], strict=True)),
            "scoring": choice.scoring,
            "scoring_fields": choice.fields,
            "assessment": choice.assessment,
            "losses": self._trainer.losses,
            "checksums": self._write(files),
        }

    def _write(self, files: dict[str, bytes]) -> dict[str, str]:
        job = self._job
        return {} if ranks.rank() else write_artifacts(job.run.folder, job.artifacts, files)

    def _judge(self, method: Method[Any], chunks: Iterable[torch.Tensor]) -> Columns:
        judge = ranks.judge_together if ranks.count() > 1 else judge_chunks
        return judge(method, chunks, also_without=self._job.method.has_counterfactuals)

    def _calibrate(self) -> None:
        data, rows, _ = self._fold
        method = self._trainer.fit()
        chunks = chunks_of(data.samples.features[rows.scored], method.device)
        self._calibration.add(rows, self._judge(method, chunks))
        if ranks.rank() == 0 and self._number + 2 == self._job.folds:
            resuming.save(
                self._job.calibration_folder, resuming.Saved({}, asdict(self._calibration))
            )

    def _create_model(self) -> tuple[Model, Scales]:
        """Returns the current fold's model with its calibration, and each margin's scale."""
        job = self._job
        data, rows, _ = self._fold
        scales = {name: Scale(*scale) for name, scale in job.scales.items()}
        if self._calibration.rows and job.task.is_scaled_by_calibration:
            scales = self._calibration.get_scales(data)
        model = model_of(self._trainer.fit(), data, rows, scales["margin"])
        has_placeholder = job.task.names_unseen_classes and UNKNOWN in rows.unseen
        model = replace(model, seen_margins=job.seen_margins, has_placeholder=has_placeholder)
        return self._calibration.apply(model, data) if self._calibration.rows else model, scales

    def _save_final_model(self) -> None:
        job = self._job
        assert job.omega is not None
        model = replace(self._create_model()[0], split_id=self._fold.data.split_id)
        self._final_files = model.files(job.method, job.omega)
        self._calibration = Calibration()

    def _test_refit(self) -> dict[str, Any]:
        (data, rows, _), job = self._fold, self._job
        assert job.omega is not None
        model, scales = self._create_model()
        method = model.method
        test = self._test(job.dataset)
        if job.is_transductive:
            method = with_unlabelled(method, [*chunks_of(test.features, method.device)])
            model = model.with_method(method, f"transductive, test images: {len(test.labels)}")
        # Before it judges a test image, so that none can leave a trace in the checkpoint.
        files = model.files(job.method, job.omega)
        files |= {f"{FINAL_DIRECTORY}/{name}": file for name, file in self._final_files.items()}
        columns = self._judge(method, chunks_of(test.features, method.device))
        outcomes = standardised(outcomes_of(columns, rows, test.labels), scales)
        files[OUTCOMES_FILE] = as_parquet(outcomes)
        if grid := counterfactual_grid(method, data, rows, test):
            files[GRID_FILE] = grid
        return {
            "assessment": job.protocol.assess(
                [Outcomes.from_table(outcomes)], len(rows.seen), job.omega
            ),
            "losses": self._trainer.losses,
            "checksums": self._write(files),
        }
