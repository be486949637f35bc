"""Assigns the coordinator's jobs to the available nodes, and retries those that fail."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from pipelines.errors import InputError, listing
from pipelines.jobs import Job, Pretraining
from search.engine.coordinator import Coordinator
from search.engine.recording import Result
from search.runtime.activity import JobThreads, ProcessId
from search.runtime.faults import Cause, Fault
from search.runtime.placement import Nodes, Placement

# How many times a job is retried, by cause. The counts reset when it reaches a new epoch. A lost
# node is rarely the job's fault, and has a limit only in case the job is what crashes nodes.
RETRIES = {Cause.WORKER_DIED: 3, Cause.STALLED: 2, Cause.STORAGE: 6, Cause.NODE_LOST: 50}
LONGEST_PAUSE = 60


@dataclass(frozen=True, repr=False)
class Assignment:
    """A job for Tune to start on `workers` workers, each with this placement."""

    job: Job
    placement: Placement
    workers: int
    avoid: tuple[str, ...]  # nodes


@dataclass(frozen=True)
class WorkerReport:
    """What a worker returns from each step. A Ray Train job has `started` once all its ranks have."""

    result: Result
    node_id: str
    fault: Fault | None = None
    started: bool = True
    # Of each process that computes the job: the worker itself, or a parallel job's ranks.
    threads: Mapping[ProcessId, JobThreads] = field(default_factory=dict)


@dataclass
class _Task:
    job: Job
    placement: Placement
    workers: int
    start_at: float | None = 0  # None once it has been sent
    queued_at: float = field(default_factory=time.monotonic)
    started: bool = False
    max_epochs_seen: int = 0
    faults: Counter[Cause] = field(default_factory=Counter)


class Dispatcher:
    """`nodes` gives the live nodes' resources by id, and `diagnose` what is wrong with one."""

    def __init__(
        self,
        coordinator: Coordinator,
        placement: Placement,
        nodes: Callable[[], Mapping[str, Mapping[str, float]]],
        diagnose: Callable[[str], str | None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.coordinator, self.placement = coordinator, placement
        self.progress, self.all_nodes, self.clock = coordinator.progress, nodes, clock
        self.diagnose = diagnose
        self.tasks: dict[str, _Task] = {}
        self.excluded_nodes: dict[str, str] = {}

    @property
    def nodes(self) -> Nodes:
        return [
            node for node_id, node in self.all_nodes().items() if node_id not in self.excluded_nodes
        ]

    @property
    def reserving_slots(self) -> bool:
        """Whether free slots are held for a job that needs several, so that it does not starve."""
        return any(
            not t.started and not t.start_at and self._slots_needed(t) > 1
            for t in self.tasks.values()
        )

    def next_assignment(self) -> Assignment | None:
        placement, nodes = self.placement, self.nodes
        self.progress.workers_available(placement.running_at_once(nodes), placement.device)
        # Even with no nodes, keep one job pending, so that it takes the next node that joins.
        slots = max(1, placement.slots(nodes))
        for task in self.tasks.values():
            if task.start_at is not None and task.start_at <= self.clock():
                return self._send(task)
        if self.reserving_slots or sum(map(self._slots_needed, self.tasks.values())) >= slots:
            return None
        if not (job := self.coordinator.next_job(slots)):
            return None
        workers = placement.settings.source_workers if isinstance(job, Pretraining) else 1
        own = placement.with_whole_gpu() if workers > 1 else placement
        self.tasks[job.id] = _Task(job, own, workers, queued_at=self.clock())
        return self._send(self.tasks[job.id])

    def on_start(self, job_id: str) -> None:
        task = self.tasks[job_id]
        task.started = task.workers == 1

    def on_report(self, job_id: str, report: WorkerReport) -> bool:
        """Handles a worker's report, and returns whether it should continue the job."""
        task, result = self.tasks[job_id], report.result
        task.started = report.started
        if not report.started and not report.fault:
            return self._keep_waiting(task)
        if len(result.epochs) > task.max_epochs_seen:
            task.max_epochs_seen = len(result.epochs)
            task.faults.clear()
        if not self.coordinator.on_result(job_id, result):
            del self.tasks[job_id]
            return False
        if not (fault := report.fault):
            return True
        if fault.cause is not Cause.NODE_UNFIT:
            self.on_fault(job_id, fault)
        elif self._exclude_if_faulty(report.node_id):
            self._retry(task)
        else:
            self.on_fault(job_id, replace(fault, cause=Cause.STORAGE))
        return False

    def on_fault(self, job_id: str, fault: Fault) -> None:
        task, cause, headline = self.tasks[job_id], fault.cause, fault.headline
        task.faults[cause] += 1
        count = task.faults[cause]
        if cause is Cause.GPU_MEMORY and task.placement.jobs_per_device > 1:
            task.placement = task.placement.with_whole_gpu()
            self.progress.retrying(task.job, f"{headline}. It starts again with a GPU to itself")
            self._retry(task)
        elif count <= RETRIES.get(cause, 0):
            pause = min(2**count, LONGEST_PAUSE) if cause is Cause.STORAGE else 0
            when = f" in {pause} s" if pause else ""
            self.progress.retrying(task.job, f"{headline.rstrip('.')}. It starts again{when}")
            self._retry(task, pause)
        else:
            if cause is Cause.GPU_MEMORY:
                headline += ", with no other run on it. Lower the batch size or image_size"
            elif count > 1:
                headline += f", {count} times"
            del self.tasks[job_id]
            self.coordinator.on_failure(job_id, f"{headline}\n\n{fault.details}".strip())

    def _slots_needed(self, task: _Task) -> int:
        return task.workers * self.placement.jobs_per_device // task.placement.jobs_per_device

    def _send(self, task: _Task) -> Assignment:
        task.start_at = None
        return Assignment(task.job, task.placement, task.workers, tuple(self.excluded_nodes))

    def _retry(self, task: _Task, pause: float = 0) -> None:
        task.started, task.queued_at = False, self.clock()
        task.start_at = task.queued_at + pause if pause else 0

    def _keep_waiting(self, task: _Task) -> bool:
        """Whether to keep waiting for all ranks. If no more can come, the job restarts with fewer."""
        placement, nodes = task.placement, self.nodes
        within_wait = self.clock() - task.queued_at < 60 * placement.settings.wait_minutes
        room = placement.slots(nodes) if within_wait else placement.capacity(nodes)
        if room >= task.workers or not room:
            return True
        self.progress.retrying(task.job, f"there is room for only {room} of its workers")
        task.workers = room
        self._retry(task)
        return False

    def _exclude_if_faulty(self, node_id: str) -> bool:
        if node_id not in self.excluded_nodes and (problem := self.diagnose(node_id)):
            self.excluded_nodes[node_id] = problem
            self.progress.say(f"Leaving out a node: {problem}")
            if not self.placement.capacity(self.nodes):
                raise InputError(
                    "No usable node is left:" + listing([*self.excluded_nodes.values()])
                )
        return node_id in self.excluded_nodes
