"""Decides which tables a summary has, as cells that any format can show."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gcm_ray.report.bold import ERROR_RATES, explain_missing_interval, is_bold
from gcm_ray.report.rows import ABSENT, SETUP_COLUMNS, Row, by_dataset, distinct

_QUOTED_NOTE = (
    "Quoted rows are from Yue et al. (CVPR 2021), and were not measured here. They chose their "
    "epochs on the test set, so ours can be lower."
)
_UNCONFIRMED = "† marks a quoted figure that is recalled and not confirmed against the paper."
_COLUMN_NAMES = {"rejected": "known rejected", "accepted": "unknown accepted"}
_ERROR_RATE_NOTE = (
    "Known rejected and unknown accepted are the error rates at the threshold ω. Lowering one "
    "raises the other, so neither is bold."
)
IDLE_KL = 0.1  # Nats.
IDLE_Z = "z is all but unused: the generator gives each class's prototype, whatever the image."
_ABLATED = {"ν": "nu", "ρ": "rho", "β": "beta"}
_DIAGNOSTICS = {"KL": "kl", "probe": "probe", "consistency": "consistency"}
_ABLATION_NOTE = (
    "ν = 0 removes L_Y and ρ = 0 removes L_F. On held-out seen images: KL is that of z, in nats; "
    "probe is how often a linear classifier reads the class from its mean; consistency is how "
    "often the nearest counterfactual has the true class."
)


class Cell(NamedTuple):
    """Holds a cell's text, and whether it is bold."""

    text: str
    bold: bool = False


@dataclass(frozen=True)
class Table:
    """Holds lines of cells: one for the label, one for each figure and each column of set-up."""

    title: str
    label: str
    figures: Sequence[str]
    setup: Sequence[str]
    lines: list[list[Cell]]
    quoted: list[list[Cell]] = field(default_factory=list)
    remark: str = ""

    @property
    def header(self) -> list[str]:
        return [self.label, *self.figures, *self.setup]

    def is_figure(self, column: int) -> bool:
        return 0 < column <= len(self.figures)

    @property
    def note(self) -> str:
        notes = [self.remark, _QUOTED_NOTE if self.quoted else ""]
        if any("†" in cell.text for line in self.quoted for cell in line):
            notes.append(_UNCONFIRMED)
        return " ".join(filter(None, notes))


def tables_by_dataset(rows: list[Row]) -> Iterator[Table]:
    for dataset, group in by_dataset(rows).items():
        yield _results(dataset, group, group[0].task.table_metrics)
        for title, metrics in group[0].task.further_tables.items():
            if any(metrics[0] in row.statistics for row in group):
                yield _results(f"{dataset}: {title}", group, metrics)
        if combinations := [row for row in group if row.second_entry]:
            yield _two_stage(dataset, combinations)
        if len(variants := [row for row in group if row.kind == "gcm-cf"]) > 1:
            yield _ablation(dataset, variants)


def all_tables(rows: list[Row]) -> list[Table]:
    """First the paper's tables across data sets, for a task that has several."""
    overviews = []
    for task in dict.fromkeys(row.task for row in rows):
        if len(groups := by_dataset([row for row in rows if row.task is task])) > 1:
            overviews += [
                _overview(title, groups, metrics) for title, metrics in task.overviews.items()
            ]
    return [*overviews, *tables_by_dataset(rows)]


def _cells(texts: Iterable[str]) -> list[Cell]:
    return [Cell(text) for text in texts]


def _get_column_names(metrics: Iterable[str]) -> list[str]:
    return [_COLUMN_NAMES.get(metric, metric) for metric in metrics]


def _explain_missing_bold(groups: Iterable[list[Row]], metrics: Sequence[str]) -> str:
    """Return why columns of `metrics` have no bold cell. Each of `groups` is ranked separately."""
    metrics_by_dataset: dict[str, dict[str, list[str]]] = {}  # Then by reason.
    for rows in groups:
        metrics_by_reason = metrics_by_dataset.setdefault(rows[0].dataset, {})
        for metric in metrics:
            reason = "" if metric in ERROR_RATES else explain_missing_interval(metric, rows)
            if reason:
                metrics_by_reason.setdefault(reason, []).append(metric)
    sentences = []
    for dataset, metrics_by_reason in metrics_by_dataset.items():
        prefix = f"{dataset}: " if len(metrics_by_dataset) > 1 else ""
        for reason, affected_metrics in metrics_by_reason.items():
            names = ", ".join(dict.fromkeys(affected_metrics))
            sentences.append(f"{prefix}No interval and no bold for {names}: {reason}.")
    if any(metric in ERROR_RATES for metric in metrics):
        sentences.append(_ERROR_RATE_NOTE)
    return " ".join(sentences)


