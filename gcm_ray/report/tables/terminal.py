"""Prints the tables on a terminal."""

from collections.abc import Sequence

from rich import box, table
from rich.console import Console
from rich.text import Text

from gcm_ray.report.rows import NOTE, Row
from gcm_ray.report.tables.layout import Table, tables_by_dataset

_UNLIMITED = 10_000


def output_console() -> Console:
    """Standard output, which wraps lines only on a terminal."""
    console = Console()
    return console if console.is_terminal else Console(width=_UNLIMITED)


def _grid(
    source: Table, columns: Sequence[int], mark: str, *, wrap_headers: bool = False
) -> table.Table:
    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for column in columns:
        if source.is_figure(column):
            name = source.header[column]
            header = name.replace(" ", "\n") if wrap_headers else name
            grid.add_column(header, justify="right", no_wrap=True)
        else:
            grid.add_column(source.header[column], overflow="fold")
    for line in (*source.lines, *source.quoted):
        cells = (line[column] for column in columns)
        grid.add_row(*(Text(mark + text, "bold") if bold else Text(text) for text, bold in cells))
    return grid


def print_results(rows: list[Row], missing: list[str], advice: Sequence[str] = ()) -> None:
    """Each data set's tables, in two parts if the terminal is too narrow for one."""
    console = output_console()
    mark = "" if console.color_system else "*"  # Without colours there is no bold either.
    unlimited = console.options.update_width(_UNLIMITED)

    def is_too_wide(grid: table.Table) -> bool:
        return console.measure(grid, options=unlimited).maximum > console.width

    for source in tables_by_dataset(rows):
        console.print(Text(source.title, style="bold"))
        columns, split = range(len(source.header)), 1 + len(source.figures)
        parts: list[Sequence[int]] = [columns]
        if is_too_wide(_grid(source, columns, mark)):
            parts = [columns[:split], [0, *columns[split:]]]
        for part in parts:
            wrap_headers = is_too_wide(_grid(source, part, mark))
            console.print(_grid(source, part, mark, wrap_headers=wrap_headers), "")
        if source.note:
            console.print(Text(source.note + "\n", style="dim"))
    console.print(Text(NOTE, style="dim"))
    for line in advice:
        console.print(Text(line), soft_wrap=True)
    for line in missing:
        console.print(Text(f"Missing: {line}", style="yellow"))
