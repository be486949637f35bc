"""Times a few of a sweep's jobs on the workers that would run them."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.exceptions import RayError

from pipelines.datasets import Dataset
from pipelines.errors import InputError
from pipelines.jobs import Job, Pace
from pipelines.resources import Resources
from search.check.cost import Cost, SimulatedSweep
from search.inputs import Inputs
from search.runtime.nodes import live_nodes
from search.runtime.placement import Placement


def timed_cost(inputs: Inputs, placement: Placement, ray_seconds: float) -> Cost:
    """Needs a running Ray and the image stores. Keeps every slot busy, as a real sweep does."""
    slots = placement.slots([node["Resources"] for node in live_nodes()])
    simulated = SimulatedSweep(inputs)
    jobs, started = simulated.jobs_to_time(), time.monotonic()
    _on_workers(_import, inputs, placement, jobs[:1] * slots)
    startup = ray_seconds + time.monotonic() - started
    jobs += [jobs[at % len(jobs)] for at in range(-len(jobs) % slots)]
    timed = _on_workers(_pace, inputs, placement, jobs)
    paces = {job.id: pace for job, pace in zip(jobs, timed, strict=True)}
    return simulated.cost(paces, slots, startup).model_copy(update={"device": placement.device})


def _on_workers(
    work: Callable[..., Any], inputs: Inputs, placement: Placement, jobs: Sequence[Job]
) -> list[Any]:
    request = placement.request
    task: Any = ray.remote(num_cpus=request["CPU"], num_gpus=request.get("GPU", 0), max_calls=0)
    datasets = {
        name: ray.put(inputs.data.all_datasets[name]) for name in {job.dataset for job in jobs}
    }
    start = task(work).remote
    try:
        return ray.get([start(job, datasets[job.dataset], placement.resources) for job in jobs])
    except RayError as error:
        cause = getattr(error, "cause", error)
        raise InputError(f"A run would fail in its first training steps: {cause!r}") from None


def _import(job: Job, dataset: Dataset, resources: Resources) -> None:
    """Does the imports of a new worker, so that its start-up time can be measured."""
    import torch._dynamo  # noqa: F401 (which the first optimiser brings in)

    import pipelines.speed  # noqa: F401


def _pace(job: Job, dataset: Dataset, resources: Resources) -> Pace:
    from pipelines.speed import pace_of

    return pace_of(job, dataset, resources)
