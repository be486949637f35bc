"""Whether every node can read and write what a sweep needs, and sees the driver's own files."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError, RuntimeEnvSetupError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipelines.errors import InputError, listing
from pipelines.keys import key_of
from pipelines.storage import Location
from search.runtime.nodes import live_nodes, node_name

PACKAGES = ("torch", "torchvision", "timm", "safetensors")
ANSWER_SECONDS = 300


@dataclass(frozen=True)
class AccessCheck:
    """Tests a node's access through markers: files that the driver wrote in the shared folders."""

    markers: tuple[Location, ...]
    content: bytes
    images: tuple[Location, ...] = ()

    def problems(self) -> list[str]:
        """Checks the calling node.

        Each problem is a phrase that follows the node's name in a message.
        """
        found = [f"has no {name} installed" for name in PACKAGES if not find_spec(name)]
        for marker in self.markers:
            doing, own = "read", marker.parent / f"{marker.name}-{secrets.token_hex(4)}"
            try:
                if not marker.exists() or marker.read_bytes() != self.content:
                    found.append(f"does not share {marker.parent} with the driver")
                    continue
                doing = "write in"
                own.write_bytes(self.content)
                own.remove()
            except OSError as error:
                found.append(f"cannot {doing} {marker.parent}: {error.strerror}")
        for image in self.images:
            try:
                image.read_bytes()
            except OSError as error:
                found.append(f"cannot read {image}: {error.strerror}")
        return found


@contextmanager
def access_markers(out: Location, cache: Location) -> Iterator[AccessCheck]:
    """Writes the markers and keeps them until exit, for nodes that join later.

    Markers that a killed driver left behind are overwritten.
    """
    name = f".shared-{key_of(str(out))}"
    folders = [out] if out.holds(cache) else [out, cache]
    access = AccessCheck(tuple(folder / name for folder in folders), secrets.token_hex(8).encode())
    try:
        for marker in access.markers:
            marker.write_bytes(access.content)
        yield access
    finally:
        for marker in access.markers:
            with suppress(OSError):
                marker.remove()


def check_nodes(access: AccessCheck, images: Sequence[Location]) -> None:
    """Raises with what fails on each node that could be given work."""
    nodes = [node for node in live_nodes() if node["Resources"].get("CPU")]
    if lines := _ask(replace(access, images=tuple(images)), nodes):
        raise InputError(
            "Some nodes cannot run this sweep. Each needs augtune's dependencies, and access to the "
            "data, --out and the cache: put those on a shared folder or in a bucket."
            + listing(lines)
        )


def diagnose_node(access: AccessCheck, node_id: str) -> str | None:
    """What is wrong with a node whose worker failed its access check.

    None if the driver fails the check too, since the node is then not to blame.
    """
    nodes = [] if access.problems() else [n for n in live_nodes() if n["NodeID"] == node_id]
    return next(iter(_ask(access, nodes)), None)


def _ask(access: AccessCheck, nodes: Sequence[dict]) -> list[str]:
    task: Any = ray.remote(num_cpus=0)(AccessCheck.problems)
    answers = {}
    for node in nodes:
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        answers[node_name(node)] = task.options(scheduling_strategy=there).remote(access)
    if answers:
        ray.wait([*answers.values()], num_returns=len(answers), timeout=ANSWER_SECONDS)
    return [f"{name} {p}" for name, answer in answers.items() for p in _problems_in(answer)]


def _problems_in(answer: ray.ObjectRef) -> list[str]:
    try:
        return ray.get(answer, timeout=1)
    except GetTimeoutError:
        return [f"has not answered in {ANSWER_SECONDS} s"]
    except (RayTaskError, RuntimeEnvSetupError) as error:
        return ["cannot run augtune: " + str(error).strip().rpartition("\n")[2]]
    except RayError:
        return []  # It has just been lost, as any node may be.
