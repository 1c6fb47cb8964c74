"""Reports when a cluster has lost so many nodes that no trial can be scheduled."""

from rich.console import Console

from gcm_ray.sweeping.on_ray import connection
from gcm_ray.sweeping.on_ray.resources import Allocation

NO_CAPACITY_MESSAGE = (
    "The cluster has lost a node, and the remaining nodes cannot hold one trial. The sweep waits "
    "for another node to join. After Ctrl-C, the same command resumes it."
)


class CapacityMonitor:
    """Prints a message each time the number of trials that fit the live nodes drops to zero."""

    def __init__(self, allocation: Allocation, console: Console) -> None:
        self._allocation = allocation
        self._console = console
        self._had_capacity = False

    def check(self) -> None:
        has_capacity = self._allocation.slots_on(connection.present()) > 0
        if self._had_capacity and not has_capacity:
            self._console.print(NO_CAPACITY_MESSAGE, soft_wrap=True)
        self._had_capacity = has_capacity
