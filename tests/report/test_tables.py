import json
from dataclasses import replace

import pandas as pd
import pytest

import gcm_ray
from gcm_ray.data.builtin import download
from gcm_ray.report.rows import Statistic
from gcm_ray.report.tables.layout import all_tables
from gcm_ray.sweeping.in_process import InProcessSweep
from gcm_ray.tasks import zsl
from tests.helpers import REPOSITORY, TINY, write_spec, write_xlsa17, xlsa17_variables

TOY = ["trials=1", "seeds=1", f"params={json.dumps(TINY | {'epochs': 2})}"]


def texts(lines):
    return [[cell.text for cell in line] for line in lines]


@pytest.fixture(scope="module")
def experiments(tmp_path_factory):
    """The two shipped experiments in one run, on made-up data."""
    folder = tmp_path_factory.mktemp("experiments")
    data = f"datasets=[{{name: toy, path: {write_xlsa17(folder / 'toy')}}}]"
    jobs = [
        len(
            InProcessSweep(
                REPOSITORY / f"sweeps/{name}.yaml", data, *TOY, out=folder / "run"
            ).work()
        )
        for name in ("zsl_two_stage", "zsl_ablation")
    ]
    return jobs, gcm_ray.summarize(folder / "run").rows


def test_each_model_trains_once_for_both_experiments(experiments):
    jobs, rows = experiments
    _, two_stage, ablation = all_tables(rows)
    assert jobs == [5 * 2, 5 * 2]
    assert [line[0] for line in texts(two_stage.lines)][4:6] == [
        "lisgan behind tf-vaegan",
        "lisgan behind gcm-cf",
    ]
    assert len(two_stage.lines) == 10
    table = pd.DataFrame(texts(ablation.lines), columns=ablation.header).set_index("method")
    assert list(table.loc["all three off", ["ν", "ρ", "β"]]) == ["0", "0", "1"]
    assert len(table) == 6
    assert (table.consistency.astype(float) > 30).all()  # Chance is 8.


def test_bold_is_the_best_as_printed_and_the_lowest_imbalance(experiments):
    def row(name, h, imbalance):
        statistics = {"H": Statistic(h, None), "CVb": Statistic(imbalance, 1.0)}
        return replace(experiments[1][0], method=name, kind="", statistics=statistics)

    (table,) = all_tables([row("a", 50.04, 9), row("b", 49.96, 5), row("c", 40, 2)])
    bold = [[cell.text for cell in line if cell.bold] for line in table.lines]
    assert bold == [["50.0"], ["50.0"], ["2.0 ± 1.0"]]


def test_published_figures_stand_only_beside_built_in_data_and_keep_their_mark(
    tmp_path, monkeypatch
):
    write_xlsa17(download.benchmark_folder(tmp_path / "data", "CUB"))
    datasets = ["CUB", {"name": "SUN", "path": "toy"}]
    spec = write_spec(tmp_path, datasets=datasets, methods=["gaussian"], trials=1)
    with pytest.raises(gcm_ray.UserError, match="CUB's published split has 7057"):
        InProcessSweep(spec)
    monkeypatch.setitem(download.BENCHMARK_SIZES, "CUB", (180, 60, 80))
    InProcessSweep(spec, out=tmp_path / "other features").work()
    assert not any(
        t.quoted for t in all_tables(gcm_ray.summarize(tmp_path / "other features").rows)
    )
    monkeypatch.setitem(zsl.PUBLISHED_SIZES, "CUB", (24, 6))
    InProcessSweep(spec).work()
    accuracy, balance, cub, sun = all_tables(gcm_ray.summarize().rows)
    assert texts(accuracy.quoted)[0][:7] == ["GCM-CF (quoted)", "61.0", "59.7†", "60.3", *"–––"]
    assert "†" in cub.note
    assert sun.quoted == balance.quoted == []


def test_several_runs_share_tables_but_are_never_pooled(tmp_path):
    spec = write_spec(tmp_path, methods=["gaussian"], trials=1)
    write_xlsa17(tmp_path / "other", *xlsa17_variables(seed=1))
    for name, override in {"a": "seed=0", "b": "seed=1", "c": "datasets.0.path=other"}.items():
        InProcessSweep(spec, override, out=tmp_path / name).work()
    joint = gcm_ray.summarize(*(tmp_path / name for name in "abca"))
    assert [(row.dataset, row.method, row.refits) for row in joint.rows] == [
        ("toy (a)", "gaussian (a)", 1),
        ("toy (a)", "gaussian (b)", 1),
        ("toy (c)", "gaussian", 1),
    ]
    evaluations = pd.read_parquet(tmp_path / "runs/summary/evaluations.parquet")
    tested = evaluations.query("split == 'test' and metric == 'AUSUC'")
    for name, row in zip("abc", joint.rows, strict=True):
        own = pd.read_parquet(tmp_path / name / "summary/results.parquet").set_index("metric")
        assert ("gaussian", row.statistics["H"].mean) == (own.method.H, own["mean"].H)
        mine = tested[(tested.dataset == row.dataset) & (tested.method == row.method)]
        assert mine.value.iloc[-1] == pytest.approx(own["mean"].AUSUC)
