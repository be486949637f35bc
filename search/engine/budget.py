"""The time that a launch has left, and the workers that it can spend that time on."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# After the last job: stopping Ray, and computing and printing the verdict.
CLOSING_SECONDS = 6
# Fetching weights converts them too. Time past this much is taken to be the download.
CONVERSION_SECONDS = 10


@dataclass(frozen=True)
class Hardware:
    slots: int = 1  # how many jobs run at once
    gpu: bool = False


class Budget:
    """`began` is when the command did, by `clock`. Calling `hardware` may start Ray."""

    def __init__(
        self,
        minutes: float | None = None,
        began: float | None = None,
        hardware: Callable[[], Hardware] = Hardware,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.seconds = math.inf if minutes is None else 60 * minutes
        self.hardware, self.clock = hardware, clock
        self._deadline = (clock() if began is None else began) + self.seconds - CLOSING_SECONDS

    @property
    def remaining(self) -> float:
        """Seconds until the last job should have ended."""
        return self._deadline - self.clock()

    @contextmanager
    def fetching(self) -> Iterator[None]:
        """Downloads do not count, so that a slow connection does not give a worse model."""
        started = self.clock()
        try:
            yield
        finally:
            self._deadline += max(0, self.clock() - started - CONVERSION_SECONDS)
