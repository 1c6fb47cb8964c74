"""Reads the autoscaler's configuration on the head, since Ray has no call that gives it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import ray
from ruamel.yaml import YAML

from gcm_ray.sweeping.on_ray.private_api import HEAD_RESOURCE, kuberay_config


def autoscaler_config() -> dict[str, Any] | None:
    context = ray.get_runtime_context()
    port = context.gcs_address.rsplit(":", 1)[1]
    here = next(node for node in ray.nodes() if node["NodeID"] == context.get_node_id())
    if HEAD_RESOURCE in here["Resources"]:
        return _read_here(port)
    on_head = ray.remote(_read_here).options(num_cpus=0, resources={HEAD_RESOURCE: 0.001})
    return ray.get(on_head.remote(port))


def _read_here(port: str) -> dict[str, Any] | None:
    """Returns KubeRay's, or else the file that this cluster's monitor process was started with."""
    name, namespace = map(os.environ.get, ("RAY_CLUSTER_NAME", "RAY_CLUSTER_NAMESPACE"))
    if name and namespace:
        with suppress(OSError):  # Only a head with an autoscaler is allowed to read it.
            return kuberay_config(name, namespace)
    for process in psutil.process_iter(["cmdline"]):
        arguments = process.info["cmdline"] or ()
        options = dict(argument.partition("=")[::2] for argument in arguments)
        if "--autoscaling-config" in options and options.get("--gcs-address", "").endswith(
            f":{port}"
        ):
            path = Path(process.cwd(), Path(options["--autoscaling-config"]).expanduser())
            config: dict[str, Any] = YAML(typ="safe", pure=True).load(path)
            return config
    return None
