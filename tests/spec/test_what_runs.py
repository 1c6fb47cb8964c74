"""What runs is what was asked: a recipe's values, a spec's changes, and nothing else."""

import json
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

import gcm_ray
from gcm_ray.errors import UserError
from gcm_ray.spec.plan import load_plan
from gcm_ray.spec.space import Choice, Range
from gcm_ray.sweeping.in_process import InProcessSweep
from gcm_ray.sweeping.preview import notices, preview
from gcm_ray.sweeping.search.proposals import Proposer
from gcm_ray.sweeping.sweep import prepare
from gcm_ray.tasks import find_task
from tests.helpers import (
    REPOSITORY,
    TINY,
    choices,
    needs_real_data,
    write_spec,
    write_true_shapes,
    write_xlsa17,
)

SHIPPED = sorted((REPOSITORY / "sweeps").glob("*.yaml"))


def first_trial(study):
    history = SimpleNamespace(sign=1)
    values, scorings = Proposer(study, history, 0, 24).propose(0, {}, None)
    assert scorings == [{}]
    return values


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_shipped_specs_first_trial_and_train_are_the_recipe_plus_the_spec(path, tmp_path):
    spec, plan = YAML(typ="safe").load(path), load_plan(path, [], tmp_path)
    entries = [{"name": entry} if isinstance(entry, str) else entry for entry in spec["methods"]]
    entries = {entry["name"]: entry for entry in entries if "gate" not in entry}
    for asked in (plan, plan.without_search(None, None)):
        studies = [part for row in asked.rows for part in (row.parts or {0: row}).values()]
        assert {(study.dataset, study.name) for study in studies} == {
            (dataset, name) for dataset in spec["datasets"] for name in entries
        }
        for study in studies:
            entry = entries[study.name]
            method = find_task(spec["task"]).methods[entry.get("method", study.name)]
            recipe = method.recipe(spec["recipe"], study.dataset)
            fixed = spec.get("params", {}) | entry.get("params", {})
            assert first_trial(study) == {name: fixed.get(name, v) for name, v in recipe.items()}


def test_the_papers_own_values_reach_its_trials(tmp_path):
    plan = load_plan(REPOSITORY / "sweeps/zsl_paper.yaml", [], tmp_path)
    for name in ("gcm-cf", "tf-vaegan"):
        trials = [first_trial(study) for study in plan.studies if study.name == name]
        assert [trial["latent_size"] for trial in trials] == [312, 85, 102, 64]
        assert [trial["lr"] for trial in trials] == [1e-4, 1e-5, 1e-3, 1e-5]


@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize(("task", "dataset"), [("zsl", "SUN"), ("zsl", "APY"), ("osr", "CIFAR10")])
def test_no_default_space_moves_a_recipes_value(tmp_path, recipe, task, dataset):
    methods = {n: method for n, method in find_task(task).methods.items() if n != "prompt"}
    spec = {"task": task, "datasets": [dataset], "methods": [*methods], "recipe": recipe}
    (tmp_path / "spec.yaml").write_text(json.dumps(spec))
    plan = load_plan(tmp_path / "spec.yaml", [], tmp_path)
    for study in (study for study in plan.studies if not study.is_closed_form):
        assert first_trial(study) == methods[study.name].recipe(recipe, dataset)
    assert notices(plan, {}) == []


def test_a_search_that_leaves_out_the_recipes_value_says_so_and_train_ignores_it(tmp_path):
    plan = load_plan(write_spec(tmp_path, search={"latent_size": [4, 8]}), [], tmp_path)
    assert "recipe's latent_size of 64, so the first trial has 8" in notices(plan, {})[0]
    assert first_trial(plan.without_search(None, None).studies[0])["latent_size"] == 64


@pytest.mark.parametrize(
    ("override", "ridge"),
    [
        ("search.ridge={low: 0.001, high: 1}", Range(0.001, 1, log=False)),
        ("search.ridge.low=0.001", Range(0.001, 1, log=True)),
        ("search.ridge=[0.1, 1]", Choice((0.1, 1))),
        ("ranges.ridge.high=2", Range(0.01, 2, log=True)),
        ("search.ridge=null", None),
    ],
)
def test_one_range_of_a_default_space_changes_and_the_rest_stay(tmp_path, override, ridge):
    spec = write_spec(tmp_path, methods=["gcm-cf", "tf-vaegan"])
    before, after = (load_plan(spec, sets, tmp_path).rows[::2] for sets in ([], [override]))
    expected = dict(before[0].space.dimensions) | {"ridge": ridge}
    assert after[0].space.dimensions == {name: d for name, d in expected.items() if d}
    assert after[1].space == before[1].space


