"""A third task needs one file, and no other changes."""

import re
import sys
from pathlib import Path

import pytest

import gcm_ray
from gcm_ray import tasks
from tests.helpers import REPOSITORY

TOY = '''
"""Novelty detection: say whether a point is from a known cluster, and name nothing."""

import numpy as np
import torch

from gcm_ray.data.dataset import Dataset, Development, Samples
from gcm_ray.data.sources import BuiltIn
from gcm_ray.errors import SpecError
from gcm_ray.evaluation.curve import Curve
from gcm_ray.methods.base import Method, Params, Verdict
from gcm_ray.tasks.base import Task


class Clusters(BuiltIn):
    def load(self):
        random, labels = np.random.default_rng(0), np.arange(400) % 8
        x = (6 * np.eye(8)[labels] + random.normal(size=(400, 8))).astype(np.float32)
        train, names = (labels < 6) & (np.arange(400) < 200), tuple("abcdefgh")
        known = Development(Samples(x[train], labels[train]), np.eye(8), names, np.array([6, 7]))
        return Dataset(known, Samples(x[200:], labels[200:]))


class Detection(Curve):
    target = "balanced"

    def __init__(self, outcomes):
        super().__init__(outcomes)
        novel = self._called_unseen(outcomes.unseen) / outcomes.unseen.sum()
        known = self._called_seen(~outcomes.unseen) / (~outcomes.unseen).sum()
        self.metrics = {"balanced": 50 * (novel + known)}


class NeighbourParams(Params):
    neighbour: int


class Neighbours(Method):
    task, name, params_type, stages = "novelty", "neighbours", NeighbourParams, ("distance", "none")
    recipe_table, default_space = {"neighbour": (1, 1)}, {"neighbour": [1, 3, 9]}

    def __init__(self, params, shape):
        super().__init__(params, shape)
        self.register_buffer("points", torch.zeros(shape.images, shape.features))

    def prepare(self, train):
        self.points.copy_(train.features)

    def embed(self, features):
        return features

    def judge(self, x):
        margin = -torch.cdist(x, self.points).kthvalue(self.params.neighbour).values
        first = torch.zeros(len(x), dtype=torch.int64)
        return Verdict(margin, first, first + self.shape.seen)


class Novelty(Task):
    name, default_dataset = "novelty", "clusters"
    built_in, stored_as = {"clusters": Clusters}, Clusters
    curve, objective, methods = Detection, "AUROC", {"neighbours": Neighbours}
    metrics = table_metrics = ("balanced", "AUROC")

    def source_at(self, path, options):
        raise SpecError("path", "this task has only its built-in data")


TASK = Novelty()
'''


@pytest.fixture
def novelty(tmp_path, monkeypatch):
    (tmp_path / "novelty.py").write_text(TOY)
    monkeypatch.setattr(tasks, "__path__", [*tasks.__path__, str(tmp_path)])
    yield
    del sys.modules["gcm_ray.tasks.novelty"]


def test_it_is_checked_swept_to_a_table_and_predicts(novelty, tmp_path):
    assert gcm_ray.check_data("clusters").facts[0] == "task: novelty"
    (tmp_path / "spec.yaml").write_text("{task: novelty, methods: [neighbours], seeds: 2}")
    gcm_ray.sweep(tmp_path / "spec.yaml", address="none")
    summary = gcm_ray.summarize()
    (row,) = summary.rows
    assert (summary.missing, row.trials, row.refits) == ([], 3, 2)
    assert row.statistics["balanced"].mean > 90
    assert "| method | balanced | AUROC |" in Path(summary.folder, "tables.md").read_text()
    points = [[6.0] + [0] * 7, [0] * 7 + [6.0]]
    predicted = gcm_ray.predict(f"{summary.folder}/best/clusters/neighbours", points)
    assert predicted["seen"].to_pylist() == [True, False]


def test_no_module_asks_which_task_it_has():
    for file in (REPOSITORY / "gcm_ray").rglob("*.py"):
        assert not re.search(r"""(==|!=| in) \(?["'](zsl|osr)["']""", file.read_text()), file
