"""Writes a summary's folder."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from gcm_ray.report.figures.selection import FORMATS, render_figures
from gcm_ray.report.html.page import StudySection, render_page
from gcm_ray.report.merging import keep_apart
from gcm_ray.report.optuna_journal import Journal
from gcm_ray.report.replacing import publish
from gcm_ray.report.rows import by_row
from gcm_ray.report.summary import Summary
from gcm_ray.report.tables import parquet, text
from gcm_ray.report.tables.latex import latex
from gcm_ray.report.tables.layout import all_tables
from gcm_ray.report.winner import winner_spec
from gcm_ray.store.artifacts import DamagedFileError, read_artifact
from gcm_ray.store.folder import Folder, as_parquet, file_name
from gcm_ray.store.history import History
from gcm_ray.store.run import Run, Snapshot, runs_root

SPEC_FILE = "spec.yaml"


def write_summaries(runs: list[Run], out: Folder | None) -> Summary:
    """Without `out`, each run gets its own. Several get a joint one too."""
    by_place = {str(run.folder): run for run in runs}
    runs, names = list(by_place.values()), [run.folder.name for run in by_place.values()]
    names = [n if names.count(n) == 1 else f"{n} #{i}" for i, n in enumerate(names, 1)]
    snapshots = {name: run.read(evaluations=True) for name, run in zip(names, runs, strict=True)}
    if out is None:
        for run, snapshot in zip(runs, snapshots.values(), strict=True):
            summary = _write([snapshot], run.folder / "summary")
        if len(runs) == 1:
            return summary
    keep_apart(snapshots)
    return _write(list(snapshots.values()), out or runs_root() / "summary")


def _write(snapshots: list[Snapshot], folder: Folder) -> Summary:
    histories = [history for snapshot in snapshots for history in snapshot.histories.values()]
    summary = Summary.of(folder, histories, [line for s in snapshots for line in s.lost])
    publish(folder, _files(snapshots, histories, summary, folder))
    return summary


def _files(
    snapshots: list[Snapshot], histories: list[History], summary: Summary, folder: Folder
) -> Iterator[tuple[str, bytes | None]]:
    """Adds each file that it finds damaged to what `summary` is missing."""
    on_damage = summary.note_damage
    tables = all_tables(summary.rows)
    evaluations = pa.concat_tables(map(parquet.evaluations, snapshots))
    yield "results.parquet", as_parquet(summary.results)
    yield "trials.parquet", as_parquet(parquet.trials(snapshots))
    yield "scorings.parquet", as_parquet(parquet.scorings(snapshots))
    yield "evaluations.parquet", as_parquet(evaluations)
    for name, lines, columns in (
        ("comparisons", summary.comparisons, parquet.COMPARISON_COLUMNS),
        ("per_class", summary.classes, parquet.CLASS_COLUMNS),
    ):
        is_kept = summary.damaged and folder.has(f"{name}.parquet")
        yield f"{name}.parquet", None if is_kept else as_parquet(parquet.table(lines, columns))
    yield "tables.tex", latex(tables).encode()
    yield "results.csv", text.comma_separated(summary.rows).encode()
    for (dataset, method), splits in by_row(histories).items():
        best = f"best/{file_name(dataset)}/{file_name(method)}"
        for history in splits:
            number = history.study.class_split
            yield from _best(
                history, folder, f"{best}/split-{number}" if number else best, on_damage
            )
    pictures: dict[str, bytes] = {}
    for names, formats in render_figures(histories, evaluations, on_damage):
        pictures |= {", ".join(names): formats["png"]} if formats else {}
        for extension in FORMATS:
            yield f"figures/{'/'.join(map(file_name, names))}.{extension}", formats.get(extension)
    yield "tables.md", text.markdown(tables, summary.missing).encode()
    journal = Journal()
    searches = [
        StudySection(history, journal.add(history)) for history in histories if not history.parts
    ]
    yield "optuna.log", bytes(journal)
    page = render_page(tables, summary.missing, pictures, histories, searches)
    yield "report.html", page.encode()


def _best(
    history: History, folder: Folder, into: str, on_damage: Callable[[DamagedFileError], None]
) -> Iterator[tuple[str, bytes | None]]:
    """The winner's refit with the lowest seed: its test result plays no part."""
    if not history.tested_refits:
        return
    refit, spec = history.tested_refits[0], winner_spec(history, folder / into)
    files: dict[str, bytes | None] = {SPEC_FILE: spec.encode()} if spec else {}
    try:
        for name, path in refit.published_files.items():
            files[name] = read_artifact(history.folder, refit, path)
    except DamagedFileError as error:
        on_damage(error)
        files = dict.fromkeys([*files, *refit.published_files])
    yield from ((f"{into}/{name}", content) for name, content in files.items())
