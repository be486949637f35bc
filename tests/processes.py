"""Starts the command, and finds the processes that it has started."""

import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support import AUGTUNE


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@contextmanager
def started(*arguments, program=AUGTUNE, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    # A shell's background job hands down an ignored Ctrl-C.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    process = psutil.Popen([program, *map(str, arguments)], start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.communicate()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def descendants(ancestor, matches):
    found = []
    for process in ancestor.children(recursive=True):
        with suppress(psutil.Error, OSError):
            found += [process] if not is_gone(process) and matches(process) else []
    return found


def job_workers(ancestor):
    """By the actor's name in their logs. A process's title has the name of Tune's wrapper class."""

    def runs_jobs(process):
        files = {Path(file.path) for file in process.open_files()}
        logs = [file for file in files if file.match(f"worker-*-{process.pid}.out")]
        return any(":actor_name:JobRunner" in log.read_text() for log in logs)

    return descendants(ancestor, runs_jobs)
