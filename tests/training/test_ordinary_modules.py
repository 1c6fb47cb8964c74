"""A user's method may hold any ordinary `nn.Module`, on one worker or on several."""

import os

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

import gcm_ray
from benchmarks.shapes import made_up, training_set
from gcm_ray.inference.model import serialised
from gcm_ray.methods.identity import MethodId
from gcm_ray.sweeping.in_process import InProcessSweep
from gcm_ray.training.trainer import Trainer
from tests.helpers import documented, write_spec, write_xlsa17, xlsa17_variables

(MANUAL,) = documented("docs/own-method.md", "python")
LINEAR = "nn.Linear(self.size, shape.attributes)"
EXTRAS = """
import torch

class Spare(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.unused, self.frozen = nn.Linear(2, 2), nn.Linear(2, 2).requires_grad_(False)

class Tied(nn.Module):
    def __init__(self, size, outputs):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(size, n) for n in (size, size, outputs))
        self.b.weight = self.a.weight

    def forward(self, x):
        return self.c(self.b(self.a(x)))

class Noisy(nn.Linear):
    def forward(self, x):
        return super().forward(x + 0.1 * torch.randn_like(x))
"""
WARM_UP = """
class Bilinear(Bilinear):
    def phases(self):
        return super().phases() | {"warm": Phase(("linear",), self.shrink)}

    def shrink(self, x):
        return {"loss": self.linear(x).square().mean(), "size": 1.5}

    def begin_epoch(self, epoch):
        return ["warm"] if epoch < 2 else super().begin_epoch(epoch)

    def step(self, kind, x, labels, draws, updater):
        if kind == "warm":
            updater.update("warm", x[draws.rows(len(x))])
        else:
            super().step(kind, x, labels, draws, updater)
"""
NETWORKS = {
    "dropout": f"nn.Sequential(nn.Dropout(0.2), {LINEAR})",
    "batch norm": f"nn.Sequential(nn.BatchNorm1d(self.size), {LINEAR})",
    "spectral norm": f"nn.utils.parametrizations.spectral_norm({LINEAR})",
    "weight norm": f"nn.utils.parametrizations.weight_norm({LINEAR})",
    "lazy": "nn.Sequential(nn.LazyBatchNorm1d(), nn.LazyLinear(shape.attributes))",
    "unused and frozen": "Spare(self.size, shape.attributes)",
    "tied": "Tied(self.size, shape.attributes)",
    "noisy": "Noisy(self.size, shape.attributes)",
}
CODE = {name: MANUAL.replace(LINEAR, network) + EXTRAS for name, network in NETWORKS.items()}
CODE["warm-up"] = MANUAL + WARM_UP


def swept(folder, code, **keys):
    (folder / "mine.py").write_text(code)
    methods = [{"name": "mine", "source": "mine.py:Bilinear"}]
    params = {"epochs": 12, "batch_size": 16}
    spec = write_spec(folder, **{"methods": methods, "params": params, "trials": 1} | keys)
    sweep = InProcessSweep(spec, out=folder / "run")
    sweep.work()
    assert gcm_ray.summarize(folder / "run").missing == []
    return sweep.histories[0].tested_refits[0], folder / "run/summary/best/toy/mine"


@pytest.mark.parametrize("name", CODE)
def test_it_learns_and_predicts_its_recorded_result_every_time(tmp_path, name):
    refit, best = swept(tmp_path, CODE[name])
    first, second = (
        gcm_ray.predict(best, tmp_path / "toy", trust_code=True, out=tmp_path / "p.csv")
        for _ in range(2)
    )
    assert first == second
    assert gcm_ray.score(tmp_path / "p.csv")["H"] == pytest.approx(refit.metrics["H"])
    assert refit.metrics["AUSUC"] > 10


def test_test_images_leave_no_trace_in_batch_norms_statistics(tmp_path):
    images, splits = xlsa17_variables()
    images["features"][:, splits["test_unseen_loc"].ravel() - 1] += 1
    write_xlsa17(tmp_path / "shifted/toy", images, splits)
    found = [swept(folder, CODE["batch norm"]) for folder in (tmp_path, tmp_path / "shifted")]
    assert found[0][0].metrics != found[1][0].metrics
    assert len({(best / "model.safetensors").read_bytes() for _, best in found}) == 1


def trained(name, *, evaluates=False):
    method = MethodId("zsl", "Bilinear", CODE[name]).load()
    train = training_set(made_up(48, 5, 8, 3, features=12))
    trainer = Trainer(method, method.recipe("fast", "") | {"batch_size": 15}, train, 0)
    for _ in range(4):
        trainer.run_epoch()
        if evaluates:
            trainer.fit().judge(trainer.method.embed(train.features))
    return trainer


@pytest.mark.parametrize("name", CODE)
def test_scoring_between_epochs_changes_no_weight(name):
    plain, scored = (trained(name, evaluates=flag).method.state_dict() for flag in (False, True))
    torch.testing.assert_close(scored, plain, rtol=0, atol=0)


def worker(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    for name in CODE:
        weights = dict(trained(name).method.named_parameters())
        (folder / f"{name}-{rank}").write_bytes(serialised(weights))
    dist.barrier()
    os._exit(0)  # gloo's threads sometimes abort an interpreter that is shutting down.


def test_two_workers_keep_one_model(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
    mp.spawn(worker, (tmp_path,), nprocs=2)
    for name in CODE:
        first, second = (safetensors.torch.load_file(tmp_path / f"{name}-{r}") for r in range(2))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        if name in ("tied", "unused and frozen", "weight norm", "warm-up"):
            alone = dict(trained(name).method.named_parameters())
            torch.testing.assert_close(first, alone, rtol=1e-3, atol=1e-4)


def test_an_open_set_subclass_adds_a_parameter_to_its_parents_recipe(tmp_path):
    code = """
from gcm_ray.methods.osr.softmax import SoftmaxConfidence

class WarmParams(SoftmaxConfidence.params_type):
    warmth: float

class Bilinear(SoftmaxConfidence):
    params_type = WarmParams

    @classmethod
    def recipe(cls, recipe, dataset):
        return super().recipe(recipe, dataset) | {"warmth": 2.0}

    def logits(self, pixels):
        return super().logits(pixels) / self.params.warmth
"""
    x, y = np.random.default_rng(0).integers(0, 255, (60, 8, 8)), np.arange(60) % 5
    np.savez(tmp_path / "x.npz", x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])
    datasets = [{"name": "toy", "path": "x.npz", "seen": [[0, 1, 2, 3]]}]
    params = {"epochs": 1, "image_size": 8}
    swept(tmp_path, code, task="osr", datasets=datasets, params=params)
    assert gcm_ray.summarize(tmp_path / "run").rows[0].winners[0]["warmth"] == 2
