"""Lists the recipes' values for the open-set methods, each as (`fast`, `paper`).

An inner tuple holds a value for each of `DATASETS`. Other data gets the first.
"""

from gcm_ray.methods.base import RecipeTable
from gcm_ray.values import Value

DATASETS = ("", "MNIST", "digits", "SVHN", "CIFAR10", "CIFAR+10", "CIFAR+50")
_IS_CIFAR = tuple(name.startswith("CIFAR") for name in DATASETS)


def _by_kind(photographs: Value, mnist: Value, digits: Value) -> tuple[Value, ...]:
    return tuple({"MNIST": mnist, "digits": digits}.get(name, photographs) for name in DATASETS)


TABLE: RecipeTable = {
    "image_size": (_by_kind(32, 32, 8), 32),
    "architecture": (_by_kind("pooled", "compact", "compact"), "paper"),
    "width": (32, 64),
    "depth": (_by_kind(2, 1, 1), 1),
    "epochs": (_by_kind(24, 6, 30), (50, 50, 50, 50, 100, 100, 100)),
    "batch_size": (_by_kind(128, 128, 64), 64),
    "lr": (_by_kind(6e-3, 3e-3, 5e-3), 3e-4),
    "optimiser": (_by_kind("muon", "muon", "adam"), "adam"),
    "weight_decay": (0.02, 0.0),
    # Their rate drops at epoch 60, which only CIFAR reaches.
    "lr_schedule": ("cosine", tuple("step" if is_so else "constant" for is_so in _IS_CIFAR)),
    "crop": (_by_kind(0.7, 0.8, 1.0), (1.0, 1.0, 1.0, 0.7, 0.8, 0.8, 0.8)),
    "flip": (_IS_CIFAR, _IS_CIFAR),
    "rotation": (_by_kind(0.0, 10.0, 0.0), (0.0, 0.0, 0.0, 0.0, 10.0, 0.0, 0.0)),
    # In photographs the pixels swamp the class, and the distance says little.
    "decoder_width": (_by_kind(8, 16, 16), 64),
    "rungs": (0, 9),
    "class_size": (64, 32),
    "classifier_weight": (_by_kind(1000.0, 100.0, 100.0), 100.0),
    "kl_warmup": (50, 50),
    "evidence": (_by_kind("features+logit", "features", "gaussian"), "gaussian"),
    "by_class": (True, False),
    "combine": ("sum", "min"),
    "distance_weight": (_by_kind(0.05, 0.15, 0.25), 0.5),
    "latent_size": (10, 10),
    # An 8 × 8 image weighs so little in L_Z that the others' values would leave z unused.
    "beta": (_by_kind(0.6, 0.6, 0.05), (1.0, 1.0, 1.0, 1.0, 6.0, 1.0, 1.0)),
    "nu": (_by_kind(10.0, 10.0, 2.0), 1.0),
    "temperature": (_by_kind(200.0, 200.0, 50.0), 200.0),
    "negatives": (1, 1000),
    "rho": (0.1, 0.0),
    "gp_lambda": (10.0, 10.0),
    "critic_size": (64, 256),
    "relative_distance": (True, False),
    "tail_size": (20, 20),
    "revised_classes": (10, 10),
    "energy_temperature": (1.0, 1.0),
    # Under `fast`, the Gaussians are those of the ladder's `features` test.
    "unit_features": (True, False),
    "shared_covariance": (False, True),
    "shrinkage": (0.1, 1e-3),
    "neighbours": (5, 50),
}
