"""Pre-trains one source model on several workers, through Ray Train."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread
from typing import Any

import ray
from ray.util.queue import Empty, Queue

from pipelines.datasets import Dataset
from pipelines.jobs import Epoch, Outcome
from search.engine.recording import Result
from search.runtime.activity import JobThreads, ProcessId
from search.runtime.faults import Cause, Fault, fault_in_job
from search.runtime.nodes import node_name, selector_avoiding, threads_before_job
from search.runtime.tune.dispatch import Assignment

# A rank's error contains one of these when the real cause is that another rank has died.
_PEER_GONE = ("gloo", "nccl", "distnetworkerror")


def pretrain_in_parallel(
    assignment: Assignment, dataset: Dataset, result: Result, threads: dict[ProcessId, JobThreads]
) -> Iterator[Epoch | Outcome | Fault | None]:
    """Yields the events of rank 0, and None for each second without one.

    As the ranks start, this sets `result.device` and adds each to `threads`. Ray Train's
    workers belong to this process, and end with it.
    """
    queue, ended = Queue(actor_options={"num_cpus": 0}), Future[None]()

    def fit() -> None:
        try:
            _fit(assignment, dataset, queue)
            ended.set_result(None)
        except Exception as error:
            ended.set_exception(error)

    Thread(target=fit, daemon=True).start()
    while not (ended.done() and queue.empty()):
        event = None
        with suppress(Empty):
            event = queue.get(timeout=1)
        if isinstance(event, tuple):
            result.device, result.node = event
            event = None
        elif isinstance(event, dict):
            threads.update(event)
            event = None
        yield event
        if isinstance(event, Outcome):
            return
    yield Fault(Cause.NODE_LOST, "one of its workers was lost", str(ended.exception()))


def _fit(assignment: Assignment, dataset: Dataset, queue: Queue) -> None:
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    request = assignment.placement.request
    with tempfile.TemporaryDirectory(prefix="augtune-") as scratch:
        TorchTrainer(
            _on_each_rank,
            train_loop_config={
                "assignment": assignment,
                "dataset": [ray.put(dataset)],
                "queue": queue,
            },
            scaling_config=ScalingConfig(  # type: ignore[call-arg]  # Ray's stubs are Train v1's.
                num_workers=assignment.workers,
                use_gpu="GPU" in request,
                resources_per_worker=request,
                label_selector=selector_avoiding(assignment.avoid) or None,
            ),
            run_config=RunConfig(name=assignment.job.id, storage_path=scratch),
        ).fit()


def _on_each_rank(config: dict[str, Any]) -> None:
    from ray import train

    from pipelines import worker

    assignment, queue = config["assignment"], config["queue"]
    (dataset,) = ray.get(config["dataset"])
    resources, first = assignment.placement.resources, train.get_context().get_world_rank() == 0
    try:
        queue.put(threads_before_job())
        if first:
            queue.put((f"{assignment.workers} x {worker.device_name(resources)}", node_name()))
        for event in worker.execute(assignment.job, dataset, resources):
            if first:
                queue.put(event)
    except Exception as error:
        fault = fault_in_job(error)
        text = f"{type(error).__name__} {error}".lower()
        if fault.cause is not Cause.JOB or not any(sign in text for sign in _PEER_GONE):
            queue.put(fault)
        raise
