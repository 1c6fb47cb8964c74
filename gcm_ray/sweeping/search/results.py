"""Makes a job's record from its last report."""

from typing import Any

from gcm_ray.inference.model import model_files
from gcm_ray.spec.space import Space
from gcm_ray.store.artifacts import FINAL_DIRECTORY
from gcm_ray.store.records import RefitRecord, TrialRecord
from gcm_ray.training.job import EpochReport, Job

_REPORTED = ("seconds", "gate", "stage_two", "losses", "diagnostics", "versions", "checksums")

Fields = dict[str, Any]


def _common(job: Job, report: EpochReport, ending: Fields) -> Fields:
    names = {"study": job.study, "attempt": job.attempt, "trial": job.trial, "params": job.values}
    return {name: getattr(report, name) for name in _REPORTED} | names | ending


def trial_record(
    job: Job, report: EpochReport, ending: Fields, space: Space, clock: float
) -> TrialRecord:
    fields = _common(job, report, ending)
    fields |= {"scorings": [*job.scorings], "clock": clock}
    if report.assessment and ending["state"] != "failed":
        fields |= report.assessment.trial_fields | report.scoring_fields
        fields["params"] = {**job.values, **job.scorings[report.scoring]}
        fields["scoring_metric"] = job.protocol.objective
    idle = [name for name in space.dimensions if space.params_type.is_idle(name, fields["params"])]
    return TrialRecord(**fields, pruning_scores=report.pruning_scores, idle=idle)


def refit_record(job: Job, report: EpochReport, ending: Fields, winner: TrialRecord) -> RefitRecord:
    """It takes its winner's diagnostics, which need images that were not trained on."""
    fields = _common(job, report, ending)
    if report.assessment and ending["state"] != "failed":
        fields |= report.assessment.record_fields | {"diagnostics": winner.diagnostics}
        names = model_files(job.method)
        fields["checkpoint"] = {name: f"{job.artifacts}/{name}" for name in names}
        if job.final_folds:
            directory = f"{job.artifacts}/{FINAL_DIRECTORY}"
            fields["final_checkpoint"] = {name: f"{directory}/{name}" for name in names}
    return RefitRecord(**fields, seed=job.seed)
