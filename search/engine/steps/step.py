"""The base class of a sweep's steps. A step queues jobs and acts on their recorded runs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from search.engine.budget import Budget
from search.engine.job_queue import JobQueue
from search.engine.planner import Plan, Planner
from search.engine.progress import Progress
from search.engine.recording import Result
from search.inputs import Inputs
from search.record import Record, Row


@dataclass(frozen=True)
class StepContext:
    inputs: Inputs
    record: Record
    planner: Planner
    queue: JobQueue
    progress: Progress
    budget: Budget


class Step(ABC):
    """A step keeps no files. Every launch rebuilds its state from the record."""

    stage: ClassVar[str]  # labels its plans, and its rows in `runs`

    def __init__(self, context: StepContext) -> None:
        self.inputs, self.record, self.planner = context.inputs, context.record, context.planner
        self.queue, self.progress, self.budget = context.queue, context.progress, context.budget

    @abstractmethod
    def start(self) -> None:
        """Called once, when the earlier steps have ended."""

    @property
    @abstractmethod
    def busy(self) -> bool:
        """Whether it is waiting for any job."""

    @abstractmethod
    def advance(self) -> bool:
        """Called whenever it is not busy. Queues more jobs, or ends the step and returns False."""

    def look_ahead(self, slots: int) -> bool:
        """Called when it is busy but a worker is idle. Returns whether it has queued more jobs."""
        return False

    @property
    def early_plans(self) -> Sequence[Plan]:
        """Plans that do not depend on the earlier steps, and so can run on their idle workers."""
        return ()

    def should_stop(self, plan: Plan, result: Result) -> bool:
        """Whether to end a run after the epochs in `result`."""
        return False

    def on_runs(self, plan: Plan, runs: Sequence[Row]) -> None:  # noqa: B027 (optional)
        """Called with the rows that one of its jobs has added to `runs`."""
