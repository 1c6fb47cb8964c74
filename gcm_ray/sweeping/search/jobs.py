"""Makes a study's jobs from the records of its trials."""

from dataclasses import dataclass, replace

from gcm_ray.choice import RECIPE
from gcm_ray.spec.entries import Study
from gcm_ray.spec.plan import Plan, get_max_calibration_folds
from gcm_ray.store.records import StartRecord, StudyRecord, TrialRecord
from gcm_ray.store.run import Run
from gcm_ray.sweeping.search import pruning
from gcm_ray.training.job import Job


@dataclass(frozen=True)
class Jobs:
    """Holds what all the jobs of one study have in common, in one attempt."""

    plan: Plan
    study: Study
    record: StudyRecord
    run: Run

    @property
    def are_pruned(self) -> bool:
        return pruning.applies(self.plan.spec.pruning, self.record.trials)

    def trial(self, start: StartRecord, *, may_prune: bool = True) -> Job:
        spec, study, folds = self.plan.spec, self.study, self.record.folds
        may_prune &= self.are_pruned
        values = start.params | start.scorings[RECIPE]
        schedule = study.space.params_type(**values).schedule
        return Job(
            run=self.run,
            attempt=self.record.attempt,
            study=self.record.study,
            dataset=study.dataset,
            task=self.plan.task,
            method=study.identity,
            seen=study.seen,
            fast_cuda=self.plan.fast_cuda(study),
            average_every=spec.average_every,
            is_transductive=spec.is_transductive,
            checkpoint_every=spec.checkpoint_every,
            trial=start.trial,
            values=values,
            scorings=start.scorings,
            seed=spec.seed,
            folds=folds,
            protocol=self.plan.protocol,
            pruning_epochs=pruning.pruning_epochs(schedule) if may_prune and folds == 1 else (),
            pruning_folds=pruning.pruning_folds(folds) if may_prune else (),
        )

    def refit(self, winner: TrialRecord, seed: int) -> Job:
        job = self.trial(replace(winner, scorings=[{}]), may_prune=False)
        job = replace(job, scales=winner.scales, seen_margins=winner.seen_margins)
        # Otherwise only the first seed's checkpoint needs them, which is the one that is published.
        calibrates = self.plan.task.is_scaled_by_calibration or seed == self.plan.spec.seed
        final_folds = self.record.final_folds if seed == self.plan.spec.seed else 0
        return replace(
            job,
            folds=final_folds + calibrates * self.record.calibration_folds + 1,
            final_folds=final_folds,
            max_calibration_folds=get_max_calibration_folds(self.record.folds),
            omega=winner.omega,
            seed=seed,
        )
