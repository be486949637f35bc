"""Fits the coordinator's jobs to the nodes that there are now, and starts again those that broke."""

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

# How often a job is started again, since it last got further than before. A lost node is not the
# job's doing, and is limited only in case the job is what brings nodes down.
RETRIES = {Cause.WORKER_DIED: 3, Cause.STALLED: 2, Cause.STORAGE: 6, Cause.NODE_LOST: 50}
LONGEST_PAUSE = 60


@dataclass(frozen=True, repr=False)
class Order:
    """What Tune is to start: a job, on each of `workers` with this placement."""

    job: Job
    placement: Placement
    workers: int
    avoid: tuple[str, ...]  # nodes


@dataclass(frozen=True)
class Report:
    """A worker's answer to each step. Ray Train's job has not `started` until all its ranks have."""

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
    due: float | None = 0  # None once it has been sent
    since: float = field(default_factory=time.monotonic)
    started: bool = False
    furthest: int = 0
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
        self.unfit: dict[str, str] = {}

    @property
    def nodes(self) -> Nodes:
        return [node for node_id, node in self.all_nodes().items() if node_id not in self.unfit]

    @property
    def making_room(self) -> bool:
        """A job that needs several slots would never get them if each were refilled at once."""
        return any(not t.started and not t.due and self._weight(t) > 1 for t in self.tasks.values())

    def next_order(self) -> Order | None:
        placement, nodes = self.placement, self.nodes
        self.progress.workers_available(placement.running_at_once(nodes), placement.device)
        # With no node left, a waiting job is what gets the next one that joins.
        slots = max(1, placement.slots(nodes))
        for task in self.tasks.values():
            if task.due is not None and task.due <= self.clock():
                return self._send(task)
        if self.making_room or sum(map(self._weight, self.tasks.values())) >= slots:
            return None
        if not (job := self.coordinator.next_job(slots)):
            return None
        workers = placement.settings.source_workers if isinstance(job, Pretraining) else 1
        own = placement.alone() if workers > 1 else placement
        self.tasks[job.id] = _Task(job, own, workers, since=self.clock())
        return self._send(self.tasks[job.id])

    def on_start(self, job_id: str) -> None:
        task = self.tasks[job_id]
        task.started = task.workers == 1

    def on_report(self, job_id: str, report: Report) -> bool:
        """Whether the worker is to go on with the job."""
        task, result = self.tasks[job_id], report.result
        task.started = report.started
        if not report.started and not report.fault:
            return self._may_yet_start(task)
        if len(result.epochs) > task.furthest:
            task.furthest = len(result.epochs)
            task.faults.clear()
        if not self.coordinator.on_result(job_id, result):
            del self.tasks[job_id]
            return False
        if not (fault := report.fault):
            return True
        if fault.cause is not Cause.NODE_UNFIT:
            self.on_fault(job_id, fault)
        elif self._leaves_out(report.node_id):
            self._again(task)
        else:
            self.on_fault(job_id, replace(fault, cause=Cause.STORAGE))
        return False

    def on_fault(self, job_id: str, fault: Fault) -> None:
        task, cause, headline = self.tasks[job_id], fault.cause, fault.headline
        task.faults[cause] += 1
        count = task.faults[cause]
        if cause is Cause.GPU_MEMORY and task.placement.jobs_per_device > 1:
            task.placement = task.placement.alone()
            self.progress.retrying(task.job, f"{headline}. It starts again with a GPU to itself")
            self._again(task)
        elif count <= RETRIES.get(cause, 0):
            pause = min(2**count, LONGEST_PAUSE) if cause is Cause.STORAGE else 0
            when = f" in {pause} s" if pause else ""
            self.progress.retrying(task.job, f"{headline.rstrip('.')}. It starts again{when}")
            self._again(task, pause)
        else:
            if cause is Cause.GPU_MEMORY:
                headline += ", with no other run on it. Lower the batch size or image_size"
            elif count > 1:
                headline += f", {count} times"
            del self.tasks[job_id]
            self.coordinator.on_failure(job_id, f"{headline}\n\n{fault.details}".strip())

    def _weight(self, task: _Task) -> int:
        return task.workers * self.placement.jobs_per_device // task.placement.jobs_per_device

    def _send(self, task: _Task) -> Order:
        task.due = None
        return Order(task.job, task.placement, task.workers, tuple(self.unfit))

    def _again(self, task: _Task, pause: float = 0) -> None:
        task.started, task.since = False, self.clock()
        task.due = task.since + pause if pause else 0

    def _may_yet_start(self, task: _Task) -> bool:
        """A source model makes do with fewer workers once the others are not coming."""
        placement, nodes = task.placement, self.nodes
        patient = self.clock() - task.since < 60 * placement.settings.wait_minutes
        room = placement.slots(nodes) if patient else placement.capacity(nodes)
        if room >= task.workers or not room:
            return True
        self.progress.retrying(task.job, f"there is room for only {room} of its workers")
        task.workers = room
        self._again(task)
        return False

    def _leaves_out(self, node_id: str) -> bool:
        if node_id not in self.unfit and (problem := self.diagnose(node_id)):
            self.unfit[node_id] = problem
            self.progress.say(f"Leaving out a node: {problem}")
            if not self.placement.capacity(self.nodes):
                raise InputError("No node is left that can work:" + listing([*self.unfit.values()]))
        return node_id in self.unfit
