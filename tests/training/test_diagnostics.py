import pytest
import torch

from benchmarks.shapes import made_up
from gcm_ray.data.folds import validation_fold
from gcm_ray.methods.base import Explanation
from gcm_ray.training.diagnostics import diagnose


class Oracle:
    """Its z shows the class or hides it, and its nearest counterfactual is right or wrong."""

    device, embed = "cpu", staticmethod(lambda x: x)

    def __init__(self, leaks, shift):
        self.leaks, self.shift = leaks, shift

    def explain(self, x, labels, classes):
        noise = torch.randn(len(x), 2, generator=torch.Generator().manual_seed(0))
        nearest_classes = (labels[:, None] + self.shift) % max(classes, 1)
        distances = (torch.arange(classes) - nearest_classes).abs()
        return Explanation(noise + 100 * self.leaks * labels[:, None], torch.tensor(3.0), distances)


@pytest.mark.parametrize(("leaks", "shift"), [(1, 1), (0, 0)])
def test_the_figures_tell_a_leaking_z_from_a_true_counterfactual(leaks, shift):
    data = made_up(3000, 4, 120, 2, features=3)
    diagnostics = diagnose(Oracle(leaks, shift), data, validation_fold(data, 0))
    assert diagnostics.keys() == {"kl", "probe", "consistency"}
    assert diagnostics["kl"] == 3
    assert diagnostics["consistency"] == 100 - 100 * shift
    # Without a leak the probe guesses: 1 of 80 classes, on 200 images.
    assert diagnostics["probe"] == (100 if leaks else pytest.approx(1.25, abs=2.5))
