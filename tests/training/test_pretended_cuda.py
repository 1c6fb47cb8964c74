"""Every method's trial and refit on a pretended GPU, with graphs, against the CPU's."""

import json
from itertools import product

import numpy as np
import pytest
import torch

from benchmarks.shapes import made_up_features, made_up_images
from gcm_ray.sweeping.in_process import InProcessSweep, local_runner, run_jobs
from gcm_ray.tasks import find_task
from gcm_ray.training.graphs import GraphedSteps
from tests.helpers import write_spec
from tests.pretend_cuda import DeviceError, pretended_cuda

SMALL = {"hidden_size": 8, "latent_size": 4, "epochs": 2, "batch_size": 64, "beta_warmup": 2}
ZERO_SHOT = SMALL | {"synthetic_per_class": 40, "critic_updates": 1, "z_groups": 2}
ZERO_SHOT |= dict.fromkeys(("classifier_epochs", "seen_epochs", "unseen_epochs"), 1)
ZERO_SHOT |= {"teacher_epochs": 1}
PIXELS = {"width": 8, "decoder_width": 8, "image_size": 8, "epochs": 2, "batch_size": 16}


def write_open_set_spec(folder, form, **keys):
    data = made_up_images(60, 5, 3, 8) if form == "pixels" else made_up_features(60, 5, 12)
    x, y = data.samples.features, data.samples.labels
    x = x.transpose(0, 2, 3, 1) if form == "pixels" else x
    np.savez(folder / "toy.npz", x_train=x[:45], y_train=y[:45], x_test=x[45:], y_test=y[45:])
    entry = {"name": "toy", "path": "toy.npz", "seen": [[0, 1, 2, 3]]}
    params = PIXELS if form == "pixels" else SMALL | {"batch_size": 16}
    spec = {"task": "osr", "datasets": [entry], "params": params, "seeds": 1, "folds": 1}
    (folder / "spec.yaml").write_text(json.dumps(spec | keys))
    return folder / "spec.yaml"


def results(sweep, device):
    run_jobs(sweep, local_runner(sweep, device))
    return {
        history.label: (refit.losses, refit.metrics)
        for history in sweep.histories
        for refit in history.tested_refits
    }


@pytest.mark.parametrize(
    ("form", "recipe"), [*product(["zsl", "pixels"], ["fast", "paper"]), ("features", "fast")]
)
def test_every_method_gives_the_cpus_results(tmp_path, form, recipe):
    methods = [*find_task("zsl" if form == "zsl" else "osr").methods.keys() - {"prompt"}]
    keys = {"methods": sorted(methods), "recipe": recipe, "trials": 1}
    if form == "zsl":
        spec = write_spec(tmp_path, params=ZERO_SHOT, **keys)
    else:
        spec = write_open_set_spec(tmp_path, form, **keys)
    on_cpu = results(InProcessSweep(spec, out=tmp_path / "cpu"), torch.device("cpu"))
    sweep = InProcessSweep(spec, out=tmp_path / "cuda")
    with pretended_cuda() as cuda:
        on_cuda = results(sweep, cuda)
    assert len(on_cpu) >= len(methods)
    torch.testing.assert_close(on_cuda, on_cpu, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2),
        lambda x: x.numpy(),
        lambda x: torch.rand(2, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_device_refuses_what_cuda_does(mistake):
    with pretended_cuda() as cuda, pytest.raises(DeviceError):
        mistake(torch.ones(2, device=cuda))


def test_a_graph_repeats_a_steps_kernels_but_not_its_python():
    with pretended_cuda() as cuda:
        total, calls = torch.zeros(1, device=cuda), []
        steps = GraphedSteps(lambda _: calls.append(total.add_(1)), torch.Generator(cuda))
        for _ in range(10):
            steps("plain")
        assert (total.item(), len(calls)) == (10, 4)
