import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcm_ray.data.names import name_key
from gcm_ray.data.user.attributes import read_attributes
from gcm_ray.errors import UserError

CLASSES = ["Blue_Jay", "Pélican"]
CLEAN = "class,a,b,c\nPélican,0.5,-2,3\nBlue_Jay,1.25,0,1e3\nowl,4,5,6\n"
VALUES = [[1.25, 0, 1000], [0.5, -2, 3], [4, 5, 6]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def read(folder, content):
    (folder / "a.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_attributes(folder / "a.csv", CLASSES)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        "sep=;\n" + EUROPEAN,
        EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        "Birds of 2020,,,\n,,,\n" + CLEAN.replace("\nowl", "\n\n,,,\nowl") + "\n\n",
        "My table\n\n" + EUROPEAN,
        CLEAN.replace("Blue_Jay", " blue  JAY ").replace("é", "e\u0301"),
        CLEAN.replace("0.5", '"0,5"').replace("1.25", '"1,25"').replace("-", "−"),
        CLEAN.partition("\n")[2],
        CLEAN.replace("class,a,b,c", ",0,1,2"),
        CLEAN.replace("\n", ",\n"),
        ",name,a,b,c,Notes\n0,Pélican,0.5,-2,3,big\n1,Blue_Jay,1.25,0,1e3,\n2,owl,4,5,6,\n",
        "attribute,Pélican,Blue_Jay,owl\na,0.5,1.25,4\nb,-2,0,5\nc,3,1e3,6\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_ones_values(tmp_path, content):
    table = read(tmp_path, content)
    assert (table.classes, table.values.tolist()) == ([*CLASSES, "owl"], VALUES)


def test_parquet_with_the_classes_as_its_index(tmp_path):
    pd.DataFrame(VALUES, index=[*CLASSES, "owl"], columns=[*"abc"]).to_parquet(
        tmp_path / "a.parquet"
    )
    np.testing.assert_array_equal(read_attributes(tmp_path / "a.parquet", CLASSES).values, VALUES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("Blue_Jay", "Blu Jay"), "no row for the class 'Blue_Jay'.*'Blu Jay'"),
        (CLEAN + "owl,1,1,1\n", "has the class 'owl' twice"),
        (CLEAN + "Total,1,1,1\n", "'Total' is not a class"),
        (CLEAN.replace("4,5,6", "0,0,0"), "'owl' is all zeros"),
        (CLEAN.replace("-2", "n/a"), "data row 1, column 'b' holds 'n/a'"),
        (CLEAN.replace("-2", ""), "data row 1, column 'b' is empty"),
        (CLEAN.replace("1e3", '"1,000"'), "holds '1,000'.* thousands"),
        (EUROPEAN.replace("1e3", "1.000"), r"holds '1\.000'.* thousands"),
        ("owl,1,1,,\nPélican,1,2,3,4\nBlue_Jay,4,3,2,1\n", "data row 1, column number 4 is empty"),
        (CLEAN[:-4], "line 4 has 3 cells .* cut-off download"),
        ("a,b\n1,2\n3,4\n", "no column with the classes' names"),
        ("class,a\n", "no rows of data"),
        (CLEAN.replace("owl", "o\0wl"), "NUL characters"),
        ("\n\n", "no rows of data"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_a_faulty_or_ambiguous_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=r"a\.csv: .*" + message):
        read(tmp_path, content)


@given(st.text('ab1.,;"\n\t Blue_Jay', max_size=30))
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, text):
    try:
        table = read(tmp_path_factory.getbasetemp(), text + CLEAN + text)
    except UserError:
        return
    assert table.values.shape[0] == len(table.classes)


def test_names_match_by_spelling_and_numbers_by_value():
    assert len({*map(name_key, ["3", "03", "3.0", "3E+00"])}) == 1
    assert len({*map(name_key, ["1", "-1", "1.5", "1 11", "11 1", "111"])}) == 6
