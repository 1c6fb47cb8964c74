"""Kills a sweep's driver or workers at random moments, then checks that the run is whole.

python -m benchmarks.chaos [KILLS [SEED]]
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.parquet as pq

import gcm_ray
from benchmarks.commands import COMMAND

SEEDS = 2


def workers_of(driver):
    found = []
    with suppress(psutil.Error):
        for child in psutil.Process(driver.pid).children(recursive=True):
            with suppress(psutil.Error):
                if "Trainable" in " ".join(child.cmdline()):
                    found.append(child)
    return sorted(found, key=lambda process: process.pid)


def survive(folder, kills, seed):
    """Returns the kills by victim, and the trials, which rise if the sweep ends too soon."""
    source, made, trials = random.Random(seed), Counter(), 2 * kills
    spec, run = folder / "spec.yaml", folder / "run"
    params = {"epochs": 3, "hidden_size": 32}
    search = {"gp_lambda": {"low": 1, "high": 100}, "residual_weight": [0.3, 1]}
    keys = {"methods": ["gcm-cf", "tf-vaegan"], "params": params, "search": search}
    spec.write_text(json.dumps(keys | {"folds": 2, "seeds": SEEDS}))
    finished = {}
    while True:
        arguments = ["sweep", spec, "--out", run, "--set", f"trials={trials}"]
        arguments += ["--set", "resources.max_concurrent=2", "--set", "checkpoint_every=0.1"]
        with (folder / "log").open("a") as log:
            driver = subprocess.Popen([COMMAND, *arguments], stdout=log, stderr=log)
        while made.total() < kills and driver.poll() is None:
            victim = "driver" if made.total() % 3 == 1 else "worker"
            while driver.poll() is None and not workers_of(driver):
                time.sleep(0.2)
            time.sleep(source.uniform(0, 7))
            workers = workers_of(driver)
            if victim == "driver" and driver.poll() is None:
                driver.kill()
                driver.wait()
                made[victim] += 1
            elif workers:
                with suppress(psutil.NoSuchProcess):
                    source.choice(workers).kill()
                    made["worker"] += 1
        code = driver.wait()
        assert code in (0, -9), (folder / "log").read_text()
        now = {file: file.read_bytes() for file in run.glob("records/trials/*.parquet")}
        assert finished.items() <= now.items(), "a finished trial was lost or changed"
        finished = now
        if code == 0 and made.total() >= kills:
            check(run, trials)
            return made, trials
        trials += 2 * (code == 0)


def check(run, trials):
    assert gcm_ray.summarize(run).missing == []
    for file in run.rglob("*.parquet"):
        pq.read_table(file)
    # From the files, not the summary, which would hide a trial that was recorded twice.
    rows = pq.read_table(run / "records/trials").to_pylist()
    rows = [row for row in rows if "without_trial" not in row["params"]]  # That row has no search.
    for study in {row["study"] for row in rows}:
        assert sorted(row["trial"] for row in rows if row["study"] == study) == list(range(trials))
    assert len(rows) == 2 * trials
    assert not [row["error"] for row in rows if row["state"] == "failed"]
    assert not list(run.rglob("state.safetensors"))


def main(kills=30, seed=0):
    with tempfile.TemporaryDirectory() as scratch:
        made, trials = survive(Path(scratch), int(kills), int(seed))
    print(f"Killed {dict(made)}. Both studies have exactly {trials} trials and {SEEDS} refits.")


if __name__ == "__main__":
    main(*sys.argv[1:])
