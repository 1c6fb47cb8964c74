import os
import re
import shutil
import subprocess
import sys

import pytest

from benchmarks import chaos
from gcm_ray.sweeping.on_ray.machine import usable_cores
from tests.cluster.loopback import BIN
from tests.helpers import TINY, write_spec


def test_a_sweep_survives_kills_at_random_moments(tmp_path):
    made, _ = chaos.survive(tmp_path, kills=3, seed=1)
    assert made["driver"]
    assert made["worker"]


@pytest.mark.skipif(
    sys.platform != "linux"
    or subprocess.run(["unshare", "--mount", "true"], check=False).returncode,
    reason="needs a mount namespace",
)
def test_a_full_disk_gives_a_clear_error_and_a_run_that_resumes(tmp_path):
    spec = write_spec(tmp_path, params=TINY | {"hidden_size": 512, "epochs": 1}, trials=1)
    script = """
        mount -t tmpfs -o size=1m none "$0"
        "$1" sweep "$2" --out "$0/run"; echo "first $?"
        mount -o remount,size=100m "$0"
        "$1" sweep "$2" --out "$0/run" --address none; echo "second $?"
    """
    (tmp_path / "disk").mkdir()
    command = ["unshare", "--mount", "sh", "-c", script, tmp_path / "disk", BIN / "gcm-ray", spec]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert re.findall(r"^(?:first|second) \d+", done.stdout, re.MULTILINE) == [
        "first 1",
        "second 0",
    ]
    assert "No space left on device. Nothing finished is lost" in done.stderr
    assert "Traceback" not in done.stderr
    assert done.stderr.count("trial 0 complete") == 1


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_sweep_talks_and_listens_on_loopback_only_and_leaves_no_process(tmp_path):
    trace = tmp_path / "trace"
    calls = ["-f", "--seccomp-bpf", "-e", "trace=connect,bind,sendto,sendmsg,sendmmsg", "-o", trace]
    resources = {"workers": (workers := min(2, usable_cores())), "gpus": 0}
    spec = write_spec(tmp_path, trials=1, resources=resources, track=["tensorboard", "mlflow"])
    command = ["strace", *calls, BIN / "gcm-ray", "train", spec]
    # strace ends with the last process that it follows, so one that is left would time this out.
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)
    assert done.returncode == 0, done.stderr
    assert ("2 DDP workers" in done.stderr) == (workers == 2)
    addresses = set(re.findall(r'inet_(?:addr|pton)\((?:AF_INET6, )?"([^"]+)"', trace.read_text()))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_ray_that_cannot_start_gives_a_clear_error(tmp_path):
    command = [BIN / "gcm-ray", "sweep", write_spec(tmp_path, methods=["gaussian"])]
    blocked = os.environ | {"RAY_TMPDIR": os.devnull}
    done = subprocess.run(command, env=blocked, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "Ray did not start on this machine" in done.stderr
    assert "Set RAY_TMPDIR" in done.stderr
    assert "Traceback" not in done.stderr
