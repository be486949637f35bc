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
class _Ending:
    """With no field set, the function has returned."""

    raised: BaseException | None = None
    ray_lost: str | None = None
    crashed: str | None = None


@dataclass(frozen=True)
class Supervisor:
    say: Callable[[str], None]
    restarts: int
    how_to_resume: str
    # For a program's sweep: the child is outside the terminal's job, and stops in good order when
    # the program ends. A command's child shares Ctrl-Z with the command, and dies with it.
    detached: bool

    def run(self, function: Callable[[], None]) -> None:
        """`function` is pickled. Raises its `InputError` or `OSError`, and passes on Ctrl-C."""
        for left in range(self.restarts, -1, -1):
            ending = self._attempt(function)
            if not (ending.ray_lost and left):
                break
            self.say(f"{ending.ray_lost}. Starting Ray again. The finished runs are kept.")
        if ending.raised:
            raise ending.raised
        if reason := ending.ray_lost or ending.crashed:
            if ending.ray_lost and self.restarts:
                reason += f", and Ray has already been started again {self.restarts} times"
            raise SweepProcessError(f"{reason}. The finished runs are safe: {self.how_to_resume}.")

    def _attempt(self, function: Callable[[], None]) -> _Ending:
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
                ending = None
                with suppress(EOFError, ConnectionError):
                    ours.send((sys.path, self.detached))
                    ours.send(function)
                    ending = ours.recv()
                status = child.wait()
            except BaseException:
                _stop(child)
                raise
        return ending or _ending_of(status)


def report_ray_lost(reason: str) -> None:
    """Ends a supervised process at once: any further call into Ray could block for good."""
    if _parent:
        with suppress(OSError):
            _parent.send(_Ending(ray_lost=reason))
        os._exit(1)


def serve() -> None:
    """The child's entry point."""
    global _parent
    _parent = parent = Connection(int(sys.argv[2]))
    os.set_inheritable(parent.fileno(), False)
    ending = _Ending()
    try:
        _interrupt_only_once()
        path, detached = parent.recv()
        function = parent.recv()
        # Last, so that the program's modules are found but hide none of ours.
        sys.path += [entry for entry in path if entry not in sys.path]
        threading.Thread(target=_end_with, args=(parent, detached), daemon=True).start()
        function()
    except (InputError, OSError) as error:
        ending = _Ending(raised=error)
    except KeyboardInterrupt:
        ending = _Ending(crashed="The sweep's process was interrupted")
    except BaseException as error:
        ending = _Ending(crashed=f"The sweep's process failed with {type(error).__name__}")
        raise
    finally:
        with suppress(OSError):
            parent.send(ending)


def _ending_of(status: int) -> _Ending:
    """For a child that said nothing. Ray exits with a status of its own, or aborts."""
    if status < 0 and status != -signal.SIGABRT:
        hint = ", as when the machine runs out of memory" if status == -signal.SIGKILL else ""
        return _Ending(crashed=f"The sweep's process was killed by signal {-status}{hint}")
    return _Ending(ray_lost="The sweep lost its connection to Ray")


def _stop(child: subprocess.Popen[bytes]) -> None:
    """In good order, unless a second Ctrl-C comes."""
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


def _end_with(parent: Connection, detached: bool) -> None:
    with suppress(OSError):
        parent.poll(None)  # The parent sends nothing more, so this returns when it has gone.
    os.kill(os.getpid(), signal.SIGTERM if detached else signal.SIGKILL)
