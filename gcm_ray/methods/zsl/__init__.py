"""Lists the zero-shot methods, which work on feature vectors and class attributes."""

from typing import Any

from gcm_ray.methods.base import Method
from gcm_ray.methods.zsl.cada_vae import CadaVae
from gcm_ray.methods.zsl.gaussian import Gaussian
from gcm_ray.methods.zsl.gcm_cf import GcmCf
from gcm_ray.methods.zsl.lisgan import Lisgan
from gcm_ray.methods.zsl.prompt import Prompt
from gcm_ray.methods.zsl.relation_net import RelationNet
from gcm_ray.methods.zsl.tf_vaegan import TfVaegan

_ALL: list[type[Method[Any]]] = [GcmCf, TfVaegan, Gaussian, Lisgan, CadaVae, RelationNet, Prompt]
METHODS = {method.name: method for method in _ALL}
