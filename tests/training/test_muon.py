import pytest
import torch

from gcm_ray.training import muon


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("shape", [(6, 20), (20, 6), (1, 5)])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_singular_vectors_stay_and_singular_values_end_near_one(shape, scale):
    left, _, right = torch.linalg.svd(random(*shape), full_matrices=False)
    values = scale * torch.logspace(0, -1, min(shape))
    inner = left.T @ muon.orthogonalise(left * values @ right) @ right.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-4, rtol=0)
    assert 0.65 < inner.diag().min() <= inner.diag().max() < 1.25


def test_a_kernel_without_a_gradient_only_decays():
    kernel = torch.nn.Parameter(torch.ones(4, 2, 3, 3))
    kernel.grad = torch.zeros_like(kernel)
    muon.Muon([kernel], 0.1 / muon.GAIN, 0.5).step()
    torch.testing.assert_close(kernel.data, torch.full_like(kernel, 0.95))


def test_steps_are_those_of_torchs_muon_on_the_flattened_kernel():
    kernel = torch.nn.Parameter(random(4, 2, 3, 3))
    matrix = torch.nn.Parameter(kernel.detach().flatten(1).clone())
    ours = muon.Muon([kernel], torch.tensor(0.2 / muon.GAIN), 0.1)
    theirs = torch.optim.Muon([matrix], 0.2, 0.1, muon.MOMENTUM, ns_steps=muon.ITERATIONS)
    for seed in range(1, 4):
        kernel.grad = random(*kernel.shape, seed=seed)
        matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    torch.testing.assert_close(kernel.flatten(1), matrix, atol=0.015, rtol=0)  # Theirs is bfloat16.
