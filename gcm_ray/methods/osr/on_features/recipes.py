"""Lists the `fast` values of the open-set methods on features. No paper has any."""

from gcm_ray.methods.base import RecipeTable
from gcm_ray.methods.zsl.recipes import GCM_CF as ZERO_SHOT
from gcm_ray.values import Value


def _table(**values: Value) -> RecipeTable:
    return {name: (value, value) for name, value in values.items()}


SHARED = _table(
    scaling="unit",
    shrinkage=0.5,
    components=1024,
    by_class=False,
    unit_features=True,
    absolute_weight=5.0,
    divide_by_norm=True,
    epochs=20,
    batch_size=128,
    lr=3e-3,
    energy_temperature=1.0,
    hidden_size=256,
    class_size=64,
    classifier_weight=100.0,
    evidence="gaussian",
    combine="sum",
    distance_weight=0.25,
)
KNN = SHARED | _table(shrinkage=30.0, unit_features=False, neighbours=1)
# Its tails are fitted to training images, which whitening draws far closer than any new image.
OPENMAX = SHARED | _table(shrinkage=30.0, lr=1e-3, tail_size=2, revised_classes=10)
GCM_CF = (
    ZERO_SHOT | SHARED | _table(epochs=4, lr=1e-3, transfer_weight=0.3, transfer_temperature=0.15)
)
