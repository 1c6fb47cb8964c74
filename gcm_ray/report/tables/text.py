"""Writes the results as Markdown and CSV. In both, users' names stay text."""

import csv
import io
import re
from collections.abc import Iterable

from gcm_ray.data.names import spreadsheet_text
from gcm_ray.report.bold import is_bold
from gcm_ray.report.rows import NOTE, Row, by_dataset
from gcm_ray.report.tables.layout import Cell, Table


def _markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", text)


def _markdown_line(cells: Iterable[Cell]) -> str:
    texts = (f"**{text}**" if bold else _markdown_text(text) for text, bold in cells)
    return f"| {' | '.join(texts)} |"


def markdown(tables: list[Table], missing: list[str]) -> str:
    lines = []
    for table in tables:
        rule = [Cell("---:" if table.is_figure(c) else "---") for c in range(len(table.header))]
        body = [[*map(Cell, table.header)], rule, *table.lines, *table.quoted]
        lines += [f"## {_markdown_text(table.title)}", "", *map(_markdown_line, body), ""]
        lines += [_markdown_text(table.note), ""] if table.note else []
    lines.append(NOTE)
    if missing:
        lines += ["", "Missing:", "", *(f"- {_markdown_text(line)}" for line in missing)]
    return "\n".join(lines) + "\n"


def comma_separated(rows: list[Row]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    names = ("dataset", "method", "recipe", "gate", "stage_two")
    writer.writerow([*names, "trials", "metric", "mean", "std", "runs", "bold"])
    rivals = by_dataset(rows)
    for row in rows:
        labels = [spreadsheet_text(getattr(row, name)) for name in names]
        for metric, statistic in row.statistics.items():
            figures = [statistic.mean, statistic.std, row.refits]
            bold_text = str(is_bold(row, metric, rivals[row.dataset])).lower()
            writer.writerow([*labels, row.trials, metric, *figures, bold_text])
    return text.getvalue()
