"""`data build` and `predict` on photographs, against the bare backbone on ready tensors.

python -m benchmarks.extraction IMAGES [COUNT]

IMAGES is a folder of class folders. COUNT distinct JPEGs of 500 × 375, by default 5,000, are cut
from them. Each command is timed whole, with an empty cache but for the rebuild. The backbone is
timed at its best batch size before and after each, since a machine's speed drifts.
"""

import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image

from gcm_ray.data.backbones.choosing import DEFAULTS, TIMM
from gcm_ray.data.formats.pictures import find_images

BARE_IMAGES, BATCHES = 256, (4, 8, 32)


def write_photographs(source, count, folder):
    random = np.random.default_rng(0)
    for number, file in enumerate(islice(cycle(find_images(source)), count)):
        image = Image.open(file).convert("RGB")
        box = np.r_[random.uniform(0, 0.2, 2), random.uniform(0.8, 1, 2)] * np.tile(image.size, 2)
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        cut = image.resize((500, 375), box=tuple(box))
        cut.save(folder / file.parent.name / f"{number}.jpg", quality=90)


@torch.inference_mode()
def bare_speed(batch, images):
    network = timm.create_model(DEFAULTS[TIMM], pretrained=True, num_classes=0, img_size=224).eval()
    x = torch.randn(images, 3, 224, 224)
    network(x[:batch])
    started = time.perf_counter()
    for each in x.split(batch):
        network(each)
    return images / (time.perf_counter() - started)


def seconds(folder, *arguments):
    started, command = time.perf_counter(), Path(sys.executable).with_name("gcm-ray")
    subprocess.run([command, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - started


def main(source, count, folder):
    write_photographs(source, count, folder / "images")
    batch = max(BATCHES, key=lambda size: bare_speed(size, BARE_IMAGES // 4))
    speeds = [bare_speed(batch, BARE_IMAGES)]

    def report(name, *arguments):
        taken = seconds(folder, *arguments)
        speeds.append(bare_speed(batch, BARE_IMAGES))
        bare = np.mean(speeds[-2:])
        print(
            f"{name}: {taken:.1f} s, {count / taken / bare:.0%} of {bare:.2f} images/s", flush=True
        )

    report("data build", "data", "build", "images", "--out", "a", "--data-root", "first")
    report("the same again", "data", "build", "images", "--out", "b", "--data-root", "first")
    seconds(folder, "train", "a/a.yaml", "--method", "gcm-cf", "--out", "run", "--address", "none")
    seconds(folder, "summarize", "run")
    checkpoint = "run/summary/best/a/gcm-cf"
    report("predict", "predict", checkpoint, "images", "--out", "p.csv", "--data-root", "second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 5000, Path(scratch))
