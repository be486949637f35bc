"""The queue of jobs. It records each run once, and trains a source model before runs that need it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from pipelines.jobs import Extraction, Job, Outcome, Pretraining, Status
from search.engine.planner import Plan, distinct
from search.engine.progress import Progress
from search.engine.recording import Result, write_runs, write_source
from search.inputs import Inputs
from search.record import Record, Row


@dataclass
class Running:
    """`job` is the plan's training job, or the pre-training that the plan is waiting for."""

    job: Job
    plan: Plan
    result: Result = field(default_factory=Result)


class JobQueue:
    """`on_runs` is called with the rows of each plan's runs, once they are in the record."""

    def __init__(
        self,
        inputs: Inputs,
        record: Record,
        progress: Progress,
        on_runs: Callable[[Plan, Sequence[Row]], None],
    ) -> None:
        self.inputs, self.record, self.progress, self.on_runs = inputs, record, progress, on_runs
        self.waiting: list[Plan] = []
        self.running: dict[str, Running] = {}
        self.recorded = set(record.read("runs", ["run_id"])["run_id"].to_pylist())
        self.extractions: dict[str, Outcome] = {}  # by job, until the step that added it takes it
        self._built_sources: set[str] = set()
        self._broken_sources: dict[str, Outcome] = {}

    @property
    def busy(self) -> bool:
        return bool(self.waiting or self.running)

    def add(self, plans: Iterable[Plan]) -> list[Plan]:
        """Queues the runs that are not yet recorded, waiting or running, and returns their plans."""
        added = self._new(plans)
        self.waiting += added
        return added

    def add_extraction(self, job: Extraction, stage: str) -> None:
        self.waiting.append(Plan(job, None, stage, None))

    def drop(self, unwanted: Callable[[Plan], bool]) -> int:
        """Removes waiting plans, and returns how many."""
        before = len(self.waiting)
        self.waiting[:] = [plan for plan in self.waiting if not unwanted(plan)]
        return before - len(self.waiting)

    def start_next(self) -> Job | None:
        """The next waiting job that can start now."""
        return self._start_from(self.waiting)

    def start_any(self, plans: Iterable[Plan]) -> Job | None:
        """Starts one of `plans` that is still needed and ready, without queueing the others."""
        return self._start_from(self._new(plans))

    def finish(self, job_id: str, result: Result) -> None:
        ended = self.running.pop(job_id)
        job, status = ended.job, result.outcomes[0].status
        if isinstance(job, Pretraining):
            self.progress.source_ended(write_source(self.record, job, ended.plan.stage, result))
            if status == "complete":
                self._built_sources.add(job.id)
            else:
                self._broken_sources[job.id] = result.outcomes[0]
        elif isinstance(job, Extraction):
            self.extractions[job.id] = result.outcomes[0]
        else:
            self._write(ended.plan, result)
        if status != "failed":  # The next launch continues a failed job.
            job.checkpoint.remove()

    def cut_short(self, job_id: str, status: Status, error: str | None = None) -> None:
        running = self.running[job_id]
        self.finish(job_id, running.result.ended(running.job, status, error))

    def _new(self, plans: Iterable[Plan]) -> list[Plan]:
        own = [r.plan for r in self.running.values() if r.job is r.plan.job]
        queued = {run for plan in (*self.waiting, *own) for run in plan.job.runs.values()}
        unrecorded = (plan.without(self.recorded) for plan in plans)
        return distinct(filter(None, unrecorded), queued)

    def _start_from(self, plans: list[Plan]) -> Job | None:
        """Starts a missing source model first, since runs wait for it, or else the oldest ready run."""
        ready: int | None = None
        for at, plan in enumerate(plans):
            source = plan.pretraining
            if not source or self._is_built(source):
                ready = at if ready is None else ready
            elif broken := self._broken_sources.get(source.id):
                error = f"its source model {broken.status}: {broken.error}"
                self._write(plans.pop(at), Result().ended(plan.job, broken.status, error))
                return self._start_from(plans)
            elif source.id not in self.running:
                return self._start(source, plan)
        return None if ready is None else self._start(plans[ready].job, plans.pop(ready))

    def _is_built(self, source: Pretraining) -> bool:
        """Whether the source model exists. A yes is cached, since checking a bucket costs a request."""
        known = self._built_sources
        if source.id not in known and source.id not in self.running and source.target.exists():
            known.add(source.id)
        return source.id in known

    def _start(self, job: Job, plan: Plan) -> Job:
        self.running[job.id] = Running(job, plan)
        self.progress.running(job, plan, Result())
        return job

    def _write(self, plan: Plan, result: Result) -> None:
        runs = write_runs(self.record, plan, result, self.inputs.data.datasets[plan.job.dataset])
        self.recorded.update(run["run_id"] for run in runs)
        self.progress.run_ended(plan, runs)
        self.on_runs(plan, runs)
