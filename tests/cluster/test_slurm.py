"""The shipped batch script, under a real Slurm."""

import os
import shutil

import pytest

from benchmarks import slurm


@pytest.mark.skipif(os.geteuid() or not shutil.which("slurmctld"), reason="needs root and Slurm")
def test_a_requeued_sweep_ends_with_exactly_its_trials(capfd):
    slurm.main("--signal")
    assert "Requeued 1 times" in capfd.readouterr().out
