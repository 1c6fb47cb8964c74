"""Small data sets and specs, written as users' files."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat, savemat

REPOSITORY = Path(__file__).parents[1]
REAL_DATA = Path(os.environ.get("GCM_RAY_TEST_DATA", REPOSITORY.parent / "shared" / "data"))
needs_real_data = pytest.mark.skipif(not REAL_DATA.is_dir(), reason="needs the real data")

# Small enough that a trial takes a fraction of a second.
TINY = {"hidden_size": 16, "epochs": 4, "batch_size": 32, "synthetic_per_class": 20}


def xlsa17_variables(seed=0, classes=16, unseen=4, per_class=20, features=24, attributes=6):
    """The variables of a features file and of a splits file, as MATLAB holds them."""
    random = np.random.default_rng(seed)
    att = random.random((classes, attributes))
    labels = np.repeat(np.arange(classes), per_class)
    x = (att @ random.normal(size=(attributes, features)))[labels]
    x += 0.6 * random.normal(size=x.shape)
    is_unseen = labels >= classes - unseen
    is_test = np.arange(len(labels)) % per_class < per_class // 4
    train = ~is_unseen & ~is_test

    def loc(mask):
        return np.flatnonzero(mask)[:, None].astype(np.uint16) + 1

    splits = {
        "att": att.T,
        "allclasses_names": np.array([[f"class {c}"] for c in range(classes)], dtype=object),
        "trainval_loc": loc(train),
        "train_loc": loc(train & (labels >= 4)),
        "val_loc": loc(train & (labels < 4)),
        "test_seen_loc": loc(~is_unseen & is_test),
        "test_unseen_loc": loc(is_unseen),
    }
    return {"features": x.T, "labels": labels[:, None] + 1}, splits


def write_xlsa17(folder, images=None, splits=None):
    default_images, default_splits = xlsa17_variables()
    folder.mkdir(parents=True, exist_ok=True)
    savemat(folder / "res101.mat", images or default_images)
    savemat(folder / "att_splits.mat", splits or default_splits)
    return folder


def write_spec(folder, **keys):
    """A spec for the data set `toy` beside it. JSON is YAML."""
    if not (folder / "toy").exists():
        write_xlsa17(folder / "toy")
    spec = {"datasets": [{"name": "toy", "path": "toy"}], "params": TINY, "trials": 2, "seeds": 1}
    spec["folds"] = 1
    path = folder / "spec.yaml"
    path.write_text(json.dumps(spec | keys))
    return path


def write_true_shape(root, name, splits_file, size=2048):
    """A benchmark's real splits and labels, with random features, where the product looks."""
    labels = loadmat(REAL_DATA / "splits" / "labels" / f"{name}_labels.mat")["labels"]
    folder = root / "xlsa17" / "data" / name
    folder.mkdir(parents=True)
    features = np.random.default_rng(0).random((len(labels), size), dtype=np.float32).T
    savemat(folder / "res101.mat", {"features": features, "labels": labels})
    (folder / "att_splits.mat").write_bytes(splits_file.read_bytes())
    return folder


def write_true_shapes(root, size=2048):
    """All four, with each kind of validation list. Returns their names."""
    kinds = {"CUB": "no", "AWA2": "leaky", "SUN": "leaky", "APY": "clean"}
    for name, kind in kinds.items():
        splits = REAL_DATA / "splits" / f"{kind}-validation" / name / "att_splits.mat"
        write_true_shape(root, name, splits, size)
    return list(kinds)


def documented(page, language):
    """The code blocks of a page of the manual."""
    text = (REPOSITORY / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def write_image_folders(folder, classes=6, per_class=8, size=(20, 24), seed=0):
    """A colour for each class, under noise."""
    random = np.random.default_rng(seed)
    for label in range(classes):
        (folder / f"Class_{label}").mkdir(parents=True)
        colour = random.integers(0, 200, 3)
        for number in range(per_class):
            pixels = (colour + random.integers(0, 56, (*size, 3))).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"Class_{label}/{number}.png")
    return folder


def choices(history):
    """All that a search decided."""
    trials = [
        (t.params, t.state, t.score, t.omega, t.pruning_scores)
        for _, t in sorted(history.trials.items())
    ]
    return (
        trials,
        history.winner.trial,
        [(run.seed, run.omega, run.params) for run in history.tested_refits],
    )


def count_trainings(monkeypatch):
    """Returns a list that gains an entry whenever a network starts to train."""
    from gcm_ray.training.trainer import Trainer

    started, run_epoch = [], Trainer.run_epoch

    def counted(trainer):
        started.extend([trainer.method.params] * (trainer.epoch == 0))
        run_epoch(trainer)

    monkeypatch.setattr(Trainer, "run_epoch", counted)
    return started


def make_clustered_features(class_sizes, size=48, seed=0, separation=1.0):
    """Returns Gaussian features with unit variance around a random mean for each class."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    means = separation * rng.normal(size=(len(class_sizes), size))
    return (means[labels] + rng.normal(size=(len(labels), size))).astype(np.float32), labels
