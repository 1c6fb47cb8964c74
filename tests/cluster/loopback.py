"""Ray nodes on this machine, each a process group of its own, and the command that joins them."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

BIN = Path(sys.executable).parent


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return found


class Cluster:
    def __init__(self, **variables):
        self._home = tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True)
        self.home = Path(self._home.name)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray asks cloud metadata.
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.address, self.processes = f"127.0.0.1:{self.port}", []
        self.environment = os.environ | {
            "HOME": str(self.home),
            "RAY_TMPDIR": str(self.home),
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "RAY_worker_niceness": "0",  # At the default of 15, workers starve beside other tests.
            **variables,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.processes):
            self.kill(process)
        self._home.cleanup()

    def spawn(self, *command, **options):
        process = subprocess.Popen(
            list(map(str, command)),
            env=self.environment,
            start_new_session=True,
            text=True,
            **options,
        )
        self.processes.append(process)
        return process

    def kill(self, process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def start_head(self, *options):
        return self._start("--head", f"--port={self.port}", "--include-dashboard=false", *options)

    def add_node(self, *options, inside=()):
        # Several nodes on one machine need the switch that keeps a lone one on loopback undone.
        join = ("env", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1")
        return self._start(f"--address={self.address}", *options, inside=(*inside, *join))

    def _start(self, *options, inside=()):
        log = self.home / f"node-{len(self.processes)}.log"
        small = ("--node-ip-address=127.0.0.1", "--object-store-memory=200000000")
        ports = ("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0")
        with log.open("w") as file:
            command = (*inside, BIN / "ray", "start", "--block", *small, *ports, *options)
            node = self.spawn(*command, stdout=file, stderr=file)
        wait_for(lambda: "Ray runtime started" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def command(self, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return self.spawn(BIN / "gcm-ray", *arguments, "--address", self.address, **pipes)
