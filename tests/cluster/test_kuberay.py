"""The shipped RayJob, as Ray's own KubeRay code reads it from a stand-in for the API server."""

import json
import os
import shlex
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import ray
import yaml

from gcm_ray.cli.common import NO_RESULT, USER_MISTAKE
from gcm_ray.spec.schema import Resources
from gcm_ray.sweeping.on_ray import connection
from gcm_ray.sweeping.on_ray.resources import allocate
from tests.helpers import REPOSITORY

CLAIM, JOB = yaml.safe_load_all((REPOSITORY / "cluster/kuberay.yaml").read_text())
CLUSTER = JOB["spec"]["rayClusterSpec"]


def test_every_pod_shares_the_runs_and_the_cluster_wants_a_token():
    assert CLUSTER["authOptions"] == {"mode": "token"}
    assert CLUSTER["rayVersion"] == ray.__version__
    for group in (CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        ((volume,), (container,)) = pod["volumes"], pod["containers"]
        variables = {each["name"]: each["value"] for each in container["env"]}
        assert volume["persistentVolumeClaim"]["claimName"] == CLAIM["metadata"]["name"]
        assert variables["GCM_RAY_RUNS"].startswith(container["volumeMounts"][0]["mountPath"])
        assert variables["RAY_USAGE_STATS_ENABLED"] == "0"
    *_, commands = shlex.split(JOB["spec"]["entrypoint"])
    assert (REPOSITORY / commands.split()[2].removeprefix("~/gcm-ray/")).exists()


@pytest.mark.parametrize(
    ("sweep_code", "expected_verbs", "expected_code"),
    [
        (0, ["sweep", "summarize"], 0),
        (NO_RESULT, ["sweep", "summarize"], 0),
        (USER_MISTAKE, ["sweep"], USER_MISTAKE),
        (128 + signal.SIGKILL, ["sweep"], 128 + signal.SIGKILL),
    ],
)
def test_a_failed_study_gives_a_summary_and_no_retry(
    tmp_path, sweep_code, expected_verbs, expected_code
):
    executable = tmp_path / "gcm-ray"
    executable.write_text(f'#!/bin/sh\necho "$1"; [ "$1" = summarize ] || exit {sweep_code}')
    executable.chmod(0o755)
    # The submitter's shell splits the entrypoint, and `ray job submit` joins it for another shell.
    command = shlex.join(shlex.split(JOB["spec"]["entrypoint"]))
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
    assert (result.stdout.split(), result.returncode) == (expected_verbs, expected_code)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_the_init_container_makes_a_root_owned_volume_writable_for_rays_user():
    pod = CLUSTER["headGroupSpec"]["template"]["spec"]
    (container,) = pod["initContainers"]
    assert container["securityContext"] == {"runAsUser": 0}
    assert container["volumeMounts"] == pod["containers"][0]["volumeMounts"]
    mount_path = container["volumeMounts"][0]["mountPath"]
    with tempfile.TemporaryDirectory() as volume:
        Path(volume).chmod(0o755)

        def create_runs_directory():
            command = ["mkdir", f"{volume}/runs"]
            return subprocess.run(command, user=1000, group=100, extra_groups=[]).returncode

        assert create_runs_directory() != 0
        subprocess.run([part.replace(mount_path, volume) for part in container["command"]])
        assert create_runs_directory() == 0


@pytest.fixture
def api_server(tmp_path):
    """Gives the variables of a head's pod."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            is_ours = self.path == "/apis/ray.io/v1/namespaces/lab/rayclusters/ours"
            self.send_response(200 if is_ours else 403)
            self.end_headers()
            cluster = {"metadata": {"name": "ours", "namespace": "lab"}, "spec": CLUSTER}
            self.wfile.write(json.dumps(cluster).encode())

    key, certificate = str(tmp_path / "key"), str(tmp_path / "certificate")
    making = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*making.split(), *files], check=True, capture_output=True)
    server, tls = HTTPServer(("127.0.0.1", 0), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield {
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT_HTTPS": str(server.server_port),
        "RAY_KUBERAY_CA_CERT_PATH": certificate,
        "RAY_KUBERAY_CLIENT_CERT_PATH": certificate,
        "RAY_KUBERAY_CLIENT_KEY_PATH": key,
        "RAY_CLUSTER_NAMESPACE": "lab",
    }
    server.shutdown()


def test_auto_resources_count_the_pods_that_kuberay_can_still_bring(api_server, monkeypatch):
    code = """
import json, os
from gcm_ray.sweeping.on_ray.autoscaler import _read_here
for os.environ["RAY_CLUSTER_NAME"] in ("ours", "forbidden"):
    print(json.dumps(_read_here("0")))
"""
    printed = subprocess.check_output([sys.executable, "-c", code], env=api_server, text=True)
    ours, forbidden = map(json.loads, printed.splitlines())
    assert forbidden is None
    monkeypatch.setattr(connection, "autoscaler_config", lambda: ours)
    found = allocate(Resources(), "fast", connection.capacity(), demand=100)
    assert (found.slots, found.gpus) == (32, 0.25)
