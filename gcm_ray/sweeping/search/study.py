"""Takes one study from its first trial to its last refit."""

from collections import Counter, deque
from dataclasses import replace
from itertools import count

from gcm_ray.spec.entries import Study, digest
from gcm_ray.spec.plan import Plan
from gcm_ray.spec.space import Point
from gcm_ray.store.artifacts import damage
from gcm_ray.store.records import StartRecord, State, TrialRecord
from gcm_ray.sweeping.search import pruning
from gcm_ray.sweeping.search.crashes import Crash
from gcm_ray.sweeping.search.jobs import Jobs
from gcm_ray.sweeping.search.proposals import Proposer
from gcm_ray.sweeping.search.recording import Recorder
from gcm_ray.sweeping.search.results import refit_record, trial_record
from gcm_ray.sweeping.search.sharing import Member, TrainingGroup
from gcm_ray.training.job import EpochReport, Job, resume_folder_of

MAX_FAILURES_ALIKE = 3


class StudyScheduler:
    """Decides one study's next job, prunes or repeats its running ones, and records their ends."""

    def __init__(
        self,
        study: Study,
        plan: Plan,
        recorder: Recorder,
        group: TrainingGroup,
        closed_form: "StudyScheduler | None",
    ) -> None:
        self.study, self._plan, self._recorder = study, plan, recorder
        self.group, self._closed_form = group, closed_form
        self.history = history = recorder.history(study)
        self.key, self.jobs = history.study.study, Jobs(plan, study, history.study, recorder.run)
        self.running: dict[str, EpochReport] = {}
        self.seconds = sum(trial.seconds for trial in history.trials.values())
        self.abandoned = False
        self._queue: deque[Job] = deque()
        self._refits_queued = False
        self._crashes: Counter[str] = Counter()
        self._furthest: dict[str, tuple[int, int]] = {}
        self._is_timed = False
        self._errors: Counter[str] = Counter()
        self._pruning_scores: dict[int, list[float]] = {}
        self._proposer = proposer = Proposer(study, history, plan.spec.seed, plan.spec.trials)
        group.members.append(
            Member(
                proposer,
                lambda: self._may_propose,
                lambda: {self._training_name(job) for job in self._queue},
                lambda: self.is_finished,
            )
        )
        self._checked: TrialRecord | None = None  # The last whose files were found whole.
        self._restoring: set[int] = set()
        for number, start in sorted({**history.starts, **history.trials}.items()):
            proposer.adopt(start)
            if isinstance(start, TrialRecord) and not start.retry:
                proposer.tell(start)
                self._pruning_scores[number] = start.pruning_scores
            else:
                history.trials.pop(number, None)
                self._queue.append(self.jobs.trial(start))
        self._started = {*history.starts, *history.trials, *(job.trial for job in self._queue)}
        self._lowest_free = 0
        self.damage = self._restore_winner()

    def _restore_winner(self) -> str:
        """Run it again if its files are not whole. Returns what is wrong with them."""
        winner = self.history.winner
        if winner is None or winner is self._checked:
            return ""
        self._checked = winner
        if problem := damage(self.history.folder, winner):
            self.history.starts[winner.trial] = self.history.trials.pop(winner.trial)
            self._restoring.add(winner.trial)
            self._queue.append(self.jobs.trial(winner, may_prune=False))
        return problem

    @property
    def _may_propose(self) -> bool:
        history = self.history
        if self.abandoned or (history.is_out_of_time and self.running):  # One winner is enough.
            return False
        return len(self._started) < history.trials_asked

    @property
    def trials_left(self) -> int:
        return 0 if self.abandoned else self.history.trials_asked - len(self.history.trials)

    @property
    def seeds_left(self) -> list[int]:
        spec = self._plan.spec
        seeds = range(spec.seed, spec.seed + self.history.study.seeds)
        if self.trials_left:
            return list(seeds)
        if self.history.winner is None:
            return []
        refits = self.history.winner_refits
        done = {r.seed for r in refits if not r.retry or r.attempt == self._recorder.attempt}
        return [seed for seed in seeds if seed not in done]

    @property
    def is_finished(self) -> bool:
        return not (self.running or self.trials_left or self.seeds_left)

    def next_job(self) -> Job | None:
        if self._closed_form and not self._closed_form.is_finished:
            return None
        if not (self.trials_left or self.running or self._refits_queued):
            self._queue_refits()
        while True:
            for job in self._queue:
                if (name := self._training_name(job)) not in self.group.running:
                    self._queue.remove(job)
                    return self._start(job, name)
            if not self._queue_trial():
                return None

    def _start(self, job: Job, training: str) -> Job:
        self.group.running |= {training} - {""}
        self.running[job.artifacts] = EpochReport()
        is_first, self._is_timed = not self._is_timed, True
        # Networks that other jobs wait for must be finished.
        epochs = () if self._shares_all else job.pruning_epochs
        return replace(job, shared_as=training, is_timed=is_first, pruning_epochs=epochs)

    def _queue_trial(self) -> bool:
        """Queues a new trial, if one may start now."""
        if not self._may_propose:
            return False
        number = next(n for n in count(self._lowest_free) if n not in self._started)
        borrowed = self.group.untried_by(self._proposer)
        is_decided = borrowed is not None or self._proposer.is_recipes_training(number)
        if not (is_decided or self.group.is_turn_of(self._proposer)):
            return False
        self._started.add(number)
        self._lowest_free = number
        for key in [key for key in self.history.refits if key[0] == number]:
            del self.history.refits[key]  # Of a trial whose records were deleted.
        values, scorings = self._proposer.propose(number, self._closed_forms_best, borrowed)
        start = StartRecord(
            study=self.key,
            attempt=self._recorder.attempt,
            trial=number,
            params=values,
            scorings=scorings,
        )
        self._recorder.add(start)
        self._queue.append(self.jobs.trial(start))
        return True

    @property
    def _closed_forms_best(self) -> Point:
        """By the mean alone: a network with them must still be shown better than the recipe."""
        if not (self._closed_form and (ranked := self._closed_form.history.ranked)):
            return {}
        return {name: ranked[0].params[name] for name in self._closed_form.study.space.dimensions}

    @property
    def _shares_all(self) -> bool:
        return len(self.group.members) > 1 or self._proposer.rounds > 1

    def _training_name(self, job: Job) -> str:
        """Returns a name that is equal for jobs which train alike, or "" if no other job does."""
        if job.is_refit:
            is_shared = len(self.group.members) > 1
        else:
            is_repeated = self.history.study.trials > 1 and self.study.repeats_recipe
            is_shared = self._shares_all or (is_repeated and job.trial <= 1)
        if not (is_shared and self.study.space.params_type(**job.values).schedule.epochs):
            return ""
        values = {n: v for n, v in job.values.items() if n not in job.method.after_training}
        return digest(self.group.key, values, job.is_refit, job.seed, job.final_folds)

    def _queue_refits(self) -> None:
        self._refits_queued = True
        if winner := self.history.winner:
            self._queue.extend(self.jobs.refit(winner, seed) for seed in self.seeds_left)

    def on_report(self, job: Job, report: EpochReport) -> bool:
        """Whether the job should go on."""
        self.running[job.artifacts] = report
        if report.is_last:
            self._finish(job, "failed" if report.diverged else "complete", report.diverged)
            return False
        budget = self.history.study.time_budget
        may_stop = not job.is_refit and job.trial not in self._restoring
        stops = budget and may_stop and self._recorder.clock >= budget and self.history.winner
        if report.assessment is not None and not stops:
            self._pruning_scores[job.trial] = own = report.pruning_scores
            rivals = (each for trial, each in self._pruning_scores.items() if trial != job.trial)
            kept = pruning.KEPT_AT_A_FOLD if job.folds > 1 else pruning.KEPT_AT_AN_EPOCH
            # The recipe's own training always finishes: it is what the search has to beat.
            is_safe = self._proposer.is_recipes_training(job.trial)
            is_safe |= report.fold + 1 < self.study.method.min_folds
            stops = not (is_safe or pruning.survives(own, rivals, self.history.sign, kept))
        if stops:
            self._finish(job, "pruned")
        return not stops

    def on_crash(self, job: Job, crash: Crash) -> str:
        """Queue it again, unless it keeps crashing. Returns its traceback's path."""
        name, error = job.artifacts, crash.cause
        traceback = self._recorder.keep_traceback(name, crash.trace)
        if self.running[name].place > self._furthest.get(name, (0, 0)):
            self._furthest[name], self._crashes[name] = self.running[name].place, 0
        self._crashes[name] += 1
        if self._crashes[name] < crash.tries and not self.abandoned:
            del self.running[name]
            self.group.running.discard(job.shared_as)
            is_exclusive = job.is_exclusive or crash.is_out_of_memory
            self._queue.appendleft(replace(job, is_exclusive=is_exclusive))
            return traceback
        self._finish(job, "failed", error, retry=True, traceback=traceback)
        self._errors[error] += 1
        nothing_works = all(trial.state == "failed" for trial in self.history.trials.values())
        if nothing_works and self._errors[error] >= MAX_FAILURES_ALIKE:
            self.abandoned = True
            self._queue.clear()
        return traceback

    def _finish(
        self, job: Job, state: State, error: str = "", *, retry: bool = False, traceback: str = ""
    ) -> None:
        report = self.running.pop(job.artifacts)
        self.seconds += report.seconds
        ending = {"state": state, "error": error, "retry": retry, "traceback": traceback}
        assessment = None if state == "failed" else report.assessment
        if job.is_refit:
            winner = self.history.trials[job.trial]
            self._recorder.add(refit_record(job, report, ending, winner), assessment)
        else:
            record = trial_record(job, report, ending, self.study.space, self._recorder.clock)
            self._proposer.tell(record := self._recorder.add(record, assessment))
            if self.history.winner is record:
                self._checked = record
            if not self.trials_left and not self.abandoned:
                self._restore_winner()
        training = None if job.is_refit else self._proposer.training_of(job.values)
        self.group.release(job.shared_as, training)
        if not retry:
            job.resume_folder.delete()
        if self.is_finished and not retry and not self._errors:  # Also those that a kill left.
            resume_folder_of(job.run, self.key).delete()
