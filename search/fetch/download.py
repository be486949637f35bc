"""A resumable download, which is verified before it is moved to its final name."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import requests

from pipelines.errors import InputError

TIMEOUT = 60
# Give up after this many attempts in a row that make no progress.
ATTEMPTS = 3


@dataclass(frozen=True)
class Remote:
    name: str
    url: str
    size: int
    checksum: str | None  # such as "md5:..."

    def matches(self, file: Path) -> bool:
        if not file.is_file() or file.stat().st_size != self.size:
            return False
        if self.checksum is None:
            return True
        algorithm, _, expected = self.checksum.partition(":")
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, algorithm).hexdigest() == expected


def download(remote: Remote, target: Path, show: Callable[[int], None]) -> None:
    """Resumes a partial download. `show` is called with the number of bytes received so far."""
    partial = target.with_name(f"{target.name}.part")
    partial.touch()
    furthest, failures = partial.stat().st_size, 0
    while partial.stat().st_size < remote.size:
        problem = "the file ended early"
        try:
            _continue(remote, partial, show)
        except requests.RequestException as error:
            problem = str(error)
        failures = 0 if partial.stat().st_size > furthest else failures + 1
        furthest = max(furthest, partial.stat().st_size)
        if failures >= ATTEMPTS:
            raise InputError(
                f"Could not download {remote.url}: {problem}\nRun it again to continue."
            )
    if not remote.matches(partial):
        partial.unlink()
        raise InputError(
            f"{remote.name} does not match its published size and checksum, and was discarded. "
            "Run it again to download it afresh."
        )
    partial.replace(target)


def _continue(remote: Remote, partial: Path, show: Callable[[int], None]) -> None:
    headers = {"Range": f"bytes={partial.stat().st_size}-", "Accept-Encoding": "identity"}
    with requests.get(remote.url, headers=headers, stream=True, timeout=TIMEOUT) as response:
        response.raise_for_status()
        with partial.open("ab" if response.status_code == 206 else "wb") as file:
            for chunk in response.iter_content(2**16):
                file.write(chunk)
                show(file.tell())
                if file.tell() > remote.size:
                    return
