"""Atomic writes and file locks on the local filesystem."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields a hidden path to write a file or folder at, and then renames it to `target`.

    A target has one writer at a time, so the name is fixed, and what a killed writer left is
    overwritten instead of piling up.
    """
    draft = target.with_name(f".{target.name}.draft")
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove(draft)
    try:
        yield draft
        if draft.is_file():
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(target)
    finally:
        _remove(draft)


def lock_for(target: Path) -> FileLock:
    """A lock that the system releases when its holder dies."""
    target.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(target.with_name(f".{target.name}.lock"))


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
