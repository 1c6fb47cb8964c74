import csv
import io
import shutil
import subprocess
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import gcm_ray
from gcm_ray.report.figures import drawing
from gcm_ray.report.tables.latex import latex as as_latex
from gcm_ray.report.tables.layout import Cell, Table
from gcm_ray.report.tables.terminal import print_results
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import write_spec

FILES = (
    "results.parquet",
    "trials.parquet",
    "evaluations.parquet",
    "tables.md",
    "tables.tex",
    "results.csv",
)
DATASET, METHOD = "../$x^$ 50%_#", "=1|[red]<b>*\\ν=0&{ é鳥--"


@pytest.mark.parametrize(
    ("jobs", "missing"),
    [
        (0, ["2 of 2 trials have not finished", "2 of 2 refits have not finished"]),
        (2, ["2 of 2 refits have not finished"]),
        (3, ["1 of 2 refits have not finished"]),
        (4, []),
    ],
)
def test_an_unfinished_run_is_summarized_with_what_is_missing(tmp_path, jobs, missing):
    InProcessSweep(write_spec(tmp_path, methods=["gaussian"], seeds=2)).work(jobs)
    summary, folder = gcm_ray.summarize(), tmp_path / "runs/spec/summary"
    assert summary.missing == [f"toy / gaussian: {line}." for line in missing]
    assert all((folder / file).is_file() for file in FILES)
    assert all(line in (folder / "tables.md").read_text() for line in missing)
    assert (folder / "best/toy/gaussian/model.safetensors").exists() == (jobs > 2)
    assert (folder / "figures/toy/seen-unseen.pdf").exists() == (jobs > 2)
    results = pq.read_table(folder / "results.parquet").to_pylist()
    assert {(row["runs"], row["std"] is None) for row in results} == (
        {(jobs - 2, jobs == 3)} if jobs > 2 else set()
    )


def test_an_earlier_winner_leaves_the_summary(tmp_path):
    spec = write_spec(tmp_path, methods=["gaussian"], trials=1)
    InProcessSweep(spec).work()
    gcm_ray.summarize()
    longer = InProcessSweep(spec, "trials=40")
    longer.work(39)
    assert longer.histories[0].winner.trial != 0
    assert gcm_ray.summarize().results.num_rows == 0
    folder = tmp_path / "runs/spec/summary"
    assert not [*folder.rglob("model.*"), *folder.rglob("*.png")]
    assert set(pq.read_table(folder / "evaluations.parquet")["split"].to_pylist()) == {"validation"}


def test_a_summary_replaces_another_runs_files_and_keeps_the_users(tmp_path):
    out, mine = tmp_path / "paper", tmp_path / "paper/figures/first/mine.png"
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    for name in ("first", "second"):
        spec = write_spec(tmp_path, datasets=[{"name": name, "path": "toy"}], methods=["gaussian"])
        InProcessSweep(spec, out=tmp_path / name).work()
        gcm_ray.summarize(tmp_path / name, out=out)
        assert (out / "best" / name / "gaussian/model.json").is_file()
    assert [file for file in out.glob("*/first/**/*") if file.is_file()] == [mine]


def test_a_summary_deletes_nothing_outside_its_folder(tmp_path):
    spec = write_spec(tmp_path, methods=["gaussian"])
    InProcessSweep(spec).work()
    gcm_ray.summarize(out=tmp_path / "paper")
    (tmp_path / "paper/.summary-files").write_text(f"best/../../{spec.name}\n../{spec.name}")
    gcm_ray.summarize(out=tmp_path / "paper")
    assert spec.is_file()


@pytest.fixture
def awkward(tmp_path):
    names = {
        "datasets": [{"name": DATASET, "path": "toy"}],
        "methods": [{"name": METHOD, "method": "gaussian"}],
    }
    InProcessSweep(write_spec(tmp_path, **names, seeds=2)).work()
    return gcm_ray.summarize(), tmp_path / "runs/spec/summary"


def test_users_names_stay_text(awkward, capsys):
    summary, folder = awkward
    print_results(summary.rows, summary.missing)
    printed = capsys.readouterr().out
    assert DATASET in printed
    assert METHOD in printed
    assert set(pq.read_table(folder / "results.parquet")["method"].to_pylist()) == {METHOD}
    with (folder / "results.csv").open() as file:
        assert next(csv.DictReader(file))["method"] == "'" + METHOD
    assert r"| =1\|\[red\]\<b\>\*\\ν=0\&{ é鳥-- |" in (folder / "tables.md").read_text()
    latex = (folder / "tables.tex").read_text()
    assert r"../\$x{\textasciicircum}\$ 50\%\_\#" in latex
    assert r"=1{\textbar}{[}red{]}\ensuremath{<}b\ensuremath{>}{*}{\textbackslash}" in latex
    assert r"\ensuremath{\nu}=0\&\{ \'e{[}U+9CE5{]}-{}- &" in latex
    assert len(list(folder.glob("best/*/*/model.json"))) == 1
    assert len(list(folder.glob("figures/*/*.png"))) == 1


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles_alone_and_inside_a_paper(awkward):
    _, folder = awkward
    paper = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}"
    paper += r"\begin{document}\input{tables}\typeout{The paper goes on.}\end{document}"
    for source in ("tables.tex", paper):
        command = ["pdflatex", "-halt-on-error", "-jobname=paper", source]
        printed = subprocess.check_output(command, cwd=folder, text=True)
        assert "Output written on paper.pdf (1 page" in printed
    assert "The paper goes on." in printed


def test_a_narrow_terminal_still_shows_every_figure(awkward, capsys, monkeypatch):
    summary, _ = awkward
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "80")
    print_results(summary.rows, [])
    printed = capsys.readouterr().out
    (row,) = summary.rows
    assert all(str(row.statistics[metric]) in printed for metric in row.task.table_metrics)
    assert all(cell in printed for cell in row.setup_cells)


def test_long_class_names_leave_the_grids_pictures_large_and_its_labels_apart():
    names = [f"{n:03}.Black_footed_Albatross_of_the_North" for n in range(14)]
    pictures = np.zeros((14, 11, 32, 32, 3), np.uint8)
    np.savez(stored := io.BytesIO(), pictures=pictures, rows=names, columns=names[:10])
    with drawing.styled():
        figure = drawing.counterfactuals("birds", stored.getvalue())
        canvas = np.asarray(Image.open(io.BytesIO(drawing.render(figure, "png"))).convert("L"))
        labels = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert (canvas == 0).mean() > 0.4
    assert not any(left.overlaps(right) for left, right in pairwise(labels))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_any_character_compiles(tmp_path):
    characters = "".join(filter(str.isprintable, map(chr, range(0x2300))))
    lines = [[Cell(characters[start : start + 80])] for start in range(0, len(characters), 80)]
    tables = [Table("names", "name", [], [], [line]) for line in lines]
    (tmp_path / "tables.tex").write_text(
        as_latex(tables).replace(r"\end{table*}", r"\end{table*}\clearpage")
    )
    command = ["pdflatex", "-halt-on-error", "tables.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-500:]
