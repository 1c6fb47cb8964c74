import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gcm_ray.errors import UserError
from gcm_ray.store.folder import Folder, file_name
from gcm_ray.store.records import RefitRecord, StudyRecord, TrialRecord
from gcm_ray.store.run import Run, find_run


def new_run(folder, objective="AUSUC"):
    run = Run(Folder.at(folder))
    run.add(
        StudyRecord(
            study="s",
            attempt=1,
            task="zsl",
            dataset="d",
            method="m",
            position=0,
            recipe="fast",
            objective=objective,
            trials=4,
            seeds=1,
            definition={"seed": 0},
            versions={},
        )
    )
    return run


def trial(number, score, state="complete", attempt=1):
    params = {"lr": 1e-4, "epochs": 3, "gate": "direct", "feedback": True}
    return TrialRecord(
        study="s", attempt=attempt, trial=number, params=params, state=state, seconds=1, score=score
    )


def history(run):
    return run.read().histories["s"]


def test_a_record_comes_back_as_written_and_the_later_attempt_stands(tmp_path):
    run = new_run(tmp_path)
    run.add(trial(0, 5.0, attempt=10))
    run.add(trial(0, None, "failed", attempt=9))
    assert history(run).trials == {0: trial(0, 5.0, attempt=10)}


@pytest.mark.parametrize(("objective", "winner"), [("AUSUC", 2), ("CVb", 0)])
def test_the_earliest_best_complete_trial_wins(tmp_path, objective, winner):
    run = new_run(tmp_path, objective)
    for record in (trial(3, 7.0), trial(0, 5.0), trial(1, 9.0, "pruned"), trial(2, 7.0)):
        run.add(record)
    assert history(run).winner.trial == winner


def test_a_new_winner_retires_the_old_ones_refits(tmp_path):
    run = new_run(tmp_path)
    run.add(trial(0, 5.0))
    run.add(
        RefitRecord(study="s", attempt=1, trial=0, params={}, state="complete", seconds=1, seed=0)
    )
    assert len(history(run).tested_refits) == 1
    run.add(trial(1, 6.0))
    assert history(run).tested_refits == []


def test_a_newer_format_and_a_damaged_record_are_named(tmp_path):
    run = new_run(tmp_path)
    (path,) = (tmp_path / "records" / "studies").iterdir()
    pq.write_table(pq.read_table(path).set_column(0, "format", pa.array([99])), path)
    with pytest.raises(UserError, match="newer gcm-ray"):
        run.read()
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(UserError, match=f"{path.name} is damaged"):
        run.read()


def test_the_index_changes_nothing_that_is_read(tmp_path):
    run, trials = new_run(tmp_path), tmp_path / "records/trials"
    evaluation = {"omega": 0.0, "chosen": True, "openness": 0.1, "metric": "H"}
    for number in (0, 2, 3):
        run.add(trial(number, 1.0), [evaluation | {"value": number}])
    run.compact()
    run.add(trial(1, 2.0), [evaluation | {"value": 1}])
    run.add(trial(2, 9.0, attempt=2), [evaluation | {"value": 2}])
    (trials / "s-00003.0001.parquet").unlink()
    indexed = run.read(evaluations=True)
    assert [t.score for t in indexed.histories["s"].trials.values()] == [1, 2, 9]
    assert indexed.evaluations[indexed.rows["trials", "s-00001"]][0]["value"].as_py() == 1
    for index in (tmp_path / "records/index").iterdir():
        index.write_bytes(b"damaged")
    assert run.read(evaluations=True) == indexed


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    folder = Folder.at(tmp_path)
    folder.write("file", b"old")
    with pytest.raises(TypeError):
        folder.write("file", object())
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("file", b"old")]


def test_the_latest_run_is_the_one_last_written_to(tmp_path):
    with pytest.raises(UserError, match="no run under"):
        find_run(None)
    runs = {name: new_run(tmp_path / "runs" / name) for name in "abc"}
    for file in (tmp_path / "runs").rglob("*.parquet"):
        os.utime(file, (0, 0))
    runs["b"].add(trial(0, 1.0))
    runs["c"].folder.write("summary/tables.md", b"")
    assert find_run(None).folder.name == "b"
    with pytest.raises(UserError, match="is not a run"):
        find_run(tmp_path)


@given(st.lists(st.text("a./\\% 2EF", min_size=1, max_size=4), min_size=2, max_size=2, unique=True))
def test_any_name_is_one_path_component_of_its_own(names):
    first, second = map(file_name, names)
    assert first != second
    assert not first.startswith(".")
    assert not set(first) & set("/\\")