def test_the_plan_shows_unequal_tuning_and_keys_that_change_nothing(tmp_path):
    spec = write_spec(tmp_path, methods=["gaussian", "lisgan"], params={"beta": 2})
    text = preview(*prepare(spec, None, ["search={ridge: [1]}"], None))
    assert "Tuning is unequal: gaussian has 1 trial; lisgan has 2 trials over 4 param" in text
    assert "No method in this spec has beta" in text


def test_a_name_changes_no_result(tmp_path):
    write_xlsa17(tmp_path / "toy")
    datasets = [{"name": name, "path": "toy"} for name in ("toy", "SUN")]
    methods = [{"name": name, "method": "tf-vaegan"} for name in ("first", "second")]
    spec = write_spec(tmp_path, datasets=datasets, methods=methods, recipe="paper", trials=3)
    sweep = InProcessSweep(spec, "params.epochs=1")
    sweep.work()
    first, *others = sweep.histories
    for other in others:
        assert choices(other) == choices(first)
        assert other.tested_refits[0].metrics == first.tested_refits[0].metrics


def test_values_of_gives_a_benchmarks_values_to_other_data(tmp_path):
    datasets = [{"name": "mine", "path": "toy", "values_of": "SUN"}]
    spec = write_spec(tmp_path, datasets=datasets, recipe="paper")
    assert first_trial(load_plan(spec, [], tmp_path).rows[0])["latent_size"] == 102


def test_class_splits_are_refused_for_zero_shot_data(tmp_path):
    with pytest.raises(UserError, match="class_splits: task zsl has none"):
        InProcessSweep(write_spec(tmp_path, class_splits=2))


@pytest.mark.parametrize("out", [None, "elsewhere/summary"])
def test_the_winners_spec_finds_its_data_from_where_it_lies(tmp_path, out):
    sweep = InProcessSweep(write_spec(tmp_path, params=TINY | {"epochs": 1}))
    sweep.work()
    summary = gcm_ray.summarize(out=out and tmp_path / out)
    again = InProcessSweep(
        f"{summary.folder}/best/toy/gcm-cf/spec.yaml", "trials=1", out=tmp_path / "again"
    )
    again.work()
    assert (
        again.histories[0].tested_refits[0].metrics == sweep.histories[0].tested_refits[0].metrics
    )


@pytest.mark.parametrize("override", ["objective=H", "omega=[0]", "openness=[0.05]"])
def test_one_run_never_mixes_two_protocols(tmp_path, override):
    spec = write_spec(tmp_path, methods=["gaussian"])
    InProcessSweep(spec).work(1)
    with pytest.raises(UserError, match=r"under another protocol.*new --out"):
        InProcessSweep(spec, "methods=[lisgan]", override)


@needs_real_data
def test_the_published_experiment_reaches_its_tables_on_the_four_true_shapes(tmp_path):
    """With narrow features and one classifier for the gate, to keep it short."""
    names = write_true_shapes(tmp_path / "data", size=16)
    cut = [f"params.{kind}epochs=1" for kind in ("", "classifier_", "seen_", "unseen_")]
    sweep = InProcessSweep(
        REPOSITORY / "sweeps/zsl_paper.yaml",
        *cut,
        "params.hidden_size=8",
        "params.z_groups=1",
        "params.batch_size=1024",
        "params.critic_updates=1",
        "seeds=1",
    )
    sweep.work()
    summary = gcm_ray.summarize()
    assert summary.missing == []
    assert [row.dataset for row in summary.rows] == [name for name in names for _ in range(4)]
    assert [row.winners[0]["latent_size"] for row in summary.rows[::4]] == [312, 85, 102, 64]
    assert {row.gate for row in summary.rows} == {"literal", "softmax", "literal (gcm-cf)"}
