"""Starts or joins a Ray cluster, and finds what it can offer."""

import logging
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gcm_ray.devices import usable_gpus
from gcm_ray.errors import UserError
from gcm_ray.store.run import Run
from gcm_ray.sweeping.on_ray import private_api
from gcm_ray.sweeping.on_ray.autoscaler import autoscaler_config
from gcm_ray.sweeping.on_ray.machine import environment, ray_temp_settings, usable_cores
from gcm_ray.sweeping.on_ray.resources import Nodes

_CONNECT_SECONDS = 5


@contextmanager
def connect(address: str | None) -> Iterator[None]:
    """Use the caller's Ray if it has one, or else join `address`, or else start one here."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    with ExitStack() as stack:
        stack.enter_context(private_api.quiet_workers())
        if not ray.is_initialized():
            stack.enter_context(private_api.disable_uv_runtime_env())
            stack.enter_context(_start_local() if address == "local" else _join(address))
        yield


@contextmanager
def _join(address: str) -> Iterator[None]:
    host, _, port = address.rpartition(":")
    try:
        if "://" in address:
            raise ValueError("Run the command on a node, with auto or the head's HOST:PORT")
        if address != "auto":  # Ray would keep trying for many minutes.
            socket.create_connection((host.strip("[]"), port), _CONNECT_SECONDS).close()
        ray.init(address, log_to_driver=False, logging_level=logging.CRITICAL)
    except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise UserError(f"--address {address}: cannot join a Ray cluster there. {error}.") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _start_local() -> Iterator[None]:
    """A Ray that listens on loopback and calls nobody."""
    scratch = tempfile.TemporaryDirectory(prefix="gcm-ray-")
    with scratch as home, private_api.loopback_with_a_new_token():
        # Ray's daemons query cloud metadata addresses unless their home has this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        real_home = str(Path.home())
        try:
            with environment(
                RAY_AUTH_TOKEN=secrets.token_hex(32),  # Keeps the machine's other users out.
                HOME=home,
                PYTHONUSERBASE=site.getuserbase(),
                RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
                RAY_USAGE_STATS_ENABLED="0",
                GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo",
                NCCL_SOCKET_IFNAME="lo",
                RAY_worker_niceness=os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
                **ray_temp_settings(),
            ):
                _init_local(real_home)
            yield
        finally:
            ray.shutdown()


def _init_local(home: str) -> None:
    try:
        ray.init(
            "local",
            num_cpus=usable_cores(),
            num_gpus=usable_gpus(),
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            runtime_env={"env_vars": {"HOME": home}},
        )
    except Exception as error:  # Ray's time-out is of no narrower class.
        message = f"Ray did not start on this machine: {str(error).rstrip('.')}"
        if isinstance(error, OSError):
            message += ". Set RAY_TMPDIR to a writable directory with a short path"
        raise OSError(message) from error


def capacity() -> list[Nodes]:
    """All that the autoscaler may bring, or without one, the nodes that are alive."""
    config = autoscaler_config()
    if config is None:
        return present()
    left, groups = config["max_workers"], []
    types = config["available_node_types"].items()
    # GPU nodes first, since trials go to them if there are any.
    for name, node in sorted(types, key=lambda item: -item[1].get("resources", {}).get("GPU", 0)):
        workers = min(node.get("max_workers", left), left)
        left -= workers
        has, count = node.get("resources", {}), workers + (name == config["head_node_type"])
        groups.append(Nodes(int(has.get("CPU", 0)), int(has.get("GPU", 0)), count))
    return groups


def present() -> list[Nodes]:
    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Nodes(int(has.get("CPU", 0)), int(has.get("GPU", 0))) for has in alive]


@ray.remote(num_cpus=0)
def _check_visible(run: Run) -> None:
    run.check_visible()


def check_shared_storage(run: Run) -> None:
    """Raise `UserError` if a live node cannot read `run`. Each job repeats the check."""
    driver_node_id = ray.get_runtime_context().get_node_id()
    node_ids = {node["NodeID"] for node in ray.nodes() if node["Alive"]} - {driver_node_id}
    probes = []
    for node_id in node_ids:
        # With a hard affinity, a node that is preempted meanwhile would fail the whole sweep.
        strategy = NodeAffinitySchedulingStrategy(node_id, soft=True)
        probes.append(_check_visible.options(scheduling_strategy=strategy).remote(run))
    try:
        ray.get(probes)
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
