import pytest
import torch

from benchmarks.shapes import made_up, made_up_images, training_set
from gcm_ray.errors import DivergedError
from gcm_ray.methods.osr import ImageGcmCf
from gcm_ray.methods.zsl import GcmCf
from gcm_ray.store.folder import Folder
from gcm_ray.training import resuming
from gcm_ray.training.trainer import Trainer

VALUES = GcmCf.recipe("paper", "CUB") | {"hidden_size": 16, "latent_size": 4, "gp_adaptive": True}


def trainer(seed=0, epochs=0, task="zsl", **changes):
    method, values, data = GcmCf, VALUES, made_up(100, 5, 8, 3, features=12)
    if task == "osr":
        method, data = ImageGcmCf, made_up_images(100, 3, 1, 8)
        values = method.recipe("fast", "digits") | {"epochs": 3, "optimiser": "muon"}
    made = Trainer(method, values | changes, training_set(data), seed)
    for _ in range(epochs):
        made.run_epoch()
    return made


def assert_identical(first, second):
    torch.testing.assert_close(first.fit().state_dict(), second.fit().state_dict(), rtol=0, atol=0)
    assert first.losses == second.losses


@pytest.mark.parametrize("task", ["zsl", "osr"])
def test_a_resumed_trial_ends_with_the_same_weights(tmp_path, task):
    resuming.save(Folder.at(tmp_path), resuming.Saved(*trainer(epochs=2, task=task).state()))
    resumed, saved = trainer(task=task), resuming.load(Folder.at(tmp_path))
    resumed.restore(saved.tensors, saved.progress)
    resumed.run_epoch()
    assert_identical(resumed, trainer(epochs=3, task=task))


def test_evaluating_between_epochs_changes_nothing():
    evaluated = trainer(epochs=1)
    evaluated.fit()
    evaluated.run_epoch()
    assert_identical(evaluated, trainer(epochs=2))


def test_seeds_differ():
    assert trainer(0, epochs=1).losses != trainer(1, epochs=1).losses


def test_divergence_is_named():
    with pytest.raises(DivergedError, match="not finite in epoch 1"):
        trainer(epochs=1, lr=1e12)
