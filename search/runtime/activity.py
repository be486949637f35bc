"""Measures a worker's process from outside, which works even when the process cannot answer."""

import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import psutil


class ProcessId(NamedTuple):
    node_id: str
    pid: int


@dataclass(frozen=True)
class JobThreads:
    """Tells a job's threads from Ray's own, which keep using the CPU while the job hangs."""

    main: int
    background: frozenset[int]

    @classmethod
    def before_job(cls) -> Self:
        """Call it on the thread that will run the job. Threads that start later are the job's."""
        main = threading.get_native_id()
        return cls(main, frozenset(thread.id for thread in psutil.Process().threads()) - {main})


@dataclass(frozen=True)
class Sample:
    """A process at one moment. The counters are totals, and leave out Ray's own threads."""

    at: float  # by its node's monotonic clock
    created: float = 0  # distinguishes it from a later process with the same pid
    stopped: bool = False  # by a signal such as SIGSTOP
    runnable: bool = False  # It is on a CPU, or waits for one.
    cpu_seconds: float = 0
    wakeups: int = 0
    io_bytes: int = 0


def measure(processes: Mapping[int, JobThreads | None]) -> dict[int, Sample]:
    """Samples each process that is still alive. With threads of None, only the main thread counts."""
    samples = {}
    for pid, threads in processes.items():
        with suppress(psutil.Error):
            samples[pid] = _sample(psutil.Process(pid), threads)
    return samples


def kill(pid: int, created: float) -> None:
    """Kills a process and its children. Only SIGKILL ends a stopped or deadlocked process."""
    with suppress(psutil.Error):
        if (process := psutil.Process(pid)).create_time() == created:
            for member in (process, *process.children(recursive=True)):
                with suppress(psutil.Error):
                    member.kill()


def _sample(process: psutil.Process, threads: JobThreads | None) -> Sample:
    status, wakeups, io_bytes = process.status(), 0, 0
    children = process.children(recursive=True)
    parts = [child.pid for child in children]
    if psutil.LINUX:
        main = threads.main if threads else process.pid
        own = [
            thread
            for thread in process.threads()
            if thread.id == main or (threads and thread.id not in threads.background)
        ]
        cpu_seconds = sum(thread.user_time + thread.system_time for thread in own)
        parts += [thread.id for thread in own]
        wakeups = psutil.Process(main).num_ctx_switches().voluntary
        with suppress(psutil.AccessDenied, AttributeError):  # Some kernels do not count these.
            counters = process.io_counters()
            io_bytes = counters.read_chars + counters.write_chars
    else:  # macOS does not show another process's threads.
        cpu_seconds = sum(process.cpu_times()[:2])
        parts.append(process.pid)
    for child in children:
        with suppress(psutil.Error):
            cpu_seconds += sum(child.cpu_times()[:2])
    return Sample(
        time.monotonic(),
        process.create_time(),
        status == psutil.STATUS_STOPPED,
        _any_runnable(parts),
        cpu_seconds,
        wakeups,
        io_bytes,
    )


def _any_runnable(ids: Iterable[int]) -> bool:
    """Whether any of these is runnable. Linux accepts a thread's id in place of a pid."""
    for each in ids:
        with suppress(psutil.Error):
            if psutil.Process(each).status() == psutil.STATUS_RUNNING:
                return True
    return False
