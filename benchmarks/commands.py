"""Runs `gcm-ray` as a user does."""

import subprocess
import sys
import time
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("gcm-ray"))


def timed(*arguments):
    started = time.perf_counter()
    subprocess.run([COMMAND, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started
