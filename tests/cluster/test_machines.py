"""A sweep stays within what a container or a batch job gives it."""

import os
import shutil
import subprocess
import sys

import pytest

import gcm_ray
from gcm_ray.sweeping.on_ray.machine import usable_cores
from tests.cluster.loopback import BIN
from tests.helpers import documented, write_spec

REPORTS_ITS_PRIORITY = """
import os

class Bilinear(Bilinear):
    @property
    def stages(self):
        return f"nice {os.nice(0)}", "bilinear"
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("taskset"), reason="needs taskset")
def test_no_home_a_long_tmpdir_one_core_a_low_priority_and_a_reader_that_leaves(tmp_path):
    (code,) = documented("docs/own-method.md", "python")
    (tmp_path / "mine.py").write_text(code + REPORTS_ITS_PRIORITY)
    spec = write_spec(tmp_path, methods=[{"name": "mine", "source": "mine.py:Bilinear"}], params={})
    (scratch := tmp_path / ("a-batch-jobs-own-temporary-folder" * 3)).mkdir()
    unset = ("XDG_CACHE_HOME", "GCM_RAY_DATA", "RAY_TMPDIR")
    variables = {name: value for name, value in os.environ.items() if name not in unset}
    variables |= {"HOME": "/proc/none", "TMPDIR": str(scratch)}
    limited = ["taskset", "-c", str(min(os.sched_getaffinity(0))), "nice", "-n", "2"]
    command = [*limited, BIN / "gcm-ray", "sweep", spec]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=variables, text=True, **pipes) as sweep:
        first = sweep.stdout.readline()
        sweep.stdout.close()
        assert sweep.wait() == 0, first
    assert "Trials run 1 at a time, each on 1 CPU" in first
    (row,) = gcm_ray.summarize().rows
    assert (row.refits, row.gate) == (1, f"nice {min(os.nice(0) + 2, 19)}")


AS_A_STRANGER = ["unshare", "--user", "--map-user=61042", "--map-group=61042"]


@pytest.mark.skipif(
    sys.platform != "linux" or subprocess.run([*AS_A_STRANGER, "true"], check=False).returncode,
    reason="needs a user namespace",
)
def test_a_user_whom_the_system_does_not_know_sweeps_and_summarizes(tmp_path):
    spec = write_spec(tmp_path, trials=1)
    code = f"import gcm_ray; gcm_ray.sweep({str(spec)!r}); print(gcm_ray.summarize().missing)"
    command = [*AS_A_STRANGER, sys.executable, "-c", code]
    variables = {"PATH": os.environ["PATH"]}
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


def test_a_slurm_jobs_share_of_the_cores_counts(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    assert usable_cores() == 1


def test_ray_starts_under_uv_run_in_a_project_subdirectory(tmp_path):
    """Ray detects uv by an ancestor's command line, so a shell named `uv run` reproduces it."""
    (tmp_path / "pyproject.toml").touch()
    subdirectory = tmp_path / "experiments"
    subdirectory.mkdir()
    (subdirectory / "program.py").write_text("""
import os, ray
from gcm_ray.sweeping.on_ray.connection import connect

with connect("local"):
    print(ray.get(ray.remote(lambda: os.getcwd()).remote()))
""")
    (subdirectory / "run").write_text('"$1" program.py; exit $?')
    output = subprocess.check_output(
        ["uv", "run", sys.executable], executable="bash", cwd=subdirectory, text=True
    )
    assert output.strip() == str(subdirectory)
