"""Real gloo process groups, in float64 so that only a true difference shows."""

import os

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from benchmarks.shapes import made_up, made_up_features, made_up_images, training_set
from gcm_ray.methods.osr.on_features import METHODS as ON_FEATURES
from gcm_ray.tasks import find_task
from gcm_ray.training.trainer import Trainer

# Any narrower, and GroupNorm cancels a bias, whose gradient is then rounding that Adam amplifies.
SMALL = {"hidden_size": 16, "latent_size": 4, "width": 8, "decoder_width": 8, "image_size": 8}
CASES = {
    "paper": ("zsl", "gcm-cf", "paper", {"gp_adaptive": True, "beta_warmup": 0}),
    "fast": ("zsl", "gcm-cf", "fast", {}),
    "no-feedback-in-training": ("zsl", "gcm-cf", "paper", {"feedback_train": 0.0, "rho": 0.0}),
    "baseline": ("zsl", "tf-vaegan", "paper", {}),
    **{name: ("zsl", name, "paper", {}) for name in ("lisgan", "cada-vae", "relation-net")},
    "ladder": ("osr", "gcm-cf", "paper", {"rho": 1.0, "flip": True, "crop": 0.7}),
    "compact": ("osr", "gcm-cf", "fast", {}),
    "cgdl": ("osr", "cgdl", "fast", {"rungs": 1}),
    "softmax": ("osr", "softmax", "fast", {"rotation": 10.0}),
    **{f"{name}-on-features": ("features", name, "fast", {}) for name in ("gcm-cf", "cgdl")},
}


def gradients_and_weights(case):
    """Every update's gradients over an epoch, then the weights and losses at its end."""
    task, name, recipe, changes = CASES[case]
    data = made_up(48, 5, 8, 3, features=12, dtype=np.float64)
    if task != "zsl":
        data = made_up_images(48, 4, 3, 8) if task == "osr" else made_up_features(48, 4, 12, float)
    train = training_set(data)
    method = (ON_FEATURES if task == "features" else find_task(task).methods)[name]
    values = {key: SMALL.get(key, value) for key, value in method.recipe(recipe, "CUB").items()}
    # A batch of 15 gives two workers unequal shards.
    trainer = Trainer(method, values | changes | {"batch_size": 15}, train, 0)
    found = {}
    for learner, optimiser in trainer.updates.optimisers.items():

        def keep(optimiser, *_, learner=learner):
            gradients = [weight.grad.flatten() for weight in optimiser.param_groups[0]["params"]]
            found[f"gradient {len(found)} {learner}"] = torch.cat(gradients)

        optimiser.register_step_pre_hook(keep)
    trainer.run_epoch()
    losses = {term: torch.tensor(values) for term, values in trainer.losses.items()}
    return found | trainer.method.state_dict() | losses


def worker(rank, folder):
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/group", rank=rank, world_size=2)
    for case in CASES:
        safetensors.torch.save_file(gradients_and_weights(case), folder / f"{case}-{rank}")
    dist.barrier()
    os._exit(0)  # gloo's threads sometimes abort an interpreter that is shutting down.


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
        mp.spawn(worker, (folder,), nprocs=2)
    return folder


@pytest.mark.parametrize("case", CASES)
def test_two_workers_give_one_processs_gradients(two_workers, float64, case):
    alone = gradients_and_weights(case)
    assert sum(name.startswith("gradient") for name in alone) >= 3
    for rank in range(2):
        together = safetensors.torch.load_file(two_workers / f"{case}-{rank}")
        torch.testing.assert_close(together, alone, rtol=1e-7, atol=1e-9)
