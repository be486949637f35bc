"""How many jobs run at once, and what each asks of Ray."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pipelines.errors import InputError
from pipelines.resources import Resources
from search.sweep import ResourceSettings

# Ray does not tell a driver how far its autoscaler can grow, so these node labels say it.
MAX_GPUS_LABEL, MAX_CPUS_LABEL = "augtune/max-gpus", "augtune/max-cpus"

Nodes = Sequence[Mapping[str, float]]  # each node's resources


@dataclass(frozen=True)
class Placement:
    settings: ResourceSettings
    request: dict[str, float]
    resources: Resources

    def capacity(self, nodes: Nodes) -> int:
        """How many jobs these nodes hold at once."""
        return sum(self._jobs_on(node) for node in nodes)

    def slots(self, nodes: Nodes) -> int:
        """How many jobs to submit.

        This may exceed the capacity: pending jobs trigger the autoscaler.
        """
        settings = self.settings
        if "GPU" in self.request:
            autoscaler_slots = (settings.max_gpus or 0) * settings.trials_per_gpu
        else:
            autoscaler_slots = (settings.max_cpus or 0) // settings.cpus_per_trial
        slots = max(self.capacity(nodes), autoscaler_slots)
        return min(slots, settings.max_concurrent or slots)

    def running_at_once(self, nodes: Nodes) -> int:
        capacity = self.capacity(nodes)
        return min(capacity, self.settings.max_concurrent or capacity)

    @property
    def device(self) -> str:
        return "GPU" if self.resources.gpu_share else "CPU"

    @property
    def jobs_per_device(self) -> int:
        return self.settings.trials_per_gpu if "GPU" in self.request else 1

    def with_whole_gpu(self) -> Placement:
        """The placement of a job that does not share its GPU."""
        if self.jobs_per_device == 1:
            return self
        cpus = min(self.resources.threads, self.request["CPU"] * self.jobs_per_device)
        return Placement(
            self.settings.model_copy(update={"trials_per_gpu": 1}),
            {"CPU": _floor(cpus), "GPU": 1},
            replace(self.resources, gpu_share=1),
        )

    def _jobs_on(self, node: Mapping[str, float]) -> int:
        by_cpus = math.floor(node.get("CPU", 0) / self.request["CPU"] + 1e-6)
        if "GPU" not in self.request:
            return by_cpus
        return min(by_cpus, int(node.get("GPU", 0)) * self.jobs_per_device)


def with_labels(settings: ResourceSettings, labels: Mapping[str, str]) -> ResourceSettings:
    """Takes `max_gpus` and `max_cpus` from the cluster's labels, unless the sweep sets them."""
    found = {}
    for key, label in (("max_gpus", MAX_GPUS_LABEL), ("max_cpus", MAX_CPUS_LABEL)):
        if getattr(settings, key) is None and label in labels:
            if not labels[label].isdecimal():
                raise InputError(
                    f"The node label {label} is {labels[label]}. Set it to a whole number."
                )
            found[key] = int(labels[label])
    return settings.model_copy(update=found)


def missing_resources(settings: ResourceSettings, nodes: Nodes) -> dict[str, float] | None:
    """The resources to wait for: those that no node has yet, but that the autoscaler can add."""
    if settings.max_gpus and settings.device != "cpu":
        return None if _with_gpus(settings, nodes) else {"GPU": 1}
    threads = settings.cpus_per_trial
    if (settings.max_cpus or 0) >= threads and settings.device != "gpu":
        return None if any(n.get("CPU", 0) >= threads for n in nodes) else {"CPU": threads}
    return None


def place(settings: ResourceSettings, nodes: Nodes) -> Placement:
    """Decides each job's resources.

    Raises on an impossible request, for which Ray would wait forever.
    """
    with_gpus = _with_gpus(settings, nodes)
    if settings.device == "gpu" and not with_gpus:
        raise InputError(
            "resources.device is gpu, but Ray finds no GPU. Set it to auto or cpu, or, if an "
            "autoscaler can add GPUs, set resources.max_gpus to their number."
        )
    threads, share = settings.cpus_per_trial, 1 / settings.trials_per_gpu if with_gpus else 0
    most = max((node.get("CPU", 0) for node in with_gpus or nodes), default=0)
    if not most:
        raise InputError(
            "No node of the cluster offers a CPU. Start a worker, or, if an autoscaler adds them, "
            "set resources.max_gpus or resources.max_cpus to what it can add."
        )
    if threads > most:
        raise InputError(
            f"resources.cpus_per_trial is {threads}, but no node has over {most:g} CPUs."
        )
    request: dict[str, float] = {"CPU": threads}
    if with_gpus:
        # The GPUs are the bottleneck, so if CPUs are scarce, trials share them.
        cpus = min(threads, *(node["CPU"] * share / int(node["GPU"]) for node in with_gpus))
        request = {"CPU": _floor(cpus), "GPU": _floor(share)}
    placement = Placement(settings, request, Resources(threads, share, settings.checkpoint_seconds))
    if settings.source_workers > (room := placement.slots(nodes) // placement.jobs_per_device) > 0:
        raise InputError(
            f"resources.source_workers is {settings.source_workers}, but there is room for "
            f"{room}, each with {'a GPU' if with_gpus else 'its own CPUs'}. Lower it."
        )
    return placement


def _with_gpus(settings: ResourceSettings, nodes: Nodes) -> Nodes:
    usable = [node for node in nodes if node.get("GPU", 0) >= 1 and node.get("CPU", 0)]
    return [] if settings.device == "cpu" else usable


def _floor(amount: float) -> float:
    """Ray counts in ten-thousandths below 1, and in whole units above."""
    amount += 1e-9
    return math.floor(amount) if amount >= 1 else math.floor(amount * 10_000) / 10_000
