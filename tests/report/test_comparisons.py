from pathlib import Path

import pandas as pd
import pytest

import gcm_ray
from gcm_ray.report.tables.layout import all_tables
from gcm_ray.report.tables.terminal import print_results
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import write_spec, write_xlsa17, xlsa17_variables


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparisons")
    write_xlsa17(folder / "toy", *xlsa17_variables(classes=40, unseen=8, per_class=40))
    changes = {"plain": {}, "near": {"ridge": 0.11}, "poor": {"ridge": 1e4, "pooling": 0.999}}
    methods = [{"name": n, "method": "gaussian", "params": p} for n, p in changes.items()]
    InProcessSweep(
        write_spec(folder, methods=methods, trials=1, seeds=3), out=folder / "run"
    ).work()
    return folder, gcm_ray.summarize(folder / "run")


def read(summary, name):
    return pd.read_parquet(Path(summary.folder, f"{name}.parquet"))


def test_each_two_rows_have_an_interval_around_the_difference_of_their_means(finished):
    _, summary = finished
    comparisons, means = (
        read(summary, "comparisons"),
        read(summary, "results").set_index(["method", "metric"])["mean"],
    )
    assert list(comparisons) == [
        "dataset",
        "metric",
        "method",
        "against",
        "difference",
        "low",
        "high",
    ]
    assert len(comparisons) == 3 * 2 * 7
    for line in comparisons.itertuples():
        expected = means[line.method, line.metric] - means[line.against, line.metric]
        assert line.low <= line.difference <= line.high
        assert line.difference == pytest.approx(expected, abs=1e-9)


def test_bold_marks_the_best_and_all_that_cannot_be_told_from_it(finished):
    _, summary = finished
    (table,) = all_tables(summary.rows)
    cells = [line[table.header.index("AUSUC")] for line in table.lines]
    assert [cell.bold for cell in cells] == [True, True, False]
    assert cells[0].text[:4] != cells[1].text[:4]


def test_the_classes_accuracies_average_to_u_and_s_and_name_the_commonest_confusion(finished):
    folder, summary = finished
    classes = read(summary, "per_class").query("method == 'plain'")
    means = classes.groupby("unseen").accuracy.mean().tolist()
    assert means == pytest.approx([summary.rows[0].statistics[side].mean for side in "SU"])
    assert classes.groupby("unseen").images.max().tolist() == [10, 40]

    InProcessSweep(folder / "spec.yaml", "seeds=1", out=folder / "one").work()
    summary = gcm_ray.summarize(folder / "one")
    predicted = gcm_ray.predict(f"{summary.folder}/best/toy/plain", folder / "toy").to_pandas()
    for line in read(summary, "per_class").query("method == 'plain'").to_dict("records"):
        own = predicted[predicted.label == line["class"]].prediction
        assert line["accuracy"] == pytest.approx(100 * (own == line["class"]).mean())
        wrong = own[own != line["class"]]
        assert (
            line["confused_with"] in wrong.mode().tolist()
            if len(wrong)
            else pd.isna(line["confused_with"])
        )


def test_keep_seen_calls_about_that_share_of_the_seen_test_images_seen(finished, tmp_path):
    folder, _ = finished
    InProcessSweep(folder / "spec.yaml", "omega={keep_seen: 0.8}", "seeds=1", "folds=5").work()
    best = f"{gcm_ray.summarize().folder}/best/toy/plain"
    predicted = gcm_ray.predict(best, folder / "toy").to_pandas()
    assert predicted[~predicted.unseen].seen.mean() == pytest.approx(0.8, abs=0.07)
    assert (
        InProcessSweep(f"{best}/spec.yaml", out=tmp_path / "again").plan.protocol.keep_seen == 0.8
    )


def test_plain_text_and_the_csv_mark_what_is_bold(finished, capsys):
    _, summary = finished
    print_results(summary.rows, [])
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines() if line}
    assert [lines[method].count("*") >= 4 for method in ("plain", "near")] == [True, True]
    assert lines["poor"].count("*") <= 1
    written = pd.read_csv(Path(summary.folder, "results.csv")).query("metric == 'AUSUC'")
    assert dict(zip(written.method, written.bold, strict=True)) == {
        "plain": True,
        "near": True,
        "poor": False,
    }
