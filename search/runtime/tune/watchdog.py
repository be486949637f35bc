"""Samples the sweep's workers on every node, and kills those that have hung."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError
from ray.tune.experiment import Trial
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from search.runtime import activity
from search.runtime.activity import JobThreads, ProcessId
from search.runtime.faults import Cause, Fault
from search.runtime.ray_internals import TuneInternals, TuneWorker, own_services
from search.runtime.stalls import StallDetector, StallLimits, duration_text
from search.runtime.tune.dispatch import Assignment, WorkerReport


class _Sampler:
    """An actor that measures and kills processes on its node for the driver."""

    def measure(self, processes: Mapping[int, JobThreads | None]) -> dict[int, activity.Sample]:
        return activity.measure(processes)

    def kill(self, pid: int, created: float) -> None:
        activity.kill(pid, created)


@dataclass
class _RemoteSampler:
    actor: Any
    answer: ray.ObjectRef | None = None
    rounds_waited: int = 0


class Watchdog:
    """Tune sees a killed worker as a failed trial. `fault_of` then gives the true reason."""

    def __init__(self, limits: StallLimits, say: Callable[[str], None]) -> None:
        self.limits, self.say, self.detector = limits, say, StallDetector(limits)
        self.checked = time.monotonic()
        # The driver can see the processes of a Ray that it started itself.
        self.own_node = ray.get_runtime_context().get_node_id() if own_services() else None
        self.samplers: dict[str, _RemoteSampler] = {}
        self.threads: dict[ProcessId, JobThreads] = {}
        self.faults: dict[str, Fault] = {}  # by Tune's trial
        self.times_idle = Counter[str]()  # by job

    def on_report(self, assignment: Assignment, report: WorkerReport) -> None:
        self.threads |= report.threads
        if assignment.workers == 1:  # A parallel job reports every second, whatever its ranks do.
            for process in report.threads:
                self.detector.note_progress(process)

    def fault_of(self, trial: Trial) -> Fault | None:
        return self.faults.pop(trial.trial_id, None)

    def check(self, tune: TuneInternals) -> None:
        """Cheap to call often. It never waits for a node."""
        if time.monotonic() - self.checked < self.limits.sample_seconds:
            return
        self.checked = time.monotonic()
        workers = tune.workers()
        processes = {process for worker in workers for process in worker.processes}
        self.threads = {p: threads for p, threads in self.threads.items() if p in processes}
        self._sample(processes)
        self.detector.keep_only(processes)
        for worker in workers:
            if not (reason := self._diagnose(worker)):
                continue
            if worker.trial:
                self.faults[worker.trial.trial_id] = Fault(Cause.STALLED, f"its worker {reason}")
            else:
                self.say(f"Ending an idle worker that {reason}")
            # Ray frees the slot even if the process is stuck in the kernel, and cannot die yet.
            tune.kill(worker)
            for process in worker.processes:
                self._kill(process)

    def close(self) -> None:
        for node_id in list(self.samplers):
            self._drop_sampler(node_id)

    def _diagnose(self, worker: TuneWorker) -> str | None:
        if any(map(self.detector.is_stopped, worker.processes)):
            return f"was suspended by a signal for {duration_text(self.limits.stopped_seconds)}"
        if not worker.trial:
            return None
        assignment: Assignment = worker.trial.config["assignment"]
        working = worker.processes[:1]
        if assignment.workers > 1:
            working = [process for process in worker.processes[1:] if process in self.threads]
        # In case the job really does wait that long, each new attempt gets twice the time.
        seconds = self.limits.idle_seconds * 2 ** self.times_idle[assignment.job.id]
        if not self.detector.are_idle(working, seconds):
            return None
        self.times_idle[assignment.job.id] += 1
        return f"hung: it used no CPU and moved no data for {duration_text(seconds)}"

    def _sample(self, processes: Iterable[ProcessId]) -> None:
        by_node = defaultdict[str, dict[int, JobThreads | None]](dict)
        for process in processes:
            by_node[process.node_id][process.pid] = self.threads.get(process)
        for node_id in self.samplers.keys() - by_node.keys():
            self._drop_sampler(node_id)  # It would keep an autoscaler from removing the node.
        for node_id, wanted in by_node.items():
            here = node_id == self.own_node
            samples = activity.measure(wanted) if here else self._ask(node_id, wanted)
            for pid, sample in samples.items():
                self.detector.observe(ProcessId(node_id, pid), sample)

    def _ask(
        self, node_id: str, wanted: Mapping[int, JobThreads | None]
    ) -> dict[int, activity.Sample]:
        """Returns the samples requested from the node in the last round, and requests the next ones."""
        if node_id not in self.samplers:
            there = NodeAffinitySchedulingStrategy(node_id, soft=False)
            actor_class = ray.remote(_Sampler).options(num_cpus=0, scheduling_strategy=there)
            self.samplers[node_id] = _RemoteSampler(actor_class.remote())
        sampler = self.samplers[node_id]
        if sampler.answer and not ray.wait([sampler.answer], timeout=0)[0]:
            sampler.rounds_waited += 1
            if sampler.rounds_waited > 30:  # The sampler itself has hung.
                self._drop_sampler(node_id)
            return {}
        try:
            samples = ray.get(sampler.answer) if sampler.answer else {}
        except RayError:
            self._drop_sampler(node_id)
            return {}
        sampler.answer, sampler.rounds_waited = sampler.actor.measure.remote(wanted), 0
        return samples

    def _kill(self, process: ProcessId) -> None:
        if not (history := self.detector.histories.pop(process, None)):
            return
        if process.node_id == self.own_node:
            activity.kill(process.pid, history.last.created)
        elif sampler := self.samplers.get(process.node_id):
            sampler.actor.kill.remote(process.pid, history.last.created)

    def _drop_sampler(self, node_id: str) -> None:
        with suppress(RayError):
            ray.kill(self.samplers.pop(node_id).actor)
