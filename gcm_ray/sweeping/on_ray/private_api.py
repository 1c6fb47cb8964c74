"""Holds every use of Ray's internals. tests/sweeping/test_private_api.py checks each one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants, state, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.util.placement_group import PlacementGroup, remove_placement_group

HEAD_RESOURCE = "node:__internal_head__"


def quiet_workers() -> Any:
    """Whatever `log_to_driver` says, Ray reports a dead worker at length on standard output."""
    return patch.object(worker, "_worker_logs_enabled", new=False)


def disable_uv_runtime_env() -> Any:
    """Keep `ray.init` from uploading the working directory when an ancestor process is `uv run`.

    Every node has this package already. The upload fails in a project's subdirectory and beside
    large files. Ray reads the variable on import, and a value that the user has set is kept.
    """
    name = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
    is_enabled = name in os.environ and ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    return patch.object(ray_constants, name, new=is_enabled)


@contextmanager
def loopback_with_a_new_token() -> Iterator[None]:
    """Ray reads the switch for loopback on import, and a token only once."""
    tokens = AuthenticationTokenLoader.instance()
    tokens.reset_cache()
    try:
        with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", new=False):
            yield
    finally:
        tokens.reset_cache()


def continue_mlflow_run(callback: Any, trial: object, run_id: str) -> None:
    """Tune's callback would start another."""
    callback._trial_runs[trial] = run_id


def set_wandb_variables(callback: Any, variables: dict[str, str]) -> None:
    """On a cluster, its actors would lack this process's, and go online although told not to."""

    class Actor(callback._logger_actor_cls):
        def run(self) -> None:
            os.environ.update(variables)
            super().run()

    callback._logger_actor_cls = Actor


def check_wandb_actor(callback: Any, trial: object) -> None:
    """Raises the error that has ended it, which Tune's callback would drop."""
    if running := callback._trial_logging_futures.get(trial):
        ray.get(ray.wait([running], timeout=0)[0])


def kuberay_config(name: str, namespace: str) -> dict[str, Any] | None:
    """Returns what KubeRay's autoscaler makes of that RayCluster, if it has one."""
    from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

    cluster = node_provider.KubernetesHttpApiClient(namespace).get(f"rayclusters/{name}")
    if not cluster["spec"].get("enableInTreeAutoscaling"):
        return None
    return autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)


def release_abandoned_workers() -> None:
    """Frees what this job's dead Train controllers reserved. Ray needs its dashboard for that."""
    job = ray.get_runtime_context().get_job_id()
    for raw in state.state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(raw)
        creator = ray.ActorID(group.creator_actor_id)
        if group.state == group.REMOVED or group.creator_job_id.hex() != job or creator.is_nil():
            continue
        if state.state.actor_table(creator.hex())["State"] == "DEAD":
            remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
