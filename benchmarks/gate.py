"""Each gate's cost per test image at the `paper` size on CUB's shape.

python -m benchmarks.gate
"""

import time

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.shapes import SHAPES, made_up, training_set
from gcm_ray.devices import default_device
from gcm_ray.inference.judging import judge
from gcm_ray.methods.zsl import GcmCf
from gcm_ray.training.trainer import Trainer

TEST_IMAGES = 4731


def measure(work):
    """GFLOP and seconds. Counting slows CUDA down, so there the work is timed on its own."""
    started = time.perf_counter()
    with FlopCounterMode(display=False) as counter:
        work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
        started = time.perf_counter()
        work()
        torch.cuda.synchronize()
    return counter.get_total_flops() / 1e9, time.perf_counter() - started


def main():
    device, data = default_device(), made_up(*SHAPES["CUB"])
    train = training_set(data, device)
    for gate, images in (("direct", TEST_IMAGES), ("literal", 32 if device.type == "cuda" else 1)):
        trainer = Trainer(
            GcmCf, GcmCf.recipe("paper", "CUB") | {"gate": gate, "z_groups": 0}, train, 0
        )
        features = data.samples.features[:images]
        fit_flops, fit_seconds = measure(trainer.fit)
        flops, seconds = measure(lambda t=trainer, x=features: judge(t.method, x))
        print(
            f"{gate}: {flops / images + fit_flops / TEST_IMAGES:.2f} GFLOP and "
            f"{1e3 * (seconds / images + fit_seconds / TEST_IMAGES):.2f} ms per image, with stage "
            f"two and a share of the classifiers' fit ({fit_flops:.0f} GFLOP, {fit_seconds:.1f} s)"
        )


if __name__ == "__main__":
    main()
