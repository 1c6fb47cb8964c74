"""GPUs that the driver lists, but this torch cannot use."""

import pytest
import torch

from gcm_ray import devices
from gcm_ray.errors import UserError

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12020). Please update it."


@pytest.fixture
def gpu(monkeypatch):
    def install(capability, start_error=""):
        def init():
            if start_error:
                raise RuntimeError(start_error)

        answers = {"device_count": 1, "get_device_capability": capability, "current_device": 0}
        answers |= {"get_device_name": "Tesla", "get_arch_list": ["sm_75", "sm_100", "compute_120"]}
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
        monkeypatch.setattr(torch.cuda, "init", init)
        devices.usable_gpus.cache_clear()

    yield install
    devices.usable_gpus.cache_clear()


@pytest.mark.parametrize(
    ("capability", "start_error", "cause"),
    [((7, 0), "", "the Tesla is sm_70, and torch .* needs sm_75"), ((8, 6), OLD_DRIVER, "12020")],
)
def test_it_is_refused_with_the_cause(gpu, capsys, capability, start_error, cause):
    gpu(capability, start_error)
    assert (devices.usable_gpus(), devices.default_device().type) == (0, "cpu")
    assert capsys.readouterr().err.count("GPUs are not used") == 1
    with pytest.raises(UserError, match=cause):
        devices.check_reserved_gpu()


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 0)])
def test_a_new_enough_one_is_used(gpu, capability):
    gpu(capability)
    assert devices.default_device() == torch.device("cuda", 0)
