import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score
from typer.testing import CliRunner

import gcm_ray
from gcm_ray.cli.app import app
from tests.helpers import REAL_DATA, needs_real_data

HEADER = "label,unseen,prediction\n"


def score(folder, text):
    (folder / "p.csv").write_text(text)
    return gcm_ray.score(folder / "p.csv")


@needs_real_data
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("awa2-tf-vaegan", [52.46, 82.42, 64.11, 6.56]),
        ("awa2-gcm-cf", [50.95, 73.98, 60.34, 4.92]),
        ("cub-tf-vaegan", [48.23, 62.38, 54.40, 1.38]),
        ("cub-gcm-cf", [52.27, 59.48, 55.64, 9.55]),
    ],
)
def test_the_authors_predictions_give_their_known_figures(name, expected):
    result = CliRunner().invoke(app, ["score", f"{REAL_DATA}/predictions/{name}.csv", "--json"])
    expected = dict(zip(["U", "S", "H", "CVb"], expected, strict=True))
    assert json.loads(result.stdout) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "1,0,1\n1,0,2\n2,1,2\n",
        HEADER + "1.0,0.0,1\n1.0,0.0,2\n2E+00,1.0,2\n",
        "Mine\nPrediction;Label;Unseen\nBlue Jay;blue_jay;FALSE\nowl;blue_jay;no\nOwl;owl;TRUE\n",
    ],
)
def test_classes_and_truths_in_any_spelling(tmp_path, text):
    assert score(tmp_path, text) == pytest.approx({"U": 100, "S": 50, "H": 200 / 3, "CVb": 100 / 3})


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from([0, 1, 2, "unknown"])), max_size=30))
def test_open_set_f1_equals_scikit_learns(tmp_path_factory, pairs):
    pairs = [(0, 0), (1, 0), (2, 2), (4, "unknown"), *pairs]
    text = HEADER + "".join(f"{label},{int(label > 2)},{named}\n" for label, named in pairs)
    truth, named = np.array([["unknown" if a > 2 else str(a), str(b)] for a, b in pairs]).T
    expected = 100 * f1_score(truth, named, average="macro")
    assert score(tmp_path_factory.getbasetemp(), text)["F1"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("label,unseen,predictions\n1,0,1\n", "no column 'prediction': did you mean"),
        (HEADER + "1,0,1\n", "`unseen` is 0 in every row"),
        (HEADER + "1,0,1\n1,1,1\n", "'1' is seen in some rows and unseen in others"),
        (HEADER + "1,0,1\n2,2,1\n", "data row 2, column 'unseen' holds '2'"),
        (HEADER + "cat,0,0\ndog,1,1\n", "no prediction, such as '0', is among the labels"),
        (HEADER + "cat,0,cat\ndog,1,#N/A\n", "column 'prediction' holds '#N/A'"),
        (HEADER + "1,0,1\n2,1,2\nabout 2,1,2\n", "holds 'about 2'"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(gcm_ray.UserError, match=message):
        score(tmp_path, text)


def test_apostrophes_beside_quoted_cells_do_not_hide_the_delimiter(tmp_path):
    rows = ["''=1+1,0,''=1+1\n", "a,0,a\n", '"say ""hi""",1,"say ""hi"""\n']
    assert score(tmp_path, HEADER + "".join(row * 2 for row in rows))["H"] == 100


def invoke_score(directory, text):
    (directory / "p.csv").write_text(text)
    result = CliRunner().invoke(app, ["score", str(directory / "p.csv"), "--json"])
    return json.loads(result.stdout), result.stderr


@pytest.mark.parametrize("unseen_prediction", ["owl", "unknown"])
def test_a_margin_of_reversed_sign_gives_a_hint(tmp_path, unseen_prediction):
    text = "label,unseen,prediction,margin\njay,0,jay,{}\nowl,1," + unseen_prediction + ",0\n"
    metrics, warnings = invoke_score(tmp_path, text.format(1))
    assert (metrics["AUROC"], warnings) == (100, "")
    metrics, warnings = invoke_score(tmp_path, text.format(-1))
    assert metrics["AUROC"] == 0
    assert "reversed sign" in warnings


def test_failed_and_unlabelled_rows_are_left_out_and_counted(tmp_path):
    header = "label,unseen,prediction,seen,margin,error\n"
    valid_rows = "jay,0,jay,1,2,\njay,0,owl,0,-2,wrong\nowl,1,owl,0,-1,\n"
    failed_rows = "jay,0,,,,truncated\n,,jay,1,2,\n"
    expected, _ = invoke_score(tmp_path, header + valid_rows)
    metrics, warnings = invoke_score(tmp_path, header + failed_rows + valid_rows)
    assert (metrics, metrics["S"]) == (expected, 50)
    assert "Left out 2 of 5 rows: 1 with an `error`, 1 unlabelled" in warnings
    with (
        pytest.warns(match="Left out 2"),
        pytest.raises(gcm_ray.UserError, match="data row 6, column"),
    ):
        score(tmp_path, header + failed_rows + valid_rows + "owl,1,,0,1,\n")
    with pytest.raises(gcm_ray.UserError, match="has no row to score"):
        score(tmp_path, header + failed_rows)
