"""Provides what the open-set methods on features share: whitened features, and their search."""

from typing import ClassVar, TypeVar

from pydantic import PositiveInt

from gcm_ray.methods.osr.base import OpenSetMethod
from gcm_ray.methods.osr.on_features import recipes
from gcm_ray.methods.zsl.base import ProjectedMethod, ProjectionParams


class WhitenedParams(ProjectionParams):
    """Holds the parameters of the whitened features."""

    components: PositiveInt
    """The whitened components to keep."""


P = TypeVar("P", bound=WhitenedParams)


class OnFeatures(OpenSetMethod[P], ProjectedMethod[P]):
    """Reads features that are whitened by their covariance within the seen classes."""

    reads = "features"
    recipe_table = recipes.SHARED
    default_space: ClassVar = {
        "scaling": ["unit", "root", "minmax"],
        "shrinkage": [0.15, 0.5, 2.0],  # Each value costs a decomposition in each fold.
        "by_class": [False, True],
    }
