"""What a sweep reports while it runs. This base class shows nothing."""

from collections.abc import Iterable, Sequence
from typing import Self

from pipelines.fields import Flat
from pipelines.jobs import Job
from search.engine.planner import Plan
from search.engine.recording import Result
from search.record import Row


class Progress:
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def say(self, line: str) -> None:
        """Shows a message to the user."""

    def begin_images(self, activity: str, total: int) -> None:
        """Starts an activity whose progress is counted in images, such as decoding."""

    def images_done(self, count: int) -> None:
        """Reports that `count` more images are done."""

    def workers_available(self, slots: int, device: str) -> None:
        """How many jobs can run at once. Called often, and mostly with no change."""

    def begin_search(self, total: int | None, earlier: Iterable[tuple[Row, Flat]]) -> None:
        """`earlier` are the trials that other launches finished, each with its policy."""

    def begin_verdict(self, who: str, jobs: int) -> None:
        pass

    def running(self, job: Job, plan: Plan, result: Result) -> None:
        """A job has started, or has finished more epochs."""

    def retrying(self, job: Job, why: str) -> None:
        pass

    def source_ended(self, row: Row) -> None:
        pass

    def run_ended(self, plan: Plan, runs: Sequence[Row]) -> None:
        pass

    def trial_ended(self, row: Row, policy: Flat) -> None:
        pass
