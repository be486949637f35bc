"""The cache of build results, and each node's size-limited cache of remote files."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

from pipelines.keys import key_of
from pipelines.storage.files import lock_for, replacing
from pipelines.storage.location import Location

# The folders that augtune owns in a cache directory. Only `node` has a size limit.
SECTIONS = ("stores", "features", "sources", "annotations", "rendered", "node")
DEFAULT_NODE_BYTES = 50 * 10**9
# A file that was asked for this recently may not have been opened yet, so it is not evicted.
_IN_USE_SECONDS = 10
# A bucket cannot rename a folder atomically, so this file is written last to mark it complete.
_COMPLETE_MARKER = ".whole"


def default_cache() -> Location:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Location(os.environ.get("AUGTUNE_CACHE") or base / "augtune")


def is_whole(target: Location) -> bool:
    return target.is_file() or (target / _COMPLETE_MARKER if target.is_remote else target).exists()


@contextmanager
def writing(target: Location) -> Iterator[Path]:
    """Yields a path on this machine to write a file or folder at, which then becomes `target`."""
    if not target.is_remote:
        with replacing(Path(target)) as draft:
            yield draft
        return
    _node_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".upload-", dir=_node_folder()) as folder:
        yield (draft := Path(folder, target.name))
        target.upload(draft)
        if draft.is_dir():
            (target / _COMPLETE_MARKER).write_bytes(b"")


def building(target: Location) -> AbstractContextManager[object]:
    """Locks out other builders. A bucket has no lock, so builders there write the same content."""
    return nullcontext() if target.is_remote else lock_for(Path(target))


def build_once(
    target: Location, build: Callable[[Path], object], is_intact: Callable[[], bool] = lambda: True
) -> Location:
    """Calls `build` to write `target` unless it exists. Safe for concurrent processes.

    A folder that exists is built again if `is_intact` finds that it has lost a file.
    """
    if not (is_whole(target) and is_intact()):
        with building(target):
            if is_whole(target):
                if is_intact():
                    return target
                (target / _COMPLETE_MARKER if target.is_remote else target).remove()
            with writing(target) as draft:
                build(draft)
    return target


def local_path(file: Location, limit: int | None = None) -> Path:
    """A local path for `file`, to be opened promptly, since a cached copy can be evicted.

    A remote file is copied to the node. With a `limit`, so is a file in a shared folder.
    """
    if not file.is_remote and limit is None:
        return Path(file)
    state = file.state()
    name = key_of(file.uri, state) + file.suffix
    return cached_on_node(name, file.download, state.size, limit)


def cached_on_node(
    name: str, build: Callable[[Path], object], size: int, limit: int | None
) -> Path:
    """Builds a file or folder of about `size` bytes in the node's cache, unless it is there.

    The least recently used entries are evicted to make room.
    """
    target = _node_folder() / name

    def make(draft: Path) -> None:
        _evict((DEFAULT_NODE_BYTES if limit is None else limit) - size)
        build(draft)

    with suppress(FileNotFoundError):
        os.utime(target)
    return Path(build_once(Location(target), make))


def _node_folder() -> Path:
    cache = default_cache()
    return (Path.home() / ".cache/augtune" if cache.is_remote else Path(cache)) / "node"


def _evict(room: int) -> None:
    kept = []
    for path in _node_folder().iterdir():
        with suppress(FileNotFoundError):
            used = path.stat().st_mtime
            # A hidden entry is a lock, or a draft in progress or left by a killed process.
            if not path.name.startswith(".") or time.time() - used > 24 * 3600:
                kept.append((used, Location(path).size(), path))
    total = sum(size for _, size, _ in kept)
    for used, size, path in sorted(kept):
        if total > room and time.time() - used > _IN_USE_SECONDS:
            Location(path).remove()
            total -= size
