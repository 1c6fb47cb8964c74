import json
import random
from itertools import islice

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from gcm_ray.errors import UserError
from gcm_ray.evaluation.openness import unseen_counts
from gcm_ray.methods.zsl import Gaussian, GcmCf
from gcm_ray.spec.json_schema import json_schema
from gcm_ray.spec.plan import load_plan
from gcm_ray.spec.space import Choice, Range, Space
from tests.helpers import REPOSITORY, write_xlsa17


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("specs")
    write_xlsa17(folder / "toy")
    np.savez(folder / "toy.npz")

    def load(text, *overrides):
        (folder / "spec.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_plan(folder / "spec.yaml", overrides, folder)

    return load


@pytest.mark.parametrize(
    "spec", sorted((REPOSITORY / "sweeps").glob("*.yaml")), ids=lambda p: p.stem
)
def test_every_shipped_spec_loads(spec, tmp_path):
    assert load_plan(spec, [], tmp_path).studies


def test_the_json_schema_is_current_takes_the_shipped_specs_and_refuses_mistakes():
    schema = json.loads((REPOSITORY / "sweeps/spec.schema.json").read_text())
    assert schema == json_schema(), "python -m gcm_ray.spec.json_schema > sweeps/spec.schema.json"
    validator = jsonschema.Draft202012Validator(schema)
    for spec in (REPOSITORY / "sweeps").glob("*.yaml"):
        validator.validate(YAML(typ="safe").load(spec))
    for wrong in ({"trails": 2}, {"params": {"gate": "x"}}, {"search": {"lr": {"low": 1}}}):
        assert not validator.is_valid(wrong)


def test_scientific_notation_is_a_number(plan):
    study = plan("params: {lr: 1e-4, epochs: 1e2}", "params.decoder_lr=3e-5").rows[0]
    assert [study.space.base[key] for key in ("lr", "epochs", "decoder_lr")] == [1e-4, 100, 3e-5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows_reads_the_same(plan, encoding):
    assert plan("# λ\r\ntrials: 7\r\nparams:\r\n".encode(encoding)).spec.trials == 7


@given(st.lists(st.sampled_from([None, "params", "search"]), min_size=4, max_size=4))
def test_the_last_layer_to_name_a_parameter_decides_it(plan, sections):
    def layer(level):
        section = sections[level]
        value = level + 1 if section == "params" else [level + 1, 50]
        return f"{section}: {{negatives: {value}}}" if section else ""

    text = f"datasets: [{{name: CUB, {layer(1)}}}]\n"
    text += f"methods: [{{name: gcm-cf, {layer(2)}}}]\n{layer(0)}"
    overrides = [f"{sections[3]}.negatives={4 if sections[3] == 'params' else [4, 50]}"]
    space = plan(text, *overrides[: bool(sections[3])]).rows[0].space
    last = max((level for level in range(4) if sections[level]), default=None)
    if last is not None and sections[last] == "search":
        assert space.dimensions["negatives"] == Choice((last + 1, 50))
        assert len(space.dimensions) == 1 or last == 3  # --set leaves a default space in place.
    else:
        assert "negatives" not in space.dimensions
        recipe = GcmCf.recipe("fast", "CUB")["negatives"]
        assert space.base["negatives"] == (recipe if last is None else last + 1)


def test_set_reaches_into_entries_and_ranges_and_removes_with_null(plan):
    loaded = plan(
        "datasets: [CUB, SUN]\nsearch: {lr: {low: 0.1, high: 0.2}, nu: [0, 1]}",
        "datasets.SUN.params.beta=4",
        "methods=[gcm-cf, gaussian]",
        "methods.0.params.epochs=3",
        "search.lr.high=0.5",
        "search.nu=null",
        "resources.workers=2",
    )
    cub, _, sun, _ = (study.space for study in loaded.studies)
    assert (sun.base["beta"], cub.base["epochs"], loaded.spec.resources.workers) == (4, 3, 2)
    assert cub.base["beta"] != 4
    assert cub.dimensions == {"lr": Range(0.1, 0.5, log=False)}


def test_a_method_that_uses_no_search_key_gets_its_own_space_less_what_is_fixed(plan):
    text = "methods: [gcm-cf, gaussian]\nsearch: {gp_lambda: [1, 10]}\nparams: {ridge: 0.5}"
    ours, baseline = plan(text).studies
    assert set(ours.space.dimensions) == {"gp_lambda"}
    assert set(baseline.space.dimensions) == set(Gaussian.default_space) - {
        "ridge",
        "prompt_weight",
    }


def test_values_for_gcm_cf_leave_the_baseline_alone(plan):
    space = plan("methods: [tf-vaegan]\nparams: {beta: 4, nu: 2}").studies[0].space
    assert not {"beta", "nu"} & space.base.keys()


def test_lambda_is_not_searched_without_a_critic_and_a_finite_space_ends(plan):
    search = "search: {gp_lambda: [1, 10, 100], latent_size: [8, 16]"
    assert plan(search + "}").studies[0].trials(24) == 6
    assert plan(search + "}\nparams: {rho: 0}").studies[0].trials(24) == 2
    assert plan(search + ", rho: [0, 1]}").studies[0].trials(24) == 8


def test_the_first_trial_is_the_recipe_or_the_nearest_point_in_the_space(plan):
    space = plan("search: {gp_lambda: {low: 1, high: 100}, latent_size: [8, 48]}").studies[0].space
    assert space.first_point() == {"gp_lambda": 10, "latent_size": 48}


@given(st.integers(1, 40), st.integers(1, 6), st.booleans())
def test_a_space_gives_distinct_points_within_its_bounds(asked, highest, continuous):
    dimensions = {"rho": Choice((0.0, 1.0)), "negatives": Range(1, highest, log=False)}
    dimensions["gp_lambda"] = Range(1.0, 9.0, log=True) if continuous else Choice((1.0, 9.0))
    space = Space(GcmCf.params_type, GcmCf.recipe("fast", ""), dimensions)
    points = list(islice(space.points(asked, random.Random(0)), asked))
    assert len({str(point) for point in points}) == (
        asked if continuous else min(asked, 3 * highest)
    )
    for point in points:
        assert 1 <= point["negatives"] <= highest
        assert 1 <= point["gp_lambda"] <= 9 if point["rho"] else "gp_lambda" not in point


def test_splits_with_the_same_seen_classes_and_parameters_share_their_training(plan):
    text = "task: osr\ndatasets: [CIFAR+10, CIFAR+50, CIFAR10]\nmethods: [softmax]"
    assert (len(plan(text).rows), len(plan(text).studies)) == (15, 1 + 5)
    assert len(plan(text, "datasets.CIFAR+50.params.epochs=1").studies) == 2 + 5
    assert len(plan(text, "class_splits=2").studies) == 1 + 2


def test_the_openness_spec_goes_from_1_to_50_unknown_classes(tmp_path):
    loaded = load_plan(REPOSITORY / "sweeps/osr_openness.yaml", [], tmp_path)
    assert unseen_counts(loaded.protocol.openness, 4, 50) == [1, 2, 5, 10, 20, 30, 40, 50]
    assert len(loaded.studies) == len(loaded.spec.methods)


def test_train_fixes_each_study_and_keeps_a_combinations_parts(plan):
    text = "methods: [gcm-cf, tf-vaegan, gaussian, {name: both, gate: gcm-cf, stage_two: gaussian}]"
    fixed = plan(text).without_search(None, "both")
    assert [entry.name for entry in fixed.rows] == [
        "gcm-cf",
        "gcm-cf: without counterfactuals",
        "gaussian",
        "both",
    ]
    assert [study.trials(24) for study in fixed.studies] == [1, 1]
    with pytest.raises(UserError, match=r"--method: .* did you mean 'gaussian'"):
        plan(text).without_search(None, "gausian")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trails: 3", "unknown key 'trails': did you mean 'trials'"),
        ("resources: {worker: 2}", "resources: unknown key 'worker': did you mean 'workers'"),
        (
            "search: {gp_lamda: [1]}",
            "search.gp_lamda: no zsl method has .* did you mean 'gp_lambda'",
        ),
        ("search: {omega: [1]}", "`omega` is a key at the top"),
        ("methods: [{name: gaussian, params: {nu: 0}}]", "methods.0.params.nu: gaussian has no"),
        ("search: {lr: {low: 2, high: 1}}", r"search.lr: low \(2\) is above high \(1\): swap"),
        ("omega: {low: 2, high: 1}", "omega: low .* swap"),
        ("search: {nu: {low: 0, high: 1, log: true}}", "search.nu: a log range needs low above 0"),
        ("search: {lr: {low: 1}}", "search.lr.high: is missing"),
        ("search: {lr: 0.1}", "search.lr: .* goes under `params`"),
        ("search: {lr: []}", "search.lr: must be a list"),
        ("search: {gate: {low: 0, high: 1}}", "search.gate: is not a number"),
        ("search: {latent_size: [8, 0]}", "search.latent_size: must be greater than 0, not 0"),
        (
            "search: {latent_size: {low: 1.5, high: 9}}",
            "search.latent_size: must be a valid integer",
        ),
        ("params: {lr: [1, 2]}", "params.lr: .* go under `search`"),
        ("params: {lr: .nan}", "params.lr: "),
        ("params: {epochs: true}", "params.epochs: must be a valid integer, not True"),
        ("params: {gate: literl}", "params.gate: must be 'direct' or 'literal'"),
        ("params: {nu: 1}\nsearch: {nu: [0, 1]}", "'nu' is under both"),
        ("datasets: [CUBB]", "datasets.0.name: .* did you mean 'CUB'"),
        ("datasets: []", "datasets: .* at least 1"),
        (
            "datasets: [{name: a, path: nowhere}]",
            r"datasets.0.path: .*nowhere/att_splits.mat does not",
        ),
        ("datasets: [{name: a, path: toy, features: res50.mat}]", "did you mean 'res101.mat'"),
        ("methods: [gcm_cf]", "methods.0.name: .* did you mean 'gcm-cf'"),
        ("methods: [gcm-cf, {name: GCM-CF, method: gcm-cf}]", "methods.1.name: .* used twice"),
        ('methods: [{name: "a\\nb", method: gcm-cf}]', "methods.0.name: must be printable"),
        ("methods: [gcm-cf, {name: x, gate: gcm-cf}]", "methods.1.stage_two: must name an entry"),
        ("methods: [{name: x, method: gcm-cf, gate: literal}]", "put `gate` under `params`"),
        ("datasets: [MNIST]", "needs `task: osr`"),
        ("datasets: [{name: CUB, seen: [[1, 2, 3]]}]", "datasets.0.seen: has no meaning"),
        ("task: osr\nmethods: [gaussian]", "task osr has no method 'gaussian'"),
        ("task: osr\nparams: {ridge: 1}", "no osr method has a parameter 'ridge'"),
        ("task: osr\nobjective: H", "objective: for task osr, use .*F1"),
        ("task: osr\ndatasets: [{name: a, path: toy}]", "datasets.0.path: .* an .npz file"),
        ("task: osr\ndatasets: [{name: a, path: toy.npz}]", "datasets.0.seen: is missing"),
        ("task: osr\ndatasets: [{name: digits, seen: [1, 2, 3]}]", "seen: must be a list of"),
        ("task: osr\ndatasets: [{name: digits, seen: [[1]]}]", "seen.0: needs at least 2"),
        (
            "task: osr\ndatasets: [{name: digits, seen: [[1, 2, 3]], unknown: [[3]]}]",
            "unknown.0: class 3 is seen too",
        ),
        ("trials: 0", "trials: must be greater than or equal to 1"),
        ("openness: [10, 20]", "openness: .* not percentages"),
        ("objective: F1", "objective: for task zsl, use .*AUSUC"),
        ("resources: {workers: 2, gpus: 0.5}", "NCCL cannot share a GPU"),
        ("resources: {workers: 8}\nparams: {batch_size: 4}", "resources.workers: .* batch of 4"),
        ("trials: 1\ntrials: 2", "line 2: .* duplicate key"),
        ("trials: [1\nseeds: 2", "line 2: is not valid YAML"),
        ("seed: !!python/object/apply:os.getpid []", "is not valid YAML"),
        ("- a list", "must hold keys and values"),
        ("", "must hold keys and values"),
        (b"# caf\xe9", "UTF-8"),
        pytest.param("#" * 300_000, "over 256 KiB", id="huge"),
        pytest.param("seed: " + "[" * 2000, "nested more than 16 deep", id="deep"),
        pytest.param("seed: &a [*a]", "over 200,000 values", id="endless"),
        pytest.param(
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)),
            "over 200,000 values",
            id="aliases",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_file_key_and_fix(plan, text, message):
    with pytest.raises(UserError, match=r"spec\.yaml: .*" + message):
        plan(text)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trials", "must be KEY=VALUE"),
        ("trials=[", "not valid YAML"),
        ("methods.x.a=1", "no entry"),
    ],
)
def test_a_mistake_in_an_override_is_refused(plan, override, message):
    with pytest.raises(UserError, match="--set .*" + message):
        plan("methods: [gcm-cf]", override)


KEYS = ["datasets", "methods", "params", "search", "omega", "resources", "name", "lr", "low", "0"]
TEXTS = [
    "1",
    "-1",
    "x",
    "null",
    "[]",
    "{}",
    "[1, x]",
    "[[1]]",
    "{1: 2}",
    "{low: 1}",
    ".inf",
    "2020-01-01",
]


@given(
    st.lists(
        st.tuples(st.lists(st.sampled_from(KEYS), min_size=1, max_size=4), st.sampled_from(TEXTS)),
        max_size=2,
    )
)
def test_any_overrides_give_a_plan_or_a_message(plan, overrides):
    text = "datasets: [CUB]\nmethods: [gcm-cf]\nparams: {nu: 1}\nsearch: {lr: [0.1]}"
    try:
        loaded = plan(text, *(f"{'.'.join(keys)}={value}" for keys, value in overrides))
    except UserError:
        return
    for study in loaded.studies:
        assert study.space.params_type(**study.space.base | study.space.first_point())
