"""Watches the processes of the Ray that this process started."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil

from search.runtime import activity
from search.runtime.stalls import StallDetector, StallLimits, duration_text

POLL_SECONDS = 0.25


class LocalMonitor:
    """`services` has the pids of the raylet and the GCS. Ray cannot go on without either."""

    def __init__(
        self,
        services: Mapping[str, int],
        limits: StallLimits,
        say: Callable[[str], None],
        on_lost: Callable[[str], None],
    ) -> None:
        self.services = {name: psutil.Process(pid) for name, pid in services.items()}
        self.limits, self.say, self.on_lost = limits, say, on_lost
        self.service_stalls = StallDetector(limits)
        # Twice the usual wait, so that the watchdog, which can name the run, gets there first.
        self.worker_stalls = StallDetector(StallLimits(2 * limits.idle_seconds))

    @contextmanager
    def running(self) -> Iterator[None]:
        ended = threading.Event()
        thread = threading.Thread(target=self._watch, args=(ended,), daemon=True)
        thread.start()
        try:
            yield
        except Exception:
            self.check_alive()  # The error may only be a consequence.
            raise
        finally:
            ended.set()
            thread.join()

    def check_alive(self) -> None:
        for name, process in self.services.items():
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    continue
            self.on_lost(f"Ray's {name} process died")

    def check_stopped(self) -> None:
        stopped = self._stopped(self.service_stalls, [*self.services.values()])
        for name, process in self.services.items():
            if process.pid in stopped:
                waited = duration_text(self.limits.stopped_seconds)
                self.on_lost(f"Ray's {name} process was suspended by a signal for {waited}")
        # The raylet's children include the workers that prepare images, which belong to no trial.
        # If one is killed, Ray retries its task.
        with suppress(psutil.Error):
            workers = self.services["raylet"].children()
            for pid, sample in self._stopped(self.worker_stalls, workers).items():
                waited = duration_text(self.worker_stalls.limits.stopped_seconds)
                self.say(f"Ending a Ray worker that was suspended by a signal for {waited}")
                activity.kill(pid, sample.created)

    def _watch(self, ended: threading.Event) -> None:
        sampled = time.monotonic()
        while not ended.wait(POLL_SECONDS):
            self.check_alive()
            if time.monotonic() - sampled >= self.limits.sample_seconds:
                sampled = time.monotonic()
                self.check_stopped()

    def _stopped(
        self, detector: StallDetector, processes: list[psutil.Process]
    ) -> dict[int, activity.Sample]:
        """Samples of the processes that have been suspended for too long, by pid."""
        suspects = []
        for process in processes:
            with suppress(psutil.Error):
                if process.status() == psutil.STATUS_STOPPED:
                    suspects.append(process.pid)
        samples = activity.measure(dict.fromkeys(suspects))
        detector.keep_only(samples)
        for pid, sample in samples.items():
            detector.observe(pid, sample)
        return {pid: sample for pid, sample in samples.items() if detector.is_stopped(pid)}
