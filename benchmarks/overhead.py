"""The time that `gcm-ray sweep` spends on anything but training and evaluation.

python -m benchmarks.overhead [short tensorboard ddp long]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import timed
from gcm_ray.store.run import find_run

SHORT = {"params": {"epochs": 1, "hidden_size": 32}, "trials": 30, "seeds": 1}
COMMON = {"search": {"gp_lambda": {"low": 1, "high": 100}}, "folds": 1, "pruning": "none"}
SWEEPS = {
    "short": SHORT | {"resources": {"gpus": 0, "max_concurrent": 1}},
    "tensorboard": SHORT | {"resources": {"gpus": 0, "max_concurrent": 1}, "track": "tensorboard"},
    "ddp": SHORT | {"resources": {"gpus": 0, "max_concurrent": 1, "workers": 2}},
    "long": {
        "params": {"epochs": 40, "feedback": True},
        "trials": 8 * os.cpu_count(),
        "seeds": os.cpu_count(),
        "resources": {"gpus": 0},
    },
}


def measure(name, folder):
    (folder / "spec.yaml").write_text(json.dumps(SWEEPS[name] | COMMON))
    wall = timed("sweep", folder / "spec.yaml", "--out", folder / name)
    history, _without_counterfactuals = find_run(folder / name).read().histories.values()
    first, *rest = trials = sorted(history.trials.values(), key=lambda trial: trial.clock)
    jobs = [job.seconds for job in (*trials, *history.tested_refits)]
    line = f"{name}: {len(jobs)} jobs of {sum(jobs) / len(jobs):.1f} s in {wall:.0f} s; "
    if name == "long":
        return line + f"{sum(jobs) / wall / os.cpu_count():.1%} of the cores' time at work"
    between = rest[-1].clock - first.clock - sum(trial.seconds for trial in rest)
    return line + (
        f"{between / len(rest):.2f} s between trials; {(wall - sum(jobs)) / len(jobs):.2f} s per "
        "job with the command's start and end"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or SWEEPS:
            print(measure(name, Path(scratch)), flush=True)
