"""One `fast` trial of gcm-cf on one core: on the four true shapes, and as its data grows.

python -m benchmarks.scaling [CASE ...]
"""

import multiprocessing
import sys
import threading
import time

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.shapes import SHAPES, made_up, made_up_images, training_set
from gcm_ray.inference.judging import judge
from gcm_ray.tasks import find_task
from gcm_ray.training.trainer import Trainer

CASES = SHAPES | {
    "CUB2010": (3616, 312, 150, 50),
    "base": (4000, 85, 100, 30),
    "images×10": (40_000, 85, 100, 30),
    "classes×10": (4000, 85, 1000, 300),
    "MNIST": (),
}


def trial(name, data):
    """Seconds of set-up, of training, and of judging a third as many images."""
    method = find_task("zsl" if data.attributes.size else "osr").methods["gcm-cf"]
    marks = [time.process_time()]
    values = method.recipe("fast", name)
    trainer = Trainer(method, values, training_set(data), 0)
    marks.append(time.process_time())
    while trainer.epoch < trainer.schedule.epochs:
        trainer.run_epoch()
    marks.append(time.process_time())
    judge(trainer.fit(), data.samples.features[::3])
    marks.append(time.process_time())
    return torch.tensor(marks).diff().tolist(), trainer.method.shape.images * trainer.epoch


def measure(name):
    torch.set_num_threads(1)
    data = made_up(*CASES[name]) if CASES[name] else made_up_images(2000, 6, 1, 28)
    process, done = psutil.Process(), threading.Event()
    memory = [process.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            memory.append(process.memory_info().rss)

    threading.Thread(target=watch).start()
    seconds, images = trial(name, data)
    done.set()
    line = f"{name}: {sum(seconds):.1f} s ({' + '.join(f'{s:.1f}' for s in seconds)}), "
    line += f"{images / seconds[1]:,.0f} images/s, {(max(memory) - memory[0]) / 2**20:,.0f} MiB"
    if name == "CUB2010":
        with FlopCounterMode(display=False) as counter:
            trial(name, data)
        line += f", {counter.get_total_flops() / 1e12:.2f} TFLOP"
    print(line, flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:  # Each in a new process, for its own peak of memory.
        (
            child := multiprocessing.get_context("spawn").Process(target=measure, args=(name,))
        ).start()
        child.join()