def _figures(row: Row | None, rivals: Sequence[Row], metrics: Sequence[str]) -> list[Cell]:
    return [
        Cell(str(row.statistics[metric]), is_bold(row, metric, rivals))
        if row and metric in row.statistics
        else Cell(ABSENT)
        for metric in metrics
    ]


def _quoted(groups: Iterable[list[Row]], metrics: Sequence[str]) -> list[list[Cell]]:
    columns = [
        group[0].task.published(group[0].dataset) if all(row.is_benchmark for row in group) else {}
        for group in groups
    ]
    lines = []
    for method in dict.fromkeys(method for column in columns for method in column):
        figures = [column.get(method, {}).get(m, ABSENT) for column in columns for m in metrics]
        if set(figures) != {ABSENT}:
            lines.append(_cells([f"{method} (quoted)", *figures, *[ABSENT] * len(SETUP_COLUMNS)]))
    return lines


def _results(title: str, rows: list[Row], metrics: Sequence[str]) -> Table:
    lines = [
        [Cell(row.method), *_figures(row, rows, metrics), *_cells(row.setup_cells)] for row in rows
    ]
    quoted = _quoted([rows], metrics)
    remark = _remarks(rows, _explain_missing_bold([rows], metrics))
    return Table(title, "method", _get_column_names(metrics), SETUP_COLUMNS, lines, quoted, remark)


def _remarks(rows: list[Row], *others: str) -> str:
    """What a reader must know before comparing these rows."""
    is_one = len({row.dataset for row in rows}) == 1
    remarks = [r if is_one else f"{row.dataset}: {r}" for row in rows for r in row.remarks]
    protocols: dict[str, list[str]] = {}
    weak = []
    for row in rows:
        name = row.method if is_one else f"{row.dataset} / {row.method}"
        protocols.setdefault(row.protocol, []).append(name)
        weak += [f"{name} ({row.near_chance})"] if row.near_chance else []
    if weak:
        remarks.insert(0, f"Near chance on validation data: {'; '.join(weak)}.")
    if len(protocols) > 1:
        parts = (f"{', '.join(names)} by {protocol}" for protocol, names in protocols.items())
        remarks.append(f"These rows were chosen differently: {'; '.join(parts)}.")
    return " ".join(dict.fromkeys(filter(None, [*others, *remarks])))


def _overview(title: str, groups: dict[str, list[Row]], metrics: Sequence[str]) -> Table:
    lines = []
    for method in dict.fromkeys(row.method for group in groups.values() for row in group):
        line, mine = [Cell(method)], []
        for group in groups.values():
            row = next((row for row in group if row.method == method), None)
            line += _figures(row, group, metrics)
            mine += [row.setup_cells] if row else []
        lines.append(line + _cells(map(distinct, zip(*mine, strict=True))))
    figures = [f"{dataset} {name}" for dataset in groups for name in _get_column_names(metrics)]
    quoted, rows = _quoted(groups.values(), metrics), [r for g in groups.values() for r in g]
    remark = _remarks(rows, _explain_missing_bold(groups.values(), metrics))
    return Table(title, "method", figures, SETUP_COLUMNS, lines, quoted, remark)


def _two_stage(dataset: str, rows: list[Row]) -> Table:
    metrics, lines = ("U", "S", "H", "AUSUC"), []
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.second_entry, []).append(row)
    for second, rivals in groups.items():
        for row in rivals:
            label = Cell(f"{second} behind {row.gate_entry}")
            lines.append([label, *_figures(row, rivals, metrics), *_cells(row.setup_cells)])
    bold_note = _explain_missing_bold(groups.values(), metrics)
    remark = _remarks(rows, "Bold compares the gates of each second stage.", bold_note)
    return Table(f"{dataset}: two stages", "stages", metrics, SETUP_COLUMNS, lines, remark=remark)


def _ablation(dataset: str, rows: list[Row]) -> Table:
    metrics, lines = [metric for metric in rows[0].task.table_metrics if metric != "CVb"], []
    for row in rows:
        found = [row.diagnostics.get(name) for name in _DIAGNOSTICS.values()]
        figures = [ABSENT if value is None else f"{value:.1f}" for value in found]
        weights = [distinct(f"{p[name]:.3g}" for p in row.winners) for name in _ABLATED.values()]
        rest = _cells([*figures, *weights, *row.setup_cells])
        lines.append([Cell(row.method), *_figures(row, rows, metrics), *rest])
    columns = [*_get_column_names(metrics), *_DIAGNOSTICS], [*_ABLATED, *SETUP_COLUMNS]
    idle = [row.method for row in rows if row.diagnostics.get("kl", IDLE_KL) < IDLE_KL]
    idle_note = f"In {', '.join(idle)}, {IDLE_Z}" if idle else ""
    remark = _remarks(rows, _ABLATION_NOTE, idle_note, _explain_missing_bold([rows], metrics))
    return Table(f"{dataset}: ablation", "method", *columns, lines, remark=remark)
