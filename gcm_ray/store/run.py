"""Reads and writes a run's folder, whose records are the truth."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from gcm_ray.errors import UserError
from gcm_ray.store import records
from gcm_ray.store.folder import Folder
from gcm_ray.store.history import History
from gcm_ray.store.index import read_records, write_index
from gcm_ray.store.records import Record, RefitRecord, StartRecord, StudyRecord, TrialRecord

# Later records first: on a live run, whatever one refers to is then read as well.
_KINDS: tuple[type[Record], ...] = (RefitRecord, TrialRecord, StartRecord, StudyRecord)


@dataclass(frozen=True)
class Snapshot:
    """Holds a run as it stood when it was read."""

    histories: dict[str, History]
    evaluations: pa.ChunkedArray  # A list for each result.
    rows: dict[tuple[str, str], int]  # Of `evaluations`, by record kind and name.
    detached: dict[str, list[Record]]  # By study, those that lack its record, or a part's.

    @property
    def lost(self) -> list[str]:
        """A sentence for each study whose record is gone."""
        return [
            f"the record of study {key} is gone from records/studies, so its results are left "
            "out. The same sweep command restores it."
            for key, held in self.detached.items()
            if not isinstance(held[0], StudyRecord)
        ]


@dataclass(frozen=True)
class Run:
    """Adds records to a run's folder, and reads them all back."""

    folder: Folder

    def add(self, record: Record, evaluations: Sequence[dict[str, Any]] = ()) -> None:
        name = f"records/{record.kind}/{record.name}.{record.attempt:04d}.parquet"
        self.folder.write_table(name, records.to_table(record, evaluations))

    def check_visible(self) -> None:
        """Workers write models straight to the run, so each must see it."""
        if not self.folder.has("records/studies"):
            raise UserError(
                f"--out: the node {socket.gethostname()} cannot see {self.folder}. Use an s3:// "
                "address, or a folder that every node mounts."
            )

    def read(self, *, evaluations: bool = False, losses: bool = True) -> Snapshot:
        """Reads every record. Evaluations and losses are most of one, and can be left out."""
        without = ["evaluations"] * (not evaluations) + ["losses"] * (not losses)
        root = self.folder / "records"
        tables = {kind: read_records(root, kind, without) for kind in _KINDS}
        studies = records.from_table(StudyRecord, tables.pop(StudyRecord))
        studies.sort(key=lambda study: (-study.attempt, study.position))
        histories = {study.study: History(study, self.folder) for study in studies}
        detached: dict[str, list[Record]] = {}
        for study in (study for study in studies if {*study.parts.values()} - histories.keys()):
            detached[study.study] = [histories.pop(study.study).study]
        for history in histories.values():
            history.parts = {role: histories[key] for role, key in history.study.parts.items()}
        chunks: list[pa.Array] = []
        rows: dict[tuple[str, str], int] = {}
        for kind, table in tables.items():
            is_evaluated = "evaluations" in table.schema.names
            chunks += table["evaluations"].chunks if is_evaluated else []
            for record in records.from_table(kind, table):
                if record.study in histories:
                    histories[record.study].add(record)
                else:
                    detached.setdefault(record.study, []).append(record)
                if is_evaluated:
                    rows[record.kind, record.name] = len(rows)
        clock = max((t.clock for h in histories.values() for t in h.trials.values()), default=0.0)
        for history in histories.values():
            history.clock = clock
        return Snapshot(histories, pa.chunked_array(chunks, records.EVALUATIONS), rows, detached)

    def compact(self) -> None:
        """Make the next `read` quick."""
        for kind in _KINDS:
            write_index(self.folder / "records", kind)


def runs_root() -> Folder:
    return Folder.at(os.environ.get("GCM_RAY_RUNS") or "runs")


def find_run(location: str | Path | None) -> Run:
    """The run at `location`, or else the one under the root that was last written to."""
    if location is not None:
        folder = Folder.at(location)
        if not folder.has("records/studies"):
            raise UserError(f"{folder} is not a run. Give the --out folder of a sweep.")
        return Run(folder)
    root = runs_root()
    written = [
        (file.mtime_ns, entry.base_name)
        for entry in root.entries()
        if not entry.is_file and (root / entry.base_name).has("records/studies")
        for file in (root / entry.base_name / "records").entries(recursive=True)
        if file.is_file
    ]
    if not written:
        raise UserError(f"There is no run under {root}. Start one with `gcm-ray sweep SPEC`.")
    return Run(root / max(written)[1])
