"""Whole jobs on two real gloo ranks, which average their weights or share their judging."""

import os
import pickle

import numpy as np
import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.shapes import made_up, training_set
from gcm_ray.inference.judging import judge_chunks
from gcm_ray.methods.zsl import GcmCf
from gcm_ray.store.folder import Folder
from gcm_ray.training import ranks, resuming
from gcm_ray.training.trainer import Trainer

DATA = made_up(96, 5, 8, 3, features=12, dtype=np.float64)
VALUES = GcmCf.recipe("paper", "CUB") | {"hidden_size": 16, "latent_size": 4, "batch_size": 16}
VALUES |= {"gp_adaptive": True, "lr": 0.03, "beta": 0.01, "synthetic_per_class": 10}
GATES = [{"z_groups": 0}, {"z_groups": 4}, {"gate": "direct"}]


def trained(epochs, every=5):
    trainer = Trainer(GcmCf, VALUES, training_set(DATA), 0, average_every=every)
    for _ in range(epochs):
        trainer.run_epoch()
    return trainer


def worker(rank, folder):
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    unbroken, broken, resumed = trained(2), trained(1), trained(0)
    resuming.SavingTimer(0).save_if_due(Folder.at(folder), lambda: resuming.Saved(*broken.state()))
    dist.barrier()
    resumed.restore(*resuming.load(Folder.at(folder))[:2])
    resumed.run_epoch()
    found = {"unbroken": unbroken.learned(), "resumed": resumed.learned()}
    found["sent"] = {0: trained(1, every=0).sent, 5: unbroken.sent}
    found["estimated"] = {every: trained(0).epoch_traffic(2, every) for every in (0, 5)}
    chunks = torch.from_numpy(DATA.samples.features[:11]).split(4)
    found["verdicts"] = [
        [judge(method, chunks, also_without=True) for judge in (ranks.judge_together, judge_chunks)]
        for method in unbroken.fit_each(GATES)
    ]
    (folder / str(rank)).write_bytes(pickle.dumps(found))
    dist.barrier()
    os._exit(0)  # gloo's threads sometimes abort an interpreter that is shutting down.


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("averaging")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
        mp.spawn(worker, (folder,), nprocs=2)
    return [pickle.loads((folder / str(rank)).read_bytes()) for rank in range(2)]


def test_each_rank_steps_on_its_half_of_the_batch_and_then_takes_the_mean(
    found, float64, monkeypatch
):
    halves = []
    for rank in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(ranks, "rank", lambda rank=rank: rank)
            patch.setattr(ranks, "count", lambda: 2)
            patch.setattr(ranks, "copy_from_first", lambda _: None)
            halves.append(trained(0))
    for epoch in range(2):
        for half in halves:
            half._generator.manual_seed(
                int(np.random.SeedSequence([0, 1, epoch]).generate_state(1)[0])
            )
            kinds = half.method.begin_epoch(epoch)
        for start in (0, 4, 8):  # The epoch's 12 steps, in runs of at most 5.
            for half in halves:
                for kind in kinds[start : start + 4]:
                    half.step(kind)
            for first, second in zip(*(half.learned().values() for half in halves), strict=True):
                second.copy_(first.lerp_(second, 0.5))
    for own in found:
        torch.testing.assert_close(own["unbroken"], halves[0].learned(), rtol=1e-6, atol=1e-8)


def test_a_resumed_group_ends_with_the_same_weights(found):
    for own in found:
        torch.testing.assert_close(own["resumed"], found[0]["unbroken"], rtol=0, atol=0)


def test_the_estimated_traffic_is_what_an_epoch_sends(found):
    weights = sum(weight.nbytes for weight in found[0]["unbroken"].values())
    assert found[0]["estimated"] == found[0]["sent"]
    assert found[0]["sent"][5] == 3 * weights < found[0]["sent"][0] / 4


def test_ranks_that_share_the_judging_get_the_first_ones_verdicts(found):
    for own in found:
        for (together, _), (_, alone) in zip(own["verdicts"], found[0]["verdicts"], strict=True):
            torch.testing.assert_close(together, alone)


@given(st.integers(1, 500), st.integers(1, 100))
def test_no_rank_takes_more_steps_alone_than_asked(steps, every):
    after = sorted(ranks.averaging_steps(steps, every))
    assert after[-1] == steps - 1
    assert np.diff([-1, *after]).max() <= every
    assert len(after) == -(-steps // every)
