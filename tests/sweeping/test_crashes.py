import traceback

import pytest
from ray.exceptions import ActorDiedError, ObjectLostError, OwnerDiedError
from ray.train.v2.api.exceptions import PreemptionError
from ray.train.v2.api.preemption import PreemptionInfo
from rich.console import Console

from gcm_ray.errors import UserError
from gcm_ray.sweeping.on_ray import connection
from gcm_ray.sweeping.on_ray.capacity_monitor import CapacityMonitor
from gcm_ray.sweeping.on_ray.resources import Allocation, Nodes
from gcm_ray.sweeping.search.crashes import Crash

TEAM_FAILED = "RuntimeError: Training failed on its workers:"
PEER_GONE = "RuntimeError: [pair.cc:544] Connection closed by peer [127.0.0.1]:4000"
RESET = "OSError: AWS Error NETWORK_CONNECTION during PutObject: Connection reset by peer"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["ray.exceptions.ActorDiedError: The actor died"], "its worker process died"),
        ([TEAM_FAILED, PEER_GONE], "its worker process died"),
        ([TEAM_FAILED, "KeyError: 'a'", PEER_GONE], "KeyError: 'a'"),
        ([RESET], RESET),
        (["ray.exceptions.RayTaskError(KeyError): in step()", "KeyError: 'a'"], "KeyError: 'a'"),
    ],
)
def test_a_workers_own_error_is_told_from_its_peers_broken_connections(lines, cause):
    assert Crash.of("\n".join(lines)).cause == cause


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError(PreemptionError(PreemptionInfo(None, {"node": [1]}), drain_timed_out=True)),
        OwnerDiedError("0" * 56, None, ""),
        ObjectLostError("0" * 56, None, ""),
        ActorDiedError(),
    ],
    ids=["preemption", "owner", "object", "actor"],
)
def test_a_lost_node_gets_more_attempts_than_an_error_in_the_job(error):
    trace = "".join(traceback.format_exception_only(error))
    assert (Crash.of(trace).tries, Crash.of("KeyError: 'a'").tries) == (10, 3)


@pytest.mark.parametrize(
    ("error", "is_so"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB", True),
        ("torch.AcceleratorError: CUDA error: out of memory", True),
        ("RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate", True),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", True),
        ("torch.AcceleratorError: CUDA error: an illegal memory access was encountered", False),
    ],
)
def test_each_way_of_saying_out_of_memory_is_known(error, is_so):
    assert Crash.of(error).is_out_of_memory == is_so


def test_each_loss_of_all_capacity_is_reported_once(monkeypatch, capsys):
    two_workers = Allocation(workers=2, cpus=1, gpus=0, spread=True, slots=2, node_cpus=1)
    monitor = CapacityMonitor(two_workers, Console())
    reported = []
    for node_count in (0, 4, 2, 1, 1, 2, 1):  # An autoscaling cluster starts with none.
        monkeypatch.setattr(connection, "present", lambda n=node_count: [Nodes(1, 0, n)])
        monitor.check()
        reported.append("cannot hold one trial" in capsys.readouterr().out)
    assert reported == [False, False, False, True, False, False, True]


def test_a_users_mistake_on_a_worker_stops_the_sweep():
    with pytest.raises(UserError, match=r"^--out: the node a cannot see b\.$"):
        Crash.of("gcm_ray.errors.UserError: --out: the node a cannot see b.").raise_if_fatal()
