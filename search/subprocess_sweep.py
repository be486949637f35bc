"""Runs a sweep in a process of its own, which Ray can end without ending the caller.

Ray also leaves threads behind when it shuts down, and has crashed a process that then started it
again. Starting it safely changes the environment and the current folder, under a program's threads.
"""

import time
from dataclasses import dataclass, field
from functools import partial

from pipelines.factories import packed, unpack
from pipelines.storage import Location
from search.display import console_for
from search.runtime.bundle import Code
from search.runtime.local.supervisor import Supervisor
from search.runtime.stalls import StallLimits
from search.sweep import Sweep

# How many times one launch restarts its private Ray. A cluster is never restarted.
RAY_RESTARTS = 3


@dataclass(frozen=True)
class SweepRequest:
    sweep: Sweep
    out: Location
    address: str | None
    code: Code
    quiet: bool = False
    began: float = field(default_factory=time.time)  # when the command did

    def run_here(self) -> None:
        # A parent that only waits for its child starts sooner without these.
        from search.console_progress import ConsoleProgress
        from search.run import run_sweep

        console = console_for(stderr=True)
        console.quiet = self.quiet
        run_sweep(
            self.sweep, self.out, ConsoleProgress(console), self.address, self.code, self.began
        )

    def run_in_subprocess(self, how_to_resume: str, detached: bool) -> None:
        """Re-raises the sweep's error.

        On Ctrl-C it stops the sweep first, then re-raises the interrupt.
        """
        StallLimits.from_environment()  # Refuses a bad value before any work.
        console = console_for(stderr=True)
        console.quiet = self.quiet
        restarts = 0 if self.address else RAY_RESTARTS
        supervisor = Supervisor(
            partial(console.print, soft_wrap=True), restarts, how_to_resume, detached
        )
        try:
            supervisor.run(partial(self._run_with, packed(self.sweep.factories)))
        finally:
            console.show_cursor()  # A child that dies leaves it hidden by the live table.

    def _run_with(self, factories: bytes) -> None:
        unpack(factories)
        self.run_here()
