"""Records the rows that train nothing, from the stored outcomes of the studies that they use."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gcm_ray.evaluation.outcomes import by_fold
from gcm_ray.evaluation.protocol import Assessment, Protocol
from gcm_ray.inference.model import CONFIG_FILE, config_file, read_config
from gcm_ray.spec.entries import Combination, PartResult, SplitResult
from gcm_ray.store.artifacts import OUTCOMES_FILE, Result, read_outcomes, write_artifacts
from gcm_ray.store.folder import as_parquet
from gcm_ray.store.records import RefitRecord, TrialRecord, artifact_path
from gcm_ray.sweeping.search.recording import Recorder
from gcm_ray.training.job import package_versions


class CombinedRow:
    """Keeps one such row's records in step with those of its parts."""

    def __init__(
        self, row: Combination | SplitResult, recorder: Recorder, protocol: Protocol
    ) -> None:
        self._row, self._recorder, self._protocol = row, recorder, protocol
        self._history, self._folder = recorder.history(row), recorder.run.folder

    def catch_up(self) -> None:
        """Records a refit for each seed that all the parts' present winners have."""
        history = self._history
        refits = {role: {r.seed: r for r in p.tested_refits} for role, p in history.parts.items()}
        ready = set.intersection(*map(set, refits.values())) - {
            r.seed for r in history.tested_refits
        }
        for seed in sorted(ready):
            self._add_refit(seed, {role: by_seed[seed] for role, by_seed in refits.items()})

    def _winner(self) -> TrialRecord:
        """The row chooses its own ω, on the parts' validation outcomes."""
        history = self._history
        if history.winner:
            return history.winner
        parts = {role: part.winner for role, part in history.parts.items() if part.winner}
        first, *others = parts.values()
        # Where one part has more folds, its first are the other's.
        folds = zip(
            *(by_fold(read_outcomes(self._folder, p)) for p in parts.values()), strict=False
        )
        outcomes = [self._row.outcomes(dict(zip(parts, fold, strict=True))) for fold in folds]
        assessment = self._protocol.assess(outcomes, first.seen_classes)
        unused = 1 + max([*history.trials, *(trial for trial, _ in history.refits)], default=-1)
        result = self._result(unused if others else first.trial, parts, assessment)
        return self._recorder.add(TrialRecord(**result | assessment.trial_fields), assessment)

    def _add_refit(self, seed: int, parts: dict[str, RefitRecord]) -> None:
        tables = {role: read_outcomes(self._folder, refit) for role, refit in parts.items()}
        winner, outcomes = self._winner(), self._row.outcomes(tables)
        if (split := self._row.split) and split.unknown:
            outcomes = outcomes[~outcomes.unseen | np.isin(outcomes.label, split.unknown)]
        path = artifact_path(winner.study, winner.trial, seed, self._recorder.attempt)
        checkpoint, config = self._checkpoint(parts, winner)
        files = {OUTCOMES_FILE: as_parquet(outcomes.to_table())}
        if config:
            files[CONFIG_FILE], checkpoint[CONFIG_FILE] = (
                config_file(**config),
                f"{path}/{CONFIG_FILE}",
            )
        final_checkpoint = self._get_final_checkpoint(parts, checkpoint)
        checksums = write_artifacts(self._folder, path, files)
        paths = {*checkpoint.values(), *final_checkpoint.values()}
        for refit in parts.values():
            checksums |= {at: c for at, c in refit.checksums.items() if at in paths}
        seen = next(iter(parts.values())).seen_classes
        assessment = self._protocol.assess([outcomes], seen, winner.omega)
        result = self._result(winner.trial, parts, assessment)
        record = RefitRecord(
            **result,
            seed=seed,
            checkpoint=checkpoint,
            final_checkpoint=final_checkpoint,
            checksums=checksums,
        )
        self._recorder.add(record, assessment)

    def _get_final_checkpoint(
        self, parts: dict[str, RefitRecord], checkpoint: dict[str, str]
    ) -> dict[str, str]:
        """Returns the files of its final model, given those of its tested `checkpoint`."""
        if not checkpoint or not all(refit.final_checkpoint for refit in parts.values()):
            return {}
        if not isinstance(self._row, Combination):
            (refit,) = parts.values()
            return dict(refit.final_checkpoint)
        return checkpoint | {
            f"{role}/{name}": path
            for role, refit in parts.items()
            for name, path in refit.final_checkpoint.items()
        }

    def _checkpoint(
        self, parts: dict[str, RefitRecord], winner: TrialRecord
    ) -> tuple[dict[str, str], dict[str, Any]]:
        """Returns the parts' files that its checkpoint takes, and any `model.json` of its own."""
        if isinstance(self._row, PartResult):
            return {}, {}
        if isinstance(self._row, Combination):
            files = {
                f"{role}/{n}": at for role, r in parts.items() for n, at in r.checkpoint.items()
            }
            return files, {"omega": winner.omega, "parts": list(parts)}
        (refit,), split, config = parts.values(), self._row.split, {}
        if split and split.unknown:
            names = self._recorder.data[self._row.dataset].dataset.development.class_names
            config = read_config(self._folder / refit.config_folder)
            config["tested_classes"] = [names[c] for c in (*split.seen, *split.unknown)]
        return dict(refit.checkpoint), config

    def _result(
        self, trial: int, parts: Mapping[str, Result], assessment: Assessment
    ) -> dict[str, Any]:
        records = list(parts.values())
        gate, stage_two = self._row.stages(records[0].gate, records[-1].stage_two)
        names = {
            "study": self._history.study.study,
            "attempt": self._recorder.attempt,
            "trial": trial,
        }
        made = {"params": self._history.pairing, "gate": gate, "stage_two": stage_two}
        done = {"state": "complete", "seconds": 0.0, "versions": package_versions()}
        return {**names, **made, **done, **assessment.record_fields}
