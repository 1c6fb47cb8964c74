"""Each of Ray's internals that we use. If one fails after an upgrade, mend private_api.py."""

import inspect
import re
import subprocess
import sys
import time

import pytest
import ray
from ray._private import ray_constants, services, worker

from gcm_ray.sweeping.on_ray import private_api
from tests.helpers import REPOSITORY

pytestmark = pytest.mark.usefixtures("local_ray")


def test_no_other_file_names_one():
    private = re.compile(r"\bray(\.\w+)*\._|ray\.core\.|from ray\S* import (\w+, )*_|__internal")
    files = (REPOSITORY / "gcm_ray").rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["private_api.py"]


def test_the_head_has_its_resource():
    assert private_api.HEAD_RESOURCE in ray.cluster_resources()


def test_the_switch_for_workers_logs_still_guards_the_report_of_a_dead_one():
    assert "_worker_logs_enabled" in inspect.getsource(
        worker.print_to_stdstream
    ) + inspect.getsource(worker.listen_error_messages) + inspect.getsource(
        worker.print_worker_logs
    )
    assert worker._worker_logs_enabled is False


def test_the_switch_for_clusters_still_keeps_ray_on_loopback():
    assert ray_constants.ENABLE_RAY_CLUSTER is False
    assert "ENABLE_RAY_CLUSTER" in inspect.getsource(services)
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]


def test_what_a_dead_actor_reserved_is_released():
    @ray.remote(num_cpus=0)
    class Controller:
        def reserve(self):
            group = ray.util.placement_group([{"CPU": 1}], lifetime="detached")
            ray.get(group.ready())
            return group.id.hex()

    def state():
        private_api.release_abandoned_workers()
        return ray.util.placement_group_table()[group]["state"]

    controller = Controller.remote()
    group = ray.get(controller.reserve.remote())
    assert state() == "CREATED"
    ray.kill(controller)
    assert any(time.sleep(0.1) or state() == "REMOVED" for _ in range(100))


def test_a_new_token_is_read_only_after_the_cache_is_reset():
    code = """
import os
from ray._raylet import AuthenticationTokenLoader
from gcm_ray.sweeping.on_ray.private_api import loopback_with_a_new_token

def token(value):
    os.environ["RAY_AUTH_TOKEN"] = value
    return AuthenticationTokenLoader.instance().get_raw_token(ignore_auth_mode=True)

read = [token("first"), token("second")]
with loopback_with_a_new_token():
    print(*read, token("third"))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "first first third\n"
