"""Classifies why a job failed, which decides whether it is retried."""

import traceback
from dataclasses import dataclass
from enum import Enum, auto

from pipelines.errors import InputError

_GPU_MEMORY = ("CUDA out of memory", "CUDA error: out of memory", "_STATUS_ALLOC_FAILED")


class Cause(Enum):
    JOB = auto()  # It would fail in the same way again.
    GPU_MEMORY = auto()
    STORAGE = auto()
    WORKER_DIED = auto()
    STALLED = auto()
    NODE_LOST = auto()
    NODE_UNFIT = auto()


@dataclass(frozen=True)
class Fault:
    cause: Cause
    headline: str
    details: str = ""


def fault_in_job(error: Exception) -> Fault:
    if isinstance(error, InputError):
        return Fault(Cause.JOB, str(error))
    summary = traceback.format_exception_only(error)[0].strip()
    details = "".join(traceback.format_exception(error))
    if any(sign in summary for sign in _GPU_MEMORY):
        return Fault(Cause.GPU_MEMORY, "the GPU ran out of memory", details)
    if "CUDA error" in summary:  # Every later call in this process would fail too.
        return Fault(Cause.WORKER_DIED, summary.partition("\n")[0], details)
    return Fault(Cause.STORAGE if isinstance(error, OSError) else Cause.JOB, summary, details)


def fault_of_worker(report: str) -> Fault:
    """Classifies a lost worker by Ray's error text.

    Only that text distinguishes a dead process from a lost node. Ray marks a node as dead some
    seconds later, so anything that is not clearly the worker's own death counts as a lost node.
    """
    if "low on memory" in report:
        return Fault(Cause.WORKER_DIED, "its node ran out of memory", report)
    if "worker process has died" in report or "Traceback" in report or "creation task" in report:
        return Fault(Cause.WORKER_DIED, "its worker died", report)
    return Fault(Cause.NODE_LOST, "its node was lost", report)
