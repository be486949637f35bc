"""Decides from samples of its processes whether a job has hung.

How long an epoch takes says nothing, since one may take hours. A slow job still computes, moves data
or polls for a lock, and a hung one does none of these.
"""

import math
import os
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Self

from pipelines.errors import InputError
from search.runtime.activity import Sample

LIMIT_VARIABLE = "AUGTUNE_STALL_SECONDS"
# Twice as long as a read or write waits for a bucket to come back.
DEFAULT_IDLE_SECONDS = 600
# A process that reaches any of these, per second between two samples, is at work. One that waits
# for a file lock wakes 20 times a second.
CPU_SHARE, WAKEUPS, IO_BYTES = 0.01, 4, 20_000


@dataclass(frozen=True)
class StallLimits:
    idle_seconds: float = DEFAULT_IDLE_SECONDS

    @classmethod
    def from_environment(cls) -> Self:
        text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_IDLE_SECONDS)
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
        if not 5 <= seconds < math.inf:
            raise InputError(f"{LIMIT_VARIABLE} is {text}. Make it a number of seconds, 5 or more.")
        return cls(seconds)

    @property
    def stopped_seconds(self) -> float:
        """Shorter, because a stopped process cannot be a slow one."""
        return self.idle_seconds / 10

    @property
    def sample_seconds(self) -> float:
        return min(max(self.idle_seconds / 60, 0.5), 10)


@dataclass
class _History:
    last: Sample
    idle_seconds: float = 0
    stopped_seconds: float = 0


class StallDetector:
    def __init__(self, limits: StallLimits) -> None:
        self.limits = limits
        self.histories: dict[Hashable, _History] = {}

    def observe(self, process: Hashable, sample: Sample) -> None:
        history = self.histories.get(process)
        if not history or history.last.created != sample.created:
            self.histories[process] = _History(sample)
            return
        last, history.last = history.last, sample
        # Cap the gap: a long one means that the machine slept, or that the driver was paused and
        # handed out no work.
        watched = min(sample.at - last.at, 2 * self.limits.sample_seconds)
        working = _is_working(last, sample)
        history.idle_seconds = 0 if working else history.idle_seconds + watched
        # A tool that throttles a process stops and continues it, so it still gains CPU time.
        frozen = last.stopped and sample.stopped and last.cpu_seconds == sample.cpu_seconds
        history.stopped_seconds = history.stopped_seconds + watched if frozen else 0

    def note_progress(self, process: Hashable) -> None:
        if history := self.histories.get(process):
            history.idle_seconds = 0

    def keep_only(self, processes: Collection[Hashable]) -> None:
        self.histories = {p: self.histories[p] for p in processes if p in self.histories}

    def is_stopped(self, process: Hashable) -> bool:
        history = self.histories.get(process)
        return history is not None and history.stopped_seconds >= self.limits.stopped_seconds

    def are_idle(self, processes: Collection[Hashable], seconds: float) -> bool:
        """Whether all are idle. In data-parallel training, idle ranks may be waiting for a busy one."""
        histories = [self.histories.get(process) for process in processes]
        return bool(histories) and all(h and h.idle_seconds >= seconds for h in histories)


def duration_text(seconds: float) -> str:
    return f"{seconds:g} s" if seconds < 120 else f"{seconds / 60:.0f} minutes"


def _is_working(before: Sample, after: Sample) -> bool:
    seconds = after.at - before.at
    return (
        after.runnable
        # The total falls when one of the job's threads or children ends.
        or abs(after.cpu_seconds - before.cpu_seconds) > CPU_SHARE * seconds
        or after.wakeups - before.wakeups > WAKEUPS * seconds
        or after.io_bytes - before.io_bytes > IO_BYTES * seconds
    )
