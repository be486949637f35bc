"""The nodes of the running Ray."""

import os
import socket
import time
from collections.abc import Callable, Sequence

import ray
from ray.util import placement_group, remove_placement_group

from pipelines.errors import InputError
from search.runtime.activity import JobThreads, ProcessId
from search.runtime.placement import Placement, missing_resources, place, with_labels
from search.sweep import ResourceSettings

REFRESH_SECONDS = 1.0


class LiveNodes:
    """Each live node's resources, by its id. Ray is asked at most once a second."""

    def __init__(self) -> None:
        self.asked, self.nodes = -REFRESH_SECONDS, dict[str, dict[str, float]]()

    def __call__(self) -> dict[str, dict[str, float]]:
        if time.monotonic() - self.asked >= REFRESH_SECONDS:
            self.nodes = {node["NodeID"]: node["Resources"] for node in live_nodes()}
            self.asked = time.monotonic()
        return self.nodes


def live_nodes() -> list[dict]:
    return [node for node in ray.nodes() if node["Alive"]]


def node_name(node: dict | None = None) -> str:
    """A node's host name and short Ray id, since a host may run several. By default, this node."""
    if node:
        return f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})"
    return f"{socket.gethostname()} ({ray.get_runtime_context().get_node_id()[:8]})"


def threads_before_job() -> dict[ProcessId, JobThreads]:
    """What the driver's watchdog needs to know of this process."""
    process = ProcessId(ray.get_runtime_context().get_node_id(), os.getpid())
    return {process: JobThreads.before_job()}


def selector_avoiding(node_ids: Sequence[str]) -> dict[str, str]:
    return {"ray.io/node-id": f"!in({','.join(node_ids)})"} if node_ids else {}


def cluster_settings(settings: ResourceSettings) -> ResourceSettings:
    return with_labels(settings, {k: v for n in live_nodes() for k, v in n["Labels"].items()})


def place_on_ray(settings: ResourceSettings, say: Callable[[str], None]) -> Placement:
    """Decides each job's resources. On a cluster scaled to zero, first requests a node and waits."""
    settings, nodes = cluster_settings(settings), LiveNodes()
    if wanted := missing_resources(settings, [*nodes().values()]):
        what = "a GPU" if "GPU" in wanted else f"{wanted['CPU']:g} CPUs"
        say(f"Waiting for a node with {what}")
        demand, deadline = placement_group([wanted]), time.monotonic() + 60 * settings.wait_minutes
        try:
            while missing_resources(settings, [*nodes().values()]):
                if time.monotonic() > deadline:
                    raise InputError(
                        f"No node with {what} has joined in {settings.wait_minutes:g} minutes. "
                        "`ray status` shows why. To wait longer, raise resources.wait_minutes."
                    )
                time.sleep(REFRESH_SECONDS / 4)
        finally:
            remove_placement_group(demand)
    return place(settings, [*nodes().values()])
