"""Assesses stored outcomes again under another objective, ω or openness, with no training."""

from contextlib import suppress
from dataclasses import replace
from statistics import fmean

from gcm_ray.evaluation.outcomes import Outcomes, by_fold
from gcm_ray.evaluation.protocol import Protocol
from gcm_ray.inference.model import CONFIG_FILE, config_file, read_config
from gcm_ray.store.artifacts import FINAL_DIRECTORY, DamagedFileError, damage, read_outcomes
from gcm_ray.store.history import History
from gcm_ray.store.records import RefitRecord, TrialRecord, artifact_path
from gcm_ray.sweeping.search.pruning import pruning_folds
from gcm_ray.sweeping.search.recording import Recorder


def reassess(recorder: Recorder, protocol: Protocol) -> None:
    """Brings every study's results to the protocol. A job whose files are damaged runs again."""
    for history in (each for each in recorder.histories.values() if not each.parts):
        for trial in [t for t in history.trials.values() if t.protocol != history.protocol]:
            if trial.score is None:
                recorder.revise(trial, None)
            else:
                history.trials[trial.trial] = replace(trial, retry=True)
                with suppress(DamagedFileError):
                    _reassess_trial(recorder, protocol, history, trial)
        for refit in [r for r in history.refits.values() if r.protocol != history.protocol]:
            del history.refits[refit.trial, refit.seed]
            trial_now = history.trials.get(refit.trial)
            is_whole = refit.state == "complete" and not damage(history.folder, refit)
            if is_whole and trial_now and trial_now.protocol == history.protocol:
                _reassess_refit(recorder, protocol, history, refit, trial_now.omega)


def _reassess_trial(
    recorder: Recorder, protocol: Protocol, history: History, trial: TrialRecord
) -> None:
    folds = [*map(Outcomes.from_table, by_fold(read_outcomes(history.folder, trial)))]
    assessment = protocol.assess(folds, trial.seen_classes)
    scores, stops = assessment.fold_scores, pruning_folds(history.study.folds)
    steps = [fmean(scores[:stop]) for stop in stops if stop <= len(scores)]
    if not stops:  # Its scores at earlier epochs are of use only in the same objective.
        steps = trial.pruning_scores if trial.scoring_metric == protocol.objective else []
    recorder.revise(replace(trial, **assessment.trial_fields, pruning_scores=steps), assessment)


def _reassess_refit(
    recorder: Recorder,
    protocol: Protocol,
    history: History,
    refit: RefitRecord,
    omega: float | None,
) -> None:
    """Its checkpoints keep their weights, and each gets a `model.json` with the new ω."""
    outcomes = Outcomes.from_table(read_outcomes(history.folder, refit))
    assessment = protocol.assess([outcomes], refit.seen_classes, omega)
    directory = artifact_path(refit.study, refit.trial, refit.seed, recorder.attempt)
    files = {}

    def replace_omega(checkpoint: dict[str, str], path: str) -> dict[str, str]:
        if not checkpoint:
            return {}
        config = read_config(history.folder / checkpoint[CONFIG_FILE].rpartition("/")[0])
        files[path] = config_file(**config | {"omega": omega})
        return checkpoint | {CONFIG_FILE: path}

    final_path = f"{directory}/{FINAL_DIRECTORY}/{CONFIG_FILE}"
    revised = replace(
        refit,
        **assessment.record_fields,
        checkpoint=replace_omega(refit.checkpoint, f"{directory}/{CONFIG_FILE}"),
        final_checkpoint=replace_omega(refit.final_checkpoint, final_path),
    )
    recorder.revise(revised, assessment, files)
