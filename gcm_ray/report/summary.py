"""Defines what `sweep`, `train` and `summarize` return."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from gcm_ray.evaluation.intervals import explain_small_sample
from gcm_ray.report.comparisons import Line, by_class, compare, read_tested
from gcm_ray.report.edges import at_edges
from gcm_ray.report.rows import Row, by_dataset, by_row, what_is_missing
from gcm_ray.report.tables import parquet
from gcm_ray.store.artifacts import DamagedFileError
from gcm_ray.store.folder import Folder
from gcm_ray.store.history import History


@dataclass(frozen=True)
class Summary:
    """Holds the rows of one or several runs, and a sentence for each thing that is missing."""

    folder: str  # The run, or what `summarize` wrote.
    rows: list[Row]
    missing: list[str]
    comparisons: list[Line] = field(default_factory=list)  # The lines of `comparisons.parquet`.
    classes: list[Line] = field(default_factory=list)  # Those of `per_class.parquet`.
    damaged: list[str] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)  # On the search. It is in no published table.

    @classmethod
    def of(cls, folder: Folder, histories: list[History], lost: Sequence[str] = ()) -> Self:
        missing = [*lost, *(line for history in histories for line in what_is_missing(history))]
        splits = by_row(histories)
        summary = cls(str(folder), [*map(Row.of, splits.values())], missing)
        searches = (history for history in histories if history.study.seeds and not history.parts)
        summary.advice.extend(line for history in searches for line in at_edges(history))
        for dataset, rows in by_dataset(summary.rows).items():
            summary._compare(rows, [h for row in rows for h in splits[dataset, row.method]])
        return summary

    def _compare(self, rows: list[Row], histories: list[History]) -> None:
        splits = []
        for history in (history for history in histories if history.tested_refits):
            try:
                splits.append((history.study, read_tested(history)))
            except DamagedFileError as error:
                self.note_damage(error)
        self.classes.extend(line for split in splits for line in by_class(*split))
        for row in rows:
            outcomes = [refits[0][0] for study, refits in splits if study.method == row.method]
            for metric in row.task.metrics if outcomes else ():
                reason = explain_small_sample(metric, outcomes)
                if reason:
                    row.small_sample_reasons[metric] = reason
        rows_by_method = {row.method: row for row in rows}
        for line in compare(splits, {row.method: row.small_sample_reasons for row in rows}):
            self.comparisons.append(line)
            row = rows_by_method[line["method"]]
            pair = (line["metric"], line["against"])
            if line["low"] is None:
                row.unbounded_pairs.add(pair)
            elif line["low"] <= 0 <= line["high"]:
                row.ties.add(pair)

    def note_damage(self, error: DamagedFileError) -> None:
        if str(error) not in self.damaged:
            self.damaged.append(str(error))
            kept = "so the summary keeps any earlier copy of what is made from it"
            self.missing.append(f"{error}, {kept}. The same sweep command rebuilds it.")

    @property
    def results(self) -> pa.Table:
        """As `results.parquet`."""
        return parquet.results(self.rows)

    @property
    def has_every_result(self) -> bool:
        return all(row.refits >= row.refits_asked for row in self.rows)
