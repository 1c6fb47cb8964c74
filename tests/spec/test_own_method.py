"""The manual's example. tests/sweeping/test_on_ray.py runs it on workers."""

import pytest

import gcm_ray
from gcm_ray.errors import UserError
from gcm_ray.sweeping.in_process import InProcessSweep
from tests.helpers import documented, write_spec

(CODE,) = documented("docs/own-method.md", "python")


def spec_with(folder, code, source="mine.py:Bilinear", **keys):
    (folder / "mine.py").write_text(code)
    return write_spec(folder, methods=[{"name": "mine", "source": source}], **keys)


def test_its_parameters_are_searched_and_its_checkpoint_runs_only_when_trusted(tmp_path):
    sweep = InProcessSweep(spec_with(tmp_path, CODE, search={"input_noise": [0.1, 0.2]}))
    assert sorted(job.values["input_noise"] for job in sweep.work(2)) == [0.1, 0.2]
    sweep.work()
    gcm_ray.summarize()
    (tmp_path / "mine.py").unlink()
    arguments = tmp_path / "runs/spec/summary/best/toy/mine", tmp_path / "toy"
    with pytest.raises(UserError, match=r"runs .*method\.py.*--trust-code"):
        gcm_ray.predict(*arguments)
    gcm_ray.predict(*arguments, trust_code=True, out=tmp_path / "p.csv")
    expected = sweep.histories[0].tested_refits[0].metrics["H"]
    assert gcm_ray.score(tmp_path / "p.csv")["H"] == pytest.approx(expected)


def test_a_run_continues_with_new_comments_but_not_with_new_code(tmp_path):
    InProcessSweep(spec_with(tmp_path, CODE)).work()
    assert (
        InProcessSweep(spec_with(tmp_path, "# Mine.\n" + CODE.replace("\n", "\r\n"))).work() == []
    )
    with pytest.raises(UserError, match="the method's code changed"):
        InProcessSweep(spec_with(tmp_path, CODE.replace("x[rows] + noise", "x[rows]")))


@pytest.mark.parametrize(
    ("code", "source", "message"),
    [
        (CODE, "mine.py", "must be FILE:CLASS"),
        (CODE, "yours.py:Bilinear", r"yours\.py cannot be read"),
        (CODE, "mine.py:Bilinar", "did you mean 'Bilinear'"),
        ("\nimport my_helper", "mine.py:Bilinear", "line 2: ModuleNotFoundError"),
        ("def", "mine.py:Bilinear", "SyntaxError.*line 1"),
        (CODE.replace("def judge", "def verdict"), "mine.py:Bilinear", "lacks judge"),
        (CODE.replace('"lr": 0.01, ', ""), "mine.py:Bilinear", "recipe: lr: is missing"),
        (CODE.replace("input_noise", "score"), "mine.py:Bilinear", "`score` is a column"),
    ],
    ids=range(8),
)
def test_a_mistake_is_refused_before_anything_runs(tmp_path, code, source, message):
    with pytest.raises(UserError, match=r"methods\.0\.source: .*" + message):
        InProcessSweep(spec_with(tmp_path, code, source))
