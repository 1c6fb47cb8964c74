"""What a second worker gains, and what it sends. It needs root, for network namespaces.

python -m benchmarks.ddp traffic
python -m benchmarks.ddp time FOLDER FOLD

`traffic` sets a worker's FLOPs in an epoch of sweeps/zsl_ddp.yaml, at full size on CUB's shape,
against the bytes that the kernel saw leave its node.

`time` runs a trial of `benchmarks.averaging` on that validation fold, with one worker and with two
as that spec has them. Each node has one core, and their link carries 1 Gb/s.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import torch
import torch.distributed as dist
from ruamel.yaml import YAML
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.averaging import FOLDS, area, folds_of, values_for
from benchmarks.shapes import SHAPES, made_up, training_set
from gcm_ray.inference.judging import chunks_of, judge
from gcm_ray.methods.zsl import GcmCf
from gcm_ray.training import ranks
from gcm_ray.training.trainer import Trainer

LINK = "tbf rate 1gbit burst 256kb latency 50ms"
LITERAL_IMAGES, RATE = 8, 10
UNREPORTED = "the second fit"  # It is part of neither the trial nor the gate.
EVERY = YAML(typ="safe").load(Path(__file__).parents[1] / "sweeps/zsl_ddp.yaml")["average_every"]


@contextmanager
def two_nodes():
    """Yields the command that enters each."""
    names = [f"gcm-ray-{os.getpid()}-{rank}" for rank in range(2)]
    commands = [f"ip netns add {name}" for name in names]
    commands.append("ip link add link0 netns {} type veth peer link0 netns {}".format(*names))
    for rank, name in enumerate(names):
        commands.append(f"ip -n {name} address add 192.0.2.{rank + 1}/24 dev link0")
        commands += [f"ip -n {name} link set {device} up" for device in ("lo", "link0")]
        commands.append(f"tc -n {name} qdisc add dev link0 root {LINK}")
    try:
        for command in commands:
            subprocess.run(command.replace(" link0 netns", " name link0 netns").split(), check=True)
        cores = sorted(os.sched_getaffinity(0))
        yield [
            f"ip netns exec {name} taskset -c {cores[n]}".split() for n, name in enumerate(names)
        ]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def sent():
    return psutil.net_io_counters(pernic=True)["link0"].bytes_sent


def traffic():
    values, train = GcmCf.recipe("paper", "CUB"), training_set(made_up(*SHAPES["CUB"]))
    trainer = Trainer(GcmCf, values, train, 0, average_every=EVERY)
    kinds, flops = trainer.method.begin_epoch(0), {}
    for kind in set(kinds):
        with FlopCounterMode(display=False) as counter:
            trainer.step(kind)
        flops[kind] = counter.get_total_flops()
    # A whole epoch's exchanges, without the 5 minutes of its steps.
    with mock.patch.object(trainer, "step"):
        before = sent()
        trainer.run_epoch()
        dist.barrier()
    work, counted = sum(map(flops.get, kinds)), sent() - before
    return {
        "TFLOP an epoch": work / 1e12,
        "GB counted": counted / 1e9,
        "GB by --estimate": trainer.sent / 1e9,
        "FLOP a byte": work / counted,
    }


def trial(fold, train, scored, seed):
    """Yields the name of each part as it ends."""
    trainer = Trainer(GcmCf, values_for(64, RATE), train, seed, average_every=EVERY)

    def judged(method, features):
        if ranks.count() == 1:
            return judge(method, features)
        return ranks.judge_together(method, chunks_of(features, train.device), also_without=False)

    while trainer.epoch < trainer.schedule.epochs:
        trainer.run_epoch()
        yield "trial"
    found = area(judged(trainer.fit(), scored.features), fold, scored)
    if not ranks.rank():
        print(f"Validation AUSUC, workers {ranks.count()}: {found:.2f}")
    yield "trial"
    for method in trainer.fit_each([{"z_groups": 0}]):
        yield UNREPORTED
        for features in np.split(scored.features[:LITERAL_IMAGES], 2):
            judged(method, features)
            yield "literal gate"


def in_turns(folder, number):
    """The first worker also runs the trial alone, between its parts, since a machine drifts."""
    data = [*folds_of(folder, FOLDS)][int(number)]
    together, alone, seconds = trial(*data, int(number)), trial(*data, int(number)), Counter()
    while True:
        dist.barrier()
        started = time.perf_counter()
        if (part := next(together, None)) is None:
            return {name: s for name, s in seconds.items() if not name.startswith(UNREPORTED)}
        seconds[f"{part}, two workers, s"] += (middle := time.perf_counter()) - started
        if not ranks.rank():
            with mock.patch.object(dist, "is_initialized", return_value=False):
                next(alone)
            seconds[f"{part}, one worker, s"] += time.perf_counter() - middle


def work(rank, store, what, *data):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
    for name, value in {"time": in_turns, "traffic": traffic}[what](*data).items():
        if not int(rank):
            print(f"{name}: {value:.2f}", flush=True)
    dist.barrier()
    os._exit(0)  # gloo's threads sometimes abort an interpreter that is shutting down.


def main(*arguments):
    own = ["env", "GLOO_SOCKET_IFNAME=link0", sys.executable, "-m", "benchmarks.ddp", "work"]
    with two_nodes() as nodes, tempfile.TemporaryDirectory() as scratch:
        running = [
            subprocess.Popen([*node, *own, str(rank), f"{scratch}/store", *arguments])
            for rank, node in enumerate(nodes)
        ]
        assert not any(process.wait() for process in running)


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1] == "work" else main(*sys.argv[1:])
