"""A `paper` step of gcm-cf beside the plain statement of it, on CUDA if there is one.

python -m benchmarks.step [CUB SUN ...]
"""

import statistics
import sys
import time

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.reference import PlainStep
from benchmarks.shapes import SHAPES, made_up, training_set
from gcm_ray.devices import default_device, fast_matmul
from gcm_ray.methods.zsl import GcmCf
from gcm_ray.models.draws import Draws
from gcm_ray.training.trainer import Trainer


def seconds_per_step(step, kind, device):
    warm_up, steps, rounds = (5, 20, 5) if device.type == "cuda" else (1, 1, 3)
    times = []
    for count in (warm_up, *[steps] * rounds):
        started = time.perf_counter()
        for _ in range(count):
            step(kind)
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - started) / count)
    return statistics.median(times[1:])


def gigaflops(step, kind):
    with FlopCounterMode(display=False) as counter:
        step(kind)
    return counter.get_total_flops() / 1e9


def main(names):
    device = default_device()
    print(torch.cuda.get_device_name() if device.type == "cuda" else "CPU", torch.__version__)
    for name in names:
        train = training_set(made_up(*SHAPES[name]), device)
        values = GcmCf.recipe("paper", name) | {"encoder_sees_class": False, "nu": 1.0}
        method = Trainer(GcmCf, values, train, 0).method
        draws = Draws(torch.Generator(device), device, values["batch_size"])
        plain = PlainStep(method, method.embed(train.features), train.labels, draws)
        eager = Trainer(GcmCf, values, train, 0).step
        variants = {"plain": (plain, False), "ours": (eager, False)}
        if device.type == "cuda":
            variants["ours, TF32"] = eager, True
            variants["ours, TF32, graphs"] = (
                Trainer(GcmCf, values, train, 0, graphs=True).step,
                True,
            )
        for kind in ("plain", "feedback"):
            flops = f"{gigaflops(plain, kind):.0f} and {gigaflops(eager, kind):.0f} GFLOP"
            times = {}
            for label, (step, tf32) in variants.items():
                with fast_matmul(tf32):
                    times[label] = seconds_per_step(step, kind, device)
            cells = (f"{k} {1e3 * t:.1f} ms ({times['plain'] / t:.1f}×)" for k, t in times.items())
            print(f"{name}, feedback {kind == 'feedback'}: {flops}; {'; '.join(cells)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["CUB"])
