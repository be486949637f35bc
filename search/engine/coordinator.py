"""Runs a sweep's steps in order and hands out their jobs. It does not depend on Ray."""

from collections.abc import Sequence

from pipelines.jobs import Job, Training
from search.engine.budget import Budget
from search.engine.job_queue import JobQueue
from search.engine.planner import Plan, Planner
from search.engine.progress import Progress
from search.engine.recording import Result
from search.engine.steps import StepContext, steps_of
from search.inputs import Inputs
from search.record import Record, Row


class Coordinator:
    def __init__(
        self, inputs: Inputs, record: Record, progress: Progress, budget: Budget | None = None
    ) -> None:
        self.inputs, self.progress = inputs, progress
        self.queue = JobQueue(inputs, record, progress, self._on_runs)
        planner, budget = Planner(inputs, record.folder), budget or Budget(inputs.sweep.minutes)
        context = StepContext(inputs, record, planner, self.queue, progress, budget)
        self.steps = {step.stage: step for step in steps_of(context)}
        self._remaining = list(self.steps.values())
        self._remaining[0].start()

    @property
    def finished(self) -> bool:
        return not self._remaining

    def has_work(self) -> bool:
        """Advances the steps, and returns whether any job is left. If not, the sweep is complete."""
        remaining = self._remaining
        while remaining and not remaining[0].busy:
            if not remaining[0].advance():
                remaining.pop(0)
                if remaining:
                    remaining[0].start()
        return not self.finished

    def next_job(self, slots: int) -> Job | None:
        """A job for an idle worker, or None if it must wait for the running ones."""
        while self.has_work():
            step, *later = self._remaining
            if job := self.queue.start_next():
                return job
            if step.busy and not step.look_ahead(slots):
                return self.queue.start_any(plan for each in later for plan in each.early_plans)
        return None

    def on_result(self, job_id: str, result: Result) -> bool:
        """Takes a job's cumulative result. Returns False if the job has ended or should stop."""
        running = self.queue.running[job_id]
        running.result, plan = result, running.plan
        trains = isinstance(running.job, Training) and bool(result.epochs)
        stop = trains and self.steps[plan.stage].should_stop(plan, result)
        if result.done:
            self.queue.finish(job_id, result)
        elif stop:
            self.queue.cut_short(job_id, "pruned")
        else:
            self.progress.running(running.job, plan, result)
        return job_id in self.queue.running

    def on_failure(self, job_id: str, error: str) -> None:
        self.queue.cut_short(job_id, "failed", error)

    def _on_runs(self, plan: Plan, runs: Sequence[Row]) -> None:
        self.steps[plan.stage].on_runs(plan, runs)
