"""Tests of the bold cells and intervals of an open-set summary, on small test sets too."""

import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gcm_ray
from gcm_ray.report.bold import explain_missing_interval, is_bold
from gcm_ray.report.rows import Statistic
from gcm_ray.report.tables.layout import all_tables
from gcm_ray.report.tables.terminal import print_results
from gcm_ray.report.tables.text import comma_separated
from gcm_ray.sweeping.in_process import InProcessSweep

SEEN_CLASSES = [0, 1, 2, 3]
UNKNOWN_IMAGE_COUNTS = {"small": 3, "large": 60}


def write_features(path, unknown_image_count):
    random = np.random.default_rng(0)
    class_means = random.normal(size=(5, 8))
    train_labels = np.repeat(SEEN_CLASSES, 20)
    test_labels = np.repeat(range(5), [15] * 4 + [unknown_image_count])
    np.savez(
        path,
        x_train=class_means[train_labels] + random.normal(size=(len(train_labels), 8)),
        y_train=train_labels,
        x_test=class_means[test_labels] + random.normal(size=(len(test_labels), 8)),
        y_test=test_labels,
    )


@pytest.fixture(scope="module")
def summary(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bold")
    datasets = []
    for name, image_count in UNKNOWN_IMAGE_COUNTS.items():
        write_features(directory / f"{name}.npz", image_count)
        datasets.append({"name": name, "path": f"{name}.npz", "seen": [SEEN_CLASSES]})
    spec = {"task": "osr", "datasets": datasets, "methods": ["knn", "mahalanobis"]}
    spec |= {"trials": 1, "seeds": 1, "folds": 1}
    (directory / "spec.yaml").write_text(json.dumps(spec))
    InProcessSweep(directory / "spec.yaml", out=directory / "run").work()
    return gcm_ray.summarize(directory / "run")


def list_bold_columns(table):
    return {
        name
        for line in table.lines
        for name, cell in zip(table.header, line, strict=True)
        if cell.bold
    }


def test_three_unknown_images_give_no_interval_and_no_bold_and_a_reason(summary):
    tables = {table.title: table for table in all_tables(summary.rows)}
    reason = "an interval needs 20 test images of unseen classes, and the test set has 3."
    for title in ("small", "small: naming and rejecting"):
        assert list_bold_columns(tables[title]) == set()
        assert reason in tables[title].note
    assert list_bold_columns(tables["large"]) == {"F1", "F1_PR", "AUROC"}
    assert "No interval" not in tables["large"].note
    assert list_bold_columns(tables["Open-set F1"]) == {"large F1", "large F1_PR"}
    assert f"small: No interval and no bold for F1, F1_PR: {reason}" in tables["Open-set F1"].note

    comparisons = pd.read_parquet(Path(summary.folder, "comparisons.parquet"))
    small = comparisons.query("dataset == 'small'")
    assert small[["low", "high"]].isna().all(axis=None)
    assert small.difference.notna().sum() == len(comparisons) / 2
    large = comparisons.query("dataset == 'large' and metric == 'AUROC'")
    assert (large.low < large.high).tolist() == [True, True]


def test_error_rates_have_plain_column_names_and_are_never_bold(summary, capsys):
    print_results(summary.rows, [])
    texts = [capsys.readouterr().out]
    for name in ("tables.md", "tables.tex", "report.html"):
        texts.append(Path(summary.folder, name).read_text())
    for text in texts:
        assert text.count("known rejected") == len(UNKNOWN_IMAGE_COUNTS)
        assert text.count("unknown accepted") == text.count("nown rejected")
    records = list(csv.DictReader(io.StringIO(comma_separated(summary.rows))))
    for metric in ("rejected", "accepted"):
        assert [record["bold"] for record in records if record["metric"] == metric] == ["false"] * 4


def test_a_narrow_terminal_wraps_column_names_before_method_names(summary, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "80")
    statistics = dict.fromkeys(summary.rows[0].statistics, Statistic(50, 1))
    print_results([replace(summary.rows[0], method="m" * 18, statistics=statistics)], [])
    first_row = next(line for line in capsys.readouterr().out.splitlines() if "±" in line)
    assert "m" * 18 in first_row
    assert first_row.count("50.0 ± 1.0") == 5


def test_a_run_without_the_accepted_metric_has_an_empty_cell(summary):
    row = summary.rows[0]
    statistics = {name: value for name, value in row.statistics.items() if name != "accepted"}
    table = all_tables([replace(row, statistics=statistics)])[0]
    assert table.lines[0][table.header.index("unknown accepted")].text == "–"


@pytest.mark.parametrize(
    ("means", "methods_without_interval", "expected_bold"),
    [
        ({"a": 100, "b": 100}, "b", ""),
        ({"a": 100, "b": 0, "c": 50}, "b", ""),
        ({"a": 90, "b": 90, "c": 50}, "b", "ab"),
        ({"a": 90, "b": 80, "c": 50}, "", "a"),
    ],
)
def test_a_zero_width_interval_ranks_nothing(
    summary, means, methods_without_interval, expected_bold
):
    template = replace(summary.rows[-1], ties=set(), unbounded_pairs=set())
    rows = [
        replace(template, method=method, statistics={"AUROC": Statistic(mean, None)})
        for method, mean in means.items()
    ]
    rows[0] = replace(rows[0], unbounded_pairs={("AUROC", m) for m in methods_without_interval})
    assert "".join(row.method for row in rows if is_bold(row, "AUROC", rows)) == expected_bold
    assert ("zero variance" in explain_missing_interval("AUROC", rows)) == (not expected_bold)
