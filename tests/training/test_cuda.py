"""CUDA against the CPU. These need no Ray, and skip without a GPU."""

import numpy as np
import pytest
import safetensors.torch
import torch

from benchmarks.shapes import SHAPES, made_up, made_up_images, training_set
from gcm_ray.devices import fast_matmul
from gcm_ray.inference.judging import judge
from gcm_ray.methods.zsl import GcmCf
from gcm_ray.tasks import find_task
from gcm_ray.training.trainer import Trainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SMALL = {"hidden_size": 128, "synthetic_per_class": 40, "beta_warmup": 2, "gp_adaptive": True}
SMALL |= {"width": 16, "decoder_width": 8}
CASES = [
    ("zsl/gcm-cf", "paper", {}),
    ("zsl/gcm-cf", "paper", {"gate": "literal", "encoder_sees_class": True}),
    ("zsl/gcm-cf", "fast", {}),
    ("zsl/tf-vaegan", "paper", {}),
    ("zsl/tf-vaegan", "fast", {}),
    *((f"zsl/{name}", "fast", {}) for name in ("lisgan", "cada-vae", "relation-net")),
    ("osr/gcm-cf", "paper", {"rho": 1.0, "flip": True, "rotation": 10.0}),
    ("osr/gcm-cf", "fast", {}),
    ("osr/openmax", "fast", {}),
    ("zsl/gaussian", "fast", {}),
]
DATA = {"zsl": made_up(600, 16, 12, 4, features=96), "osr": made_up_images(200, 4, 3, 28)}


def trained(name, recipe, changes, device, epochs=3, **options):
    task, name = name.split("/")
    method = find_task(task).methods[name]
    values = {key: SMALL.get(key, value) for key, value in method.recipe(recipe, "CUB").items()}
    trainer = Trainer(method, values | changes, training_set(DATA[task], device), 0, **options)
    for _ in range(epochs):
        trainer.run_epoch()
    return trainer


def assert_same_losses(first, second, tolerance):
    assert first.losses.keys() == second.losses.keys()
    for name, values in first.losses.items():
        assert second.losses[name] == pytest.approx(values, rel=tolerance, abs=tolerance), name


@pytest.mark.parametrize(("name", "recipe", "changes"), CASES)
@pytest.mark.parametrize(("tf32", "tolerance"), [(False, 5e-3), (True, 6e-2)])
def test_training_matches_the_cpu(name, recipe, changes, tf32, tolerance):
    cpu = trained(name, recipe, changes, "cpu")
    cuda = trained(name, recipe, changes, "cuda", cpu_noise=True, tf32=tf32)
    assert_same_losses(cpu, cuda, tolerance)


@pytest.mark.parametrize(("name", "recipe", "changes"), CASES)
def test_a_model_from_cuda_judges_alike_on_the_cpu(name, recipe, changes):
    method, features = (
        trained(name, recipe, changes, "cuda").fit(),
        DATA[name[:3]].samples.features[:16],
    )
    on_cuda = judge(method, features)
    on_cpu = judge(method.cpu(), features)
    if method.stages[0] == "literal":  # It trains as it judges, on the device's own noise.
        assert np.isfinite(on_cpu["margin"]).all()
    else:
        np.testing.assert_allclose(on_cuda["margin"], on_cpu["margin"], rtol=1e-3, atol=1e-2)
    np.testing.assert_array_equal(on_cuda["seen_class"], on_cpu["seen_class"])


@pytest.mark.parametrize(("name", "recipe", "changes"), CASES[:-1])
def test_graphs_change_nothing(name, recipe, changes):
    eager = trained(name, recipe, changes, "cuda")
    graphed = trained(name, recipe, changes, "cuda", graphs=True)
    assert_same_losses(eager, graphed, 1e-5 if name.startswith("zsl") else 5e-3)
    if name.startswith("zsl"):  # cuDNN's convolutions do not repeat to the last digit.
        torch.testing.assert_close(eager.method.state_dict(), graphed.method.state_dict())


def test_a_resumed_trial_ends_where_an_unbroken_one_does():
    unbroken = trained("zsl/gcm-cf", "paper", {}, "cuda")
    broken = trained("zsl/gcm-cf", "paper", {}, "cuda", epochs=1)
    tensors, progress = broken.state()
    resumed = trained("zsl/gcm-cf", "paper", {}, "cuda", epochs=0, graphs=True)
    resumed.restore(safetensors.torch.load(safetensors.torch.save(tensors)), progress)
    resumed.run_epoch()
    resumed.fit()
    resumed.run_epoch()
    torch.testing.assert_close(resumed.method.gcm.state_dict(), unbroken.method.gcm.state_dict())


@pytest.mark.parametrize(("tf32", "tolerance"), [(False, 1e-3), (True, 3e-2)])
def test_gradients_match_the_cpu_at_full_size(tf32, tolerance):
    data = made_up(*SHAPES["CUB"])
    # So small a rate that both devices take every gradient at the same weights.
    rates = dict.fromkeys(("lr", "decoder_lr", "feedback_lr"), 1e-12)
    gradients = []
    for device in ("cpu", "cuda"):
        values = GcmCf.recipe("paper", "CUB") | rates
        trainer = Trainer(GcmCf, values, training_set(data, device), 0, cpu_noise=True)
        with fast_matmul(tf32):
            trainer.step("feedback")
        gradients.append({n: w.grad.cpu() for n, w in trainer.method.gcm.named_parameters()})
    errors = {n: float((g - gradients[1][n]).norm() / g.norm()) for n, g in gradients[0].items()}
    print(f"TF32 {tf32}: worst relative error {max(errors.values()):.1e}")
    assert max(errors.values()) < tolerance, errors
