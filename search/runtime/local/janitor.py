"""A small process that clears up after a driver that was killed.

Ray's agents outlive a killed driver by a minute, and its folder stays for good. This follows the
Ray processes that the driver starts, and ends them when its standard input closes.
"""

import select
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import psutil


@contextmanager
def janitor(scratch: Path) -> Iterator[None]:
    """Ray's processes are known by `scratch`, its private folder, on their command lines."""
    command = [sys.executable, "-P", __file__, str(scratch)]
    with Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True):
        yield


def _ray_processes(processes: Iterable[psutil.Process], scratch: str) -> Iterator[psutil.Process]:
    for process in processes:
        with suppress(psutil.Error):
            if any(f"={scratch}/" in argument for argument in process.cmdline()):
                yield from (process, *process.children(recursive=True))


def _watch(scratch: str) -> None:
    driver, known = psutil.Process().parent(), set[psutil.Process]()
    while driver and not select.select([sys.stdin], [], [], 1)[0]:
        with suppress(psutil.Error):
            known = {process for process in known if process.is_running()}
            known.update(_ray_processes(driver.children(), scratch))
    for process in known.union(_ray_processes(psutil.process_iter(), scratch)):
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    _watch(sys.argv[1])
