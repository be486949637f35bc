"""Runs a function in a child process, and starts it again when its Ray dies.

Ray ends a driver that has lost its raylet or GCS from C++, with no exception to catch. Only another
process can explain that, or carry on.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from pipelines.errors import InputError

_START = f"import sys; sys.path.insert(0, sys.argv[1]); from {__name__} import serve; serve()"
_parent: Connection | None = None


class SweepProcessError(RuntimeError):
    """The sweep's process ended early. The message says why, and how to resume."""


@dataclass(frozen=True)
class _Exit:
    """How the child process ended. If no field is set, the function returned normally."""

    raised: BaseException | None = None
    ray_lost: str | None = None
    crashed: str | None = None


@dataclass(frozen=True)
class Supervisor:
    say: Callable[[str], None]
    restarts: int
    how_to_resume: str
    # True when called from Python: the child gets its own session, and shuts down cleanly when the
    # program ends. False for the command line: Ctrl-Z suspends the child too, and it is killed when
    # the command dies.
    detached: bool

    def run(self, function: Callable[[], None]) -> None:
        """`function` is pickled. Raises its `InputError` or `OSError`, and passes on Ctrl-C."""
        for left in range(self.restarts, -1, -1):
            outcome = self._attempt(function)
            if not (outcome.ray_lost and left):
                break
            self.say(f"{outcome.ray_lost}. Starting Ray again. The finished runs are kept.")
        if outcome.raised:
            raise outcome.raised
        if reason := outcome.ray_lost or outcome.crashed:
            if outcome.ray_lost and self.restarts:
                reason += f", and Ray has already been started again {self.restarts} times"
            raise SweepProcessError(f"{reason}. The finished runs are safe: {self.how_to_resume}.")

    def _attempt(self, function: Callable[[], None]) -> _Exit:
        ours, theirs = Pipe()
        with ours:
            with theirs:
                root, descriptor = str(Path(__file__).parents[3]), theirs.fileno()
                child = subprocess.Popen(
                    [sys.executable, "-P", "-c", _START, root, str(descriptor)],
                    stdin=subprocess.DEVNULL if self.detached else None,
                    pass_fds=[descriptor],
                    start_new_session=self.detached,
                )
            try:
                outcome = None
                with suppress(EOFError, ConnectionError):
                    ours.send((sys.path, self.detached))
                    ours.send(function)
                    outcome = ours.recv()
                status = child.wait()
            except BaseException:
                _stop(child)
                raise
        return outcome or _exit_of(status)


def report_ray_lost(reason: str) -> None:
    """Ends a supervised process at once: any further call into Ray could block for good."""
    if _parent:
        with suppress(OSError):
            _parent.send(_Exit(ray_lost=reason))
        os._exit(1)


def serve() -> None:
    """The child's entry point."""
    global _parent
    _parent = parent = Connection(int(sys.argv[2]))
    os.set_inheritable(parent.fileno(), False)
    outcome = _Exit()
    try:
        _interrupt_only_once()
        path, detached = parent.recv()
        function = parent.recv()
        # Appended, so that the program's modules are found but do not shadow ours.
        sys.path += [entry for entry in path if entry not in sys.path]
        threading.Thread(target=_exit_with_parent, args=(parent, detached), daemon=True).start()
        function()
    except (InputError, OSError) as error:
        outcome = _Exit(raised=error)
    except KeyboardInterrupt:
        outcome = _Exit(crashed="The sweep's process was interrupted")
    except BaseException as error:
        outcome = _Exit(crashed=f"The sweep's process failed with {type(error).__name__}")
        raise
    finally:
        with suppress(OSError):
            parent.send(outcome)


def _exit_of(status: int) -> _Exit:
    """Explains a child that exited without reporting. Ray exits with its own status, or aborts."""
    if status < 0 and status != -signal.SIGABRT:
        hint = ", as when the machine runs out of memory" if status == -signal.SIGKILL else ""
        return _Exit(crashed=f"The sweep's process was killed by signal {-status}{hint}")
    return _Exit(ray_lost="The sweep lost its connection to Ray")


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Lets the child shut down cleanly. A second Ctrl-C kills it."""
    ignored = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    child.send_signal(signal.SIGTERM if ignored else signal.SIGINT)
    try:
        child.wait()
    finally:
        child.kill()


def _interrupt_only_once() -> None:
    """Ctrl-C comes from the terminal and from the parent. The second must not stop the clean-up."""
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        if not interrupted:
            interrupted = True
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as in a shell's background job
        signal.signal(signal.SIGINT, interrupt)


def _exit_with_parent(parent: Connection, detached: bool) -> None:
    with suppress(OSError):
        parent.poll(None)  # The parent sends nothing more, so this returns when it has gone.
    os.kill(os.getpid(), signal.SIGTERM if detached else signal.SIGKILL)
