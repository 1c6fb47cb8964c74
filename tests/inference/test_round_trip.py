"""Any class names, in any layout: `score` of `predict` equals the recorded result."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import gcm_ray
from gcm_ray.data.formats.xlsa17 import load_xlsa17
from gcm_ray.data.names import name_key
from gcm_ray.errors import UserError
from gcm_ray.sweeping.in_process import InProcessSweep

AWKWARD = [
    *("A", "a", "007", "7", "7.0", "-1", "1e3", "Unknown", "unknown", "NA", "None", "true"),
    *("=1+1", "'=1+1", "a,b", "a;b", 'say "hi"', "red maple", "red+maple", "red_maple"),
    *("é", "鳥", "class", "label", "001.Gull", "Gull", "C", "C+", "C++", "total", "#1"),
]
NAME = st.sampled_from(AWKWARD) | st.text("abAB01 _+-.,;'\"é", min_size=1, max_size=4).map(
    str.strip
)
NAMES = st.lists(NAME.filter(bool), min_size=6, max_size=8, unique=True)
LAYOUT = st.fixed_dictionaries(
    {
        "sep": st.sampled_from([",", ";", "\t", None]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
        "index": st.booleans(),
        "labels apart": st.booleans(),
        "out": st.sampled_from(["p.csv", "p.parquet"]),
        "seed": st.integers(0, 99),
    }
)
PLAIN = {"sep": ",", "encoding": "utf-8", "index": False, "labels apart": False, "out": "p.csv"}


def save(frame, stem, layout):
    """With its rows and columns in any order."""
    seed, sep = layout["seed"], layout["sep"]
    frame = frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    path = stem.with_suffix(".csv" if sep else ".parquet")
    if sep is None:
        frame.to_parquet(path, index=layout["index"])
    else:
        keys = {"decimal": "," if sep == ";" else ".", "encoding": layout["encoding"]}
        frame.to_csv(path, sep=sep, index=layout["index"], **keys)
    return path


def recorded_and_scored(folder, method, layout, *overrides):
    sweep = InProcessSweep(
        folder / "out/out.yaml", f"methods=[{method}]", "folds=2", *overrides, out=folder / "run"
    )
    sweep.work()
    refit = sweep.histories[0].tested_refits[0]
    for name, path in refit.checkpoint.items():
        (folder / name).write_bytes((folder / "run" / path).read_bytes())
    gcm_ray.predict(folder, folder / "out", out=folder / layout["out"])
    scored = gcm_ray.score(folder / layout["out"])
    return {name: refit.metrics[name] for name in scored}, scored


@settings(max_examples=50)
@given(NAMES, LAYOUT)
@example(["Unknown", "b", "c", "d", "e", "f"], PLAIN | {"seed": 0})
@example(["b", "c", "d", "e", "f", "unknown"], PLAIN | {"seed": 0})
def test_zero_shot(tmp_path_factory, names, layout):
    folder, random = tmp_path_factory.mktemp("zsl"), np.random.default_rng(layout["seed"])
    table, classes = random.random((len(names), 3)), np.repeat(range(len(names)), 6)
    x = table[classes] @ random.normal(size=(3, 4)) + 0.2 * random.normal(size=(len(classes), 4))
    features = pd.DataFrame(x).add_prefix("f").assign(id=[f"s{n}" for n in range(len(x))])
    labels = features[["id"]].assign(label=np.array(names)[classes])
    if layout["labels apart"]:
        given = {"labels": save(labels, folder / "y", layout | {"seed": 100})}
    else:
        features, given = features.assign(label=labels.label), {}
    attributes = pd.DataFrame(table).add_prefix("a").assign(name=names)
    source = save(features, folder / "x", layout)
    gcm_ray.build_data(
        source, folder / "out", attributes=save(attributes, folder / "a", layout), **given
    )

    data = load_xlsa17(folder / "out")
    assert sorted(data.development.class_names) == sorted(names)
    truth = {
        np.sort(row).tobytes(): c for row, c in zip(x.astype(np.float32), classes, strict=True)
    }
    for row, label in zip(data.test.features, data.test.labels, strict=True):
        own = truth[np.sort(row).tobytes()]
        assert data.development.class_names[label] == names[own]
        expected = np.sort(table[own]) / np.linalg.norm(table[own])
        assert np.sort(data.development.attributes[label]) == pytest.approx(expected, abs=1e-6)

    recorded, scored = recorded_and_scored(folder, "gaussian", layout, "trials=1", "seeds=1")
    assert ("H" in scored, scored) == (True, pytest.approx(recorded))

    # The same rows in another layout get the same predictions.
    other = save(features, folder / "other", layout | {"seed": layout["seed"] + 1})
    first, second = (gcm_ray.predict(folder, file)["margin"].to_numpy() for file in (source, other))
    assert np.sort(first) == pytest.approx(np.sort(second), abs=1e-3)


@settings(max_examples=25)
@given(NAMES, LAYOUT)
def test_open_set(tmp_path_factory, names, layout):
    folder, random = tmp_path_factory.mktemp("osr"), np.random.default_rng(layout["seed"])
    classes = np.repeat(range(len(names)), 8)
    patterns = random.integers(0, 128, (len(names), 8, 8))
    np.save(folder / "x.npy", patterns[classes] + random.integers(0, 128, (len(classes), 8, 8)))
    np.save(folder / "y.npy", np.array(names)[classes])
    unseen = [name for name in names if name_key(name) == "unknown"] + names[:1]
    gcm_ray.build_data(folder / "x.npy", folder / "out", labels=folder / "y.npy", unseen=unseen)
    cut = ["trials=1", "seeds=1", "params={epochs: 3, image_size: 8, width: 4}"]
    recorded, scored = recorded_and_scored(folder, "softmax", layout, *cut)
    assert ("OSCR" in scored, scored) == (True, pytest.approx(recorded))


def test_the_models_decision_is_not_offered_in_place_of_the_truth(tmp_path):
    (tmp_path / "p.csv").write_text("label,prediction,seen\na,a,1\nb,a,0\n")
    with pytest.raises(UserError, match=r"no column 'unseen': add it.*`seen` is the model's"):
        gcm_ray.score(tmp_path / "p.csv")
