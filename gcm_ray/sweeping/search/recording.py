"""Writes the records of a sweep. Only the driver does."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from gcm_ray.errors import UserError
from gcm_ray.evaluation.protocol import Assessment
from gcm_ray.spec.entries import Entry, Study
from gcm_ray.spec.plan import Plan
from gcm_ray.store.artifacts import checksums_of, damage
from gcm_ray.store.history import History
from gcm_ray.store.records import Record, ResultRecord, StartRecord, StudyRecord, TrialRecord
from gcm_ray.store.run import Run
from gcm_ray.sweeping.loading import CheckedData
from gcm_ray.sweeping.search import changes
from gcm_ray.training.job import package_versions

_UNINDEXED_RECORDS = 200
_UNINDEXED_SHARE = 0.05  # So that compacting stays linear in the number of records.
_TRANSDUCTIVE = (
    "Transductive: each model adapted to the test images, without their labels. These figures do "
    "not compare with inductive ones."
)
_AVERAGED = (
    "Averaged: {workers} workers each took up to {average_every} steps alone, and then averaged "
    "their weights. One worker, or exact DDP, would train another model."
)

S = TypeVar("S", bound=StartRecord)


class Recorder:
    """Keeps a `History` for each entry of the plan, and refuses one whose settings changed."""

    def __init__(self, run: Run, plan: Plan, data: Mapping[str, CheckedData]) -> None:
        self.run, self._plan, self.data = run, plan, data
        snapshot = run.read()
        stored, detached = snapshot.histories, snapshot.detached
        records = [r for held in detached.values() for r in held]
        for history in stored.values():
            records += [history.study, *history.starts.values(), *history.refits.values()]
            records += history.trials.values()
        self.attempt = 1 + max((record.attempt for record in records), default=0)
        clocks = (record.clock for record in records if isinstance(record, TrialRecord))
        self._earlier_seconds = max(clocks, default=0.0)
        self._crashes: Counter[str] = Counter()
        self._revised: list[tuple[ResultRecord, Assessment | None, Mapping[str, bytes]]] = []
        self.histories: dict[str, History] = {}
        for history in stored.values():
            self._refuse(history, changes.of_release(history.study))
        self._earlier_keys = self._keys_before_changes(stored)
        for entry in (*plan.rows, *plan.studies):
            if (key := self._key(entry)) not in self.histories:
                study = self._record(entry)
                held = detached.get(key, [])
                history = stored.pop(key) if key in stored else self._adopt(study, held)
                self._refuse(
                    history, changes.of_settings(history.study.definition, study.definition)
                )
                history.study, history.clock = study, self._earlier_seconds
                self.histories[key] = history
        for history in self.histories.values():
            history.parts = {role: self.histories[key] for role, key in history.study.parts.items()}
            for other in (other for other in stored.values() if other.study.is_row):
                self._refuse(other, changes.of_neighbour(other.study, history))

    def _keys_before_changes(self, stored: Mapping[str, History]) -> dict[str, str]:
        """A class split's study is named by its content, but keeps its name if a range widens."""
        keys: dict[str, str] = {}
        fresh = {self._content_key(study) for study in self._plan.studies}
        for row in self._plan.rows:
            for role, study in row.parts.items():
                earlier = stored.get(self._content_key(row))
                key = earlier.study.parts.get(role) if earlier and study.seen else None
                if key and key not in fresh and key not in keys.values():
                    keys.setdefault(self._content_key(study), key)
        return keys

    def _adopt(self, study: StudyRecord, records: list[Record]) -> History:
        """A new study, with any results whose study's record was deleted."""
        history, definition = History(study, self.run.folder), study.definition
        searched = history.searched
        for record in records:
            history.add(record)
            if isinstance(record, StudyRecord):
                history.study = record
            elif isinstance(record, StartRecord):
                # The search that it came from is lost, so its values must lie within this one.
                tried = {f"search.{n}": [v] for n, v in record.params.items() if n in searched}
                differs = changes.of_settings(definition | tried, definition)
                if differs or record.settings != changes.fixed_digest(definition):
                    self._refuse(history, f"with other settings. {changes.REMEDY}")
        return history

    def forget_damaged_refits(self) -> list[str]:
        """Drops the refits whose files are damaged, to be run again, and says what is wrong."""
        damaged = [
            (history, refit, problem)
            for history in self.histories.values()
            for refit in history.tested_refits
            if (problem := damage(history.folder, refit))
        ]
        for history, refit, _ in damaged:
            del history.refits[refit.trial, refit.seed]
        return list(dict.fromkeys(problem for *_, problem in damaged))

    def keep_traceback(self, job: str, trace: str) -> str:
        """Returns its path in the run, or "" if it could not be written."""
        self._crashes[job] += 1
        path = f"errors/{job.partition('/')[2]}.{self._crashes[job]}.txt"
        with contextlib.suppress(OSError):  # That may be the very error.
            if trace:
                self.run.folder.write(path, trace.encode(errors="replace"))
                return path
        return ""

    def history(self, entry: Entry) -> History:
        return self.histories[self._key(entry)]

    @property
    def clock(self) -> float:
        """Seconds of search so far, over all attempts."""
        return self._earlier_seconds + time.monotonic() - self._opened

    def open(self, check_lease: Callable[[], None]) -> None:
        """Begin to write."""
        self._check_lease, self._opened = check_lease, time.monotonic()
        check_lease()
        self._compact()  # Drops the rows of deleted records, whose names may come again.
        for record, assessment, files in self._revised:
            for path, content in files.items():
                self.run.folder.write(path, content)
            self.run.add(record, assessment.evaluations if assessment else ())
        # Combined rows last, so that a reader never meets one without its parts.
        for history in sorted(self.histories.values(), key=lambda history: bool(history.parts)):
            self.run.add(history.study)

    def _stamped(self, record: S) -> S:
        history = self.histories[record.study]
        fields: dict[str, Any] = {"settings": changes.fixed_digest(history.study.definition)}
        if isinstance(record, ResultRecord):
            fields["protocol"] = history.protocol
        return replace(record, **fields)

    def revise(
        self, record: ResultRecord, assessment: Assessment | None, files: Mapping[str, bytes] = {}
    ) -> None:
        """Replaces an earlier attempt's result. `open` writes it, and any new files by path."""
        record = replace(
            self._stamped(record),
            attempt=self.attempt,
            files_attempt=record.files_attempt or record.attempt,
            checksums=record.checksums | checksums_of(files),
        )
        self.histories[record.study].add(record)
        self._revised.append((record, assessment, files))

    def add(self, record: S, assessment: Assessment | None = None) -> S:
        """Returns the record as it is kept."""
        self._check_lease()
        self.run.add(record := self._stamped(record), assessment.evaluations if assessment else ())
        self.histories[record.study].add(record)
        if isinstance(record, TrialRecord):
            for history in self.histories.values():
                history.clock = max(history.clock, record.clock)
        self._until_compaction -= 1
        if self._until_compaction <= 0:
            self._compact()
        return record

    def _compact(self) -> None:
        self.run.compact()
        held = sum(len(h.starts) + len(h.trials) + len(h.refits) for h in self.histories.values())
        self._until_compaction = max(_UNINDEXED_RECORDS, _UNINDEXED_SHARE * held)

    def _key(self, entry: Entry) -> str:
        key = self._content_key(entry)
        return self._earlier_keys.get(key, key)

    def _content_key(self, entry: Entry) -> str:
        return entry.key(self.data[entry.dataset].dataset.fingerprint)

    def _record(self, entry: Entry) -> StudyRecord:
        plan = self._plan
        data, folder, run = self.data[entry.dataset], plan.path.parent.resolve(), self.run.folder
        studies = [entry] if isinstance(entry, Study) else entry.parts.values()
        marks = {"transductive": _TRANSDUCTIVE} if plan.spec.is_transductive else {}
        if (averaging := plan.spec.averaging) and any(study.has_epochs for study in studies):
            marks["averaged"] = _AVERAGED.format(**averaging)
        return StudyRecord(
            study=self._key(entry),
            attempt=self.attempt,
            task=plan.spec.task,
            dataset=entry.dataset,
            method=entry.name,
            class_split=entry.class_split,
            position=len(self.histories),
            recipe=", ".join([plan.spec.recipe, *marks]),
            objective=plan.protocol.objective,
            trials=entry.trials(plan.spec.trials) if isinstance(entry, Study) else 0,
            seeds=plan.seeds(entry),
            folds=min(plan.folds(study, data.dataset.development) for study in studies),
            calibration_folds=max(
                plan.calibration_folds(study, data.dataset.development) for study in studies
            ),
            final_folds=plan.count_final_folds(entry, data.dataset)
            if isinstance(entry, Study)
            else 0,
            open_ends=entry.space.open_ends if isinstance(entry, Study) else [],
            time_budget=plan.spec.time_budget,
            definition=plan.definition(entry, data.dataset.fingerprint),
            versions=package_versions(),
            spec=plan.spec_of(entry),
            is_row=any(entry is row for row in plan.rows),
            is_benchmark=plan.is_benchmark(entry) and data.is_as_published,
            spec_folder=os.path.relpath(folder, run.path) if run.is_local else str(folder),
            remarks=[*marks.values(), *data.remarks],
            class_names=list(data.dataset.development.class_names),
            parts={role: self._key(study) for role, study in entry.parts.items()},
        )

    def _refuse(self, held: History, problem: str) -> None:
        if problem:
            raise UserError(f"{self._plan.path}: {self.run.folder} holds {held.label} {problem}.")
