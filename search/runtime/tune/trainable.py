"""The worker's side of Ray Tune: an actor that runs one job after another."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ray
from ray import tune

from pipelines.datasets import Dataset
from pipelines.jobs import Epoch, Job, Outcome
from pipelines.resources import Resources
from search.engine.recording import Result
from search.runtime.cluster.access import AccessCheck
from search.runtime.faults import Cause, Fault, fault_in_job
from search.runtime.nodes import node_name, selector_avoiding, threads_before_job
from search.runtime.placement import Placement
from search.runtime.ray_internals import HEAD_RESOURCE, WithoutLogFolder
from search.runtime.tune.dispatch import Assignment, WorkerReport
from search.runtime.tune.parallel import pretrain_in_parallel
from search.sampler.stopping import halfway

Execute = Callable[[Job, Dataset, Resources], Iterator[Epoch | Outcome]]
Events = Iterator[Epoch | Outcome | Fault | None]

# Each report costs the worker a round trip to the driver, so short epochs go several at a time.
REPORT_SECONDS = 1.0
# Ray Train reserves its own workers. The actor that waits for them runs on the head node, which the
# autoscaler never removes.
_ON_THE_HEAD = {HEAD_RESOURCE: 0.001}


def request_for(placement: Placement, avoid: tuple[str, ...]) -> tune.PlacementGroupFactory:
    selector = selector_avoiding(avoid)
    options: dict[str, Any] = {"bundle_label_selector": [selector]} if selector else {}
    return tune.PlacementGroupFactory([placement.request], **options)


class JobRunner(WithoutLogFolder, tune.Trainable):
    """Each step returns a `WorkerReport` with all that the job has done."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        assignment: Assignment = config["assignment"]
        if assignment.workers > 1:
            return tune.PlacementGroupFactory([_ON_THE_HEAD])
        return request_for(assignment.placement, assignment.avoid)

    def setup(  # type: ignore[override]
        self,
        config: dict[str, Any],
        datasets: Mapping[str, Dataset],
        access: AccessCheck | None,
        execute: Execute | None,
    ) -> None:
        self.datasets, self.pending_access_check, self.execute = datasets, access, execute
        self.events: Events | None = None
        self.own_threads, self.is_new = threads_before_job(), True
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.assignment: Assignment = new_config["assignment"]
        self.events = None  # Closes a stopped job, which frees its network.
        self.result = Result(threads=self.assignment.placement.resources.threads, node=node_name())
        self.threads = self.own_threads if self.assignment.workers == 1 else {}
        return True

    def step(self) -> dict[str, Any]:
        fault: Fault | None = None
        try:
            # A new worker reports at once, so that the watchdog knows its threads before any work.
            if not self.is_new:
                self.events = self.events or self._start()
                fault = self._continue(self.events)
        except Exception as error:
            fault = fault_in_job(error)
        self.is_new = False
        started = self.assignment.workers == 1 or self.result.device is not None
        node_id = ray.get_runtime_context().get_node_id()
        return {"report": WorkerReport(self.result, node_id, fault, started, self.threads)}

    def _start(self) -> Events:
        # This node may have joined after the checks before the first trial.
        if self.pending_access_check and (problems := self.pending_access_check.problems()):
            return iter([Fault(Cause.NODE_UNFIT, f"{node_name()} {problems[0]}")])
        self.pending_access_check = None
        job, resources, execute = (
            self.assignment.job,
            self.assignment.placement.resources,
            self.execute,
        )
        if self.assignment.workers > 1:
            dataset = self.datasets[job.dataset]
            return pretrain_in_parallel(self.assignment, dataset, self.result, self.threads)
        if execute is None:
            from pipelines import worker  # The driver imports this module too, and needs no torch.

            execute, self.result.device = worker.execute, worker.device_name(resources)
        return execute(job, self.datasets[job.dataset], resources)

    def _continue(self, events: Events) -> Fault | None:
        result, started = self.result, time.monotonic()
        for event in events:
            if isinstance(event, Fault):
                return event
            if event is None:
                break
            if isinstance(event, Outcome):
                result.outcomes.append(event)
                continue
            result.epochs.append(event)
            due = time.monotonic() - started >= REPORT_SECONDS
            epochs = self.assignment.job.settings.train.epochs
            if event.epoch < epochs and (due or event.epoch == halfway(epochs)):
                break
        else:
            result.done = True
        # A job that was restored has epochs from before this worker's clock started.
        spent = result.seconds + time.monotonic() - started
        result.seconds = max(spent, sum(epoch.seconds for epoch in result.epochs))
        return None
