"""Shares the cluster between the studies."""

from collections.abc import Callable

from gcm_ray.report.rows import with_traceback
from gcm_ray.spec.entries import Study, digest
from gcm_ray.spec.plan import Plan
from gcm_ray.sweeping.search.combined_rows import CombinedRow
from gcm_ray.sweeping.search.crashes import Crash
from gcm_ray.sweeping.search.reassessing import reassess
from gcm_ray.sweeping.search.recording import Recorder
from gcm_ray.sweeping.search.sharing import TrainingGroup
from gcm_ray.sweeping.search.study import StudyScheduler
from gcm_ray.training.job import EpochReport, Job, shared_trainings_of


class SweepScheduler:
    """Gives out the next job of any study, and routes each report and crash to its study."""

    def __init__(self, plan: Plan, recorder: Recorder) -> None:
        self.damage = recorder.forget_damaged_refits()
        reassess(recorder, plan.protocol)
        self.studies: dict[str, StudyScheduler] = {}
        groups: dict[str, TrainingGroup] = {}
        self._shared = shared_trainings_of(recorder.run)
        for study in plan.studies:
            record = recorder.history(study).study
            same_data = record.definition["data"], not study.seen and study.dataset
            key = digest(*same_data, record.folds, study.training_definition)
            group = groups.setdefault(key, TrainingGroup(key, self._shared))
            before = recorder.history(study.closed_form).study.study if study.closed_form else ""
            closed_form = self.studies.get(before)
            self.studies[record.study] = StudyScheduler(study, plan, recorder, group, closed_form)
        self.damage += [study.damage for study in self.studies.values() if study.damage]
        rows = (row for row in plan.rows if not isinstance(row, Study))
        self._combined = [CombinedRow(row, recorder, plan.protocol) for row in rows]
        self._waiting_for_room: str | None = None
        self.trains_on_cpu, self.exchange_share = False, 0.0
        # Each also learns whether the report ended the job.
        self.report_listeners: list[Callable[[StudyScheduler, Job, EpochReport, bool], None]] = []
        self.on_job_end: Callable[[StudyScheduler, Job, str], None] = lambda *_: None

    @property
    def is_finished(self) -> bool:
        return all(study.is_finished for study in self.studies.values())

    @property
    def widest_demand(self) -> int:
        """The most jobs that can ever run at once."""
        return sum(max(r.trials_left, len(r.seeds_left)) for r in self.studies.values())

    def derive(self) -> None:
        for row in self._combined:
            row.catch_up()

    def next_job(self) -> Job | None:
        """Takes a job from the study with the fewest running, then with the least time so far."""
        if self._waiting_for_room:  # Or smaller jobs would keep taking the device that it needs.
            return None
        for study in sorted(self.studies.values(), key=lambda r: (len(r.running), r.seconds)):
            if job := study.next_job():
                self._waiting_for_room = job.artifacts if job.is_exclusive else None
                return job
        return None

    def on_report(self, job: Job, report: EpochReport) -> bool:
        """Whether the job should go on."""
        study = self._heard_from(job)
        self.trains_on_cpu |= not report.on_gpu
        self.exchange_share = report.exchange_share
        goes_on = study.on_report(job, report)
        for listener in self.report_listeners:
            listener(study, job, report, not goes_on)
        if not goes_on:
            if job.is_refit:
                self.derive()
            if self.is_finished:  # Also those that a kill left.
                self._shared.delete()
            self.on_job_end(study, job, "")
        return goes_on

    def on_crash(self, job: Job, crash: Crash) -> None:
        crash.raise_if_fatal()
        study = self._heard_from(job)
        traceback = study.on_crash(job, crash)
        self.on_job_end(study, job, with_traceback(crash.cause, job.run.folder, traceback))

    def _heard_from(self, job: Job) -> StudyScheduler:
        if job.artifacts == self._waiting_for_room:
            self._waiting_for_room = None
        return self.studies[job.study]
