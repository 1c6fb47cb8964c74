"""Lists the recipes' values for TF-VAEGAN and GCM-CF, each as (`fast`, `paper`).

An inner tuple holds a value for the first few of `DATASETS`. Other data gets CUB's.
"""

from gcm_ray.data.sources import FROM_NAMES
from gcm_ray.methods.base import RecipeTable

DATASETS = ("CUB", "AWA2", "SUN", "APY", FROM_NAMES)
_DECODER_WEIGHTS = (0.01, 0.1, 0.01, 0.1)
_HAS_NAMES = tuple(name == FROM_NAMES for name in DATASETS)

GCM_CF: RecipeTable = {
    "scaling": ("root", "minmax"),
    "shrinkage": (1.0, 1.0),
    "components": (2048, 0),
    "attribute_scale": (8.0, 1.0),
    "hidden_size": (128, 4096),
    "latent_size": (64, (312, 85, 102, 64)),
    "batch_size": (128, 64),
    "lr": (1e-3, (1e-4, 1e-5, 1e-3, 1e-5)),
    "rho": (1.0, (10.0, 10.0, 1.0, 10.0)),
    "gp_lambda": (10.0, 10.0),
    "gp_adaptive": (False, False),
    "critic_updates": (1, 5),
    "decoder_lr": (0.0, 1e-4),
    "decoder_weight": (0.0, _DECODER_WEIGHTS),
    "decoder_learns_from_generated": (False, (True, False, True, True)),
    "feedback": (False, True),  # Its pass costs two plain ones, and helps an anchored model as one.
    "feedback_lr": (1e-4, (1e-5, 1e-4, 1e-4, 1e-5)),
    "feedback_train": (0.1, (1.0, 0.01, 0.1, 0.01)),
    "feedback_synthesis": (0.1, (1.0, 0.01, 0.01, 0.01)),
    "synthetic_per_class": (100, (300, 1800, 400, 1800)),
    "synthesis_noise": (0.7, 0.0),
    "classifier_epochs": (5, (5, 2, 6, 2)),
    "classifier_lr": (1e-3, (1e-3, 1e-3, 5e-4, 1e-3)),
    "seen_epochs": (10, (15, 15, 20, 15)),
    "seen_batch_size": (100, (300, 400, 1400, 1800)),
    "seen_lr": (1e-3, (1e-3, 1e-3, 5e-4, 1e-3)),
    "unseen_synthetic_per_class": (100, (200, 100, 400, 300)),
    "unseen_epochs": (5, (9, 2, 2, 3)),
    "unseen_batch_size": (100, (500, 300, 1400, 1000)),
    "unseen_lr": (1e-3, (5e-4, 2e-3, 1e-3, 2e-3)),
    "unseen_beta1": (0.5, (0.5, 0.9, 0.9, 0.9)),
    "epochs": (6, (300, 160, 200, 150)),
    "beta": (0.25, (6.0, 6.0, 4.0, 6.0)),
    "beta_warmup": (2, (80, 40, 80, 0)),
    "nu": (5.0, (1.0, 1.0, 1.0, 0.0)),
    "temperature": (64.0, 500.0),
    "negatives": (7, 30),
    "target_noise": (0.0, (0.2, 0.2, 0.2, 0.0)),
    "encoder_sees_class": (False, (False, False, False, True)),
    "anchored": (True, False),
    "residual_weight": (0.3, 1.0),
    "ridge": (0.1, 0.1),
    "kernel_gamma": (0.2, 1.0),
    "pooling": (0.25, 0.0),
    "attribute_views": (True, False),
    "extrapolation": (1.15, 1.0),
    "doubt": (0.3, 0.0),
    "prompted": (_HAS_NAMES, _HAS_NAMES),
    "prompt_weight": (0.3, 0.3),
    "transfer_weight": (1.5, 0.0),
    "transfer_sharpness": (0.5, 0.5),
    "transfer_temperature": (0.1, 0.1),
    "gate": ("direct", "literal"),
    "shortlist": (5, 5),
    "shortlist_by": ("prototypes", "softmax"),
    "top_logits": (1, 1),
    "z_groups": (128, 128),
    "stage_two": ("counterfactual", "softmax"),
}
GAUSSIAN: RecipeTable = GCM_CF | {"components": (0, 0)}
TF_VAEGAN: RecipeTable = GCM_CF | {
    "components": (128, 0),
    "attribute_scale": (2.0, 1.0),
    "hidden_size": (512, 4096),
    "feedback": (True, True),
    "decoder_weight": (0.1, _DECODER_WEIGHTS),
    "decoder_lr": (1e-3, (1e-4, 1e-4, 1e-4, 5e-4)),
    "feedback_lr": (1e-4, (1e-5, 1e-4, 1e-4, 1e-4)),
    "synthetic_per_class": (100, (300, 2200, 400, 1800)),
    "classifier_epochs": (5, (5, 3, 6, 2)),
    "epochs": (10, (300, 200, 400, 300)),
}
