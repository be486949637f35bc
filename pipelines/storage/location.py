"""A file or folder on this machine, on S3 or on GCS, through pyarrow's filesystems."""

import errno
import io
import os
import posixpath
import re
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple, TypeVar

import pyarrow as pa
from pyarrow import fs
from tenacity import Retrying, retry_if_exception, wait_exponential

from pipelines.errors import InputError
from pipelines.storage.files import replacing

T = TypeVar("T")

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://([^/]*)(.*)", re.DOTALL)
_SCHEMES = {"s3": "s3", "gs": "gs", "gcs": "gs"}
# How long to retry a bucket that has responded before. One that never has gets one attempt.
OUTAGE_SECONDS = 300
# Google's client also retries within each attempt, for 15 minutes by default. This limits that.
GCS_ATTEMPT_SECONDS = 5
_PERMANENT_ERRORS = re.compile("ACCESS_DENIED|NO_SUCH_BUCKET|PERMISSION_DENIED|Not a regular file")
_PERMANENT_CODES = (errno.ENOENT, errno.EACCES, errno.EINVAL, errno.ENOSPC, errno.EDQUOT)
_CHUNK_BYTES, _UPLOAD_THREADS = 2**25, 8
_reached_buckets: set[str] = set()


class Entry(NamedTuple):
    name: str
    path: str
    is_dir: bool


class State(NamedTuple):
    """Changes with any edit. `changed_ns` (ctime) catches edits that restore the mtime."""

    size: int
    modified_ns: int
    changed_ns: int = 0


def is_remote(location: str) -> bool:
    return bool(_URI.match(location))


@dataclass(frozen=True, order=True, init=False)
class Location:
    """An absolute path or a URI. Files are written atomically."""

    uri: str

    def __init__(self, location: "str | os.PathLike[str]") -> None:
        text = location.uri if isinstance(location, Location) else os.fspath(location)
        match = _URI.match(text)
        uri = _validated_uri(*match.groups()) if match else str(Path(text).expanduser().absolute())
        object.__setattr__(self, "uri", uri)

    def __str__(self) -> str:
        return self.uri

    def __fspath__(self) -> str:
        if self.is_remote:
            raise TypeError(f"{self} is not on this machine")
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        return Location(posixpath.join(self.uri, name))

    @property
    def is_remote(self) -> bool:
        return is_remote(self.uri)

    @property
    def name(self) -> str:
        return PurePosixPath(self.uri).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.uri).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.uri).suffix.lower()

    @property
    def parent(self) -> "Location":
        is_bucket = self.is_remote and self.uri.count("/") == 2
        return self if is_bucket else Location(posixpath.dirname(self.uri))

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this folder or lies in it."""
        return PurePosixPath(other.uri).is_relative_to(self.uri)

    def exists(self) -> bool:
        return self._info().type != fs.FileType.NotFound

    def is_file(self) -> bool:
        return self._info().type == fs.FileType.File

    def is_dir(self) -> bool:
        return self._info().type == fs.FileType.Directory

    def state(self) -> State:
        return next(states_of([self.uri]))

    def entries(self) -> list[Entry]:
        """This folder's direct children, unordered. Empty if the folder does not exist."""
        if self.is_remote:
            kinds: dict[str, bool] = {}
            # On GCS, pyarrow lists a folder only if it has a marker object, which most tools do
            # not write (apache/arrow 35993). The paths of the files below show every folder.
            for info in self._listing(recursive=self.uri.startswith("gs://")):
                name, slash, _ = self._relative(info).partition("/")
                kinds[name] = kinds.get(name, False) or bool(slash) or not info.is_file
            return [Entry(name, f"{self}/{name}", kinds[name]) for name in kinds if name]
        try:
            with os.scandir(self) as found:
                return [Entry(entry.name, entry.path, entry.is_dir()) for entry in found]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def file_sizes(self) -> dict[str, int]:
        """The size in bytes of every file at any depth, by its path relative to this folder."""
        return {self._relative(i): i.size for i in self._listing(recursive=True) if i.is_file}

    def size(self) -> int:
        """The size in bytes of this file, or the total of the files in this folder."""
        infos = [self._info()] if self.is_file() else self._listing(recursive=True)
        return sum(info.size for info in infos if info.is_file)

    def read_bytes(self) -> bytes:
        if not self.is_remote:
            return read_bytes(self.uri)
        self._call(partial(_receive, content := io.BytesIO()))
        return content.getvalue()

    def write_bytes(self, content: bytes) -> None:
        if not self.is_remote:
            with replacing(Path(self)) as draft:
                draft.write_bytes(content)
            return
        self._send({"": lambda: pa.py_buffer(content)})

    def upload(self, source: Path) -> None:
        """Copies a file or a folder from this machine to this remote place."""
        if source.is_dir():
            files = {f"/{name}": source / name for name in Location(source).file_sizes()}
        else:
            files = {"": source}
        self._send({name: partial(_mapped, file) for name, file in files.items()})

    def download(self, target: Path) -> None:
        """Copies this file to this machine."""
        with replacing(target) as draft:
            if self.is_remote:
                with draft.open("wb") as file:
                    self._call(partial(_receive, file))
            else:
                shutil.copyfile(self, draft)

    def remove(self) -> None:
        """Deletes this file or whole folder, if it exists."""
        try:
            if self.is_dir():
                self._call(lambda system, path: system.delete_dir(path))
            elif self.exists():
                self._call(lambda system, path: system.delete_file(path))
        except FileNotFoundError:
            pass

    def _info(self) -> fs.FileInfo:
        return self._call(lambda system, path: system.get_file_info(path))

    def _listing(self, recursive: bool = False) -> list[fs.FileInfo]:
        return self._call(
            lambda system, path: system.get_file_info(fs.FileSelector(path, True, recursive))
        )

    def _relative(self, info: fs.FileInfo) -> str:
        folder = self.uri.partition("://")[2] if self.is_remote else self.uri
        return info.path.removeprefix(folder).lstrip("/")

    def _send(self, contents: dict[str, Callable[[], pa.Buffer]]) -> None:
        """Writes each content at this path plus its key. A retry sends only those that failed."""
        unsent = dict(contents)

        def send(system: fs.FileSystem, path: str, name: str) -> None:
            _write(system, path + name, contents[name]())
            del unsent[name]

        def send_all(system: fs.FileSystem, path: str) -> None:
            # Upload from other threads: Ctrl-C in this one would close a stream and store a partial
            # file.
            with ThreadPoolExecutor(_UPLOAD_THREADS) as threads:
                list(threads.map(partial(send, system, path), list(unsent)))

        self._call(send_all)

    def _call(self, action: Callable[[fs.FileSystem, str], T]) -> T:
        if not self.is_remote:
            return action(fs.LocalFileSystem(), self.uri)
        scheme, _, path = self.uri.partition("://")
        root = f"{scheme}://{path.partition('/')[0]}"
        # The outage is timed from the first failure, because a long transfer may precede it.
        outage_start = cache(time.monotonic)
        retrying = Retrying(
            retry=retry_if_exception(
                lambda error: root in _reached_buckets and _is_transient(error)
            ),
            stop=lambda _: outage_start() + OUTAGE_SECONDS <= time.monotonic(),
            wait=wait_exponential(0.4, max=5),
            reraise=True,
        )
        try:
            answer = retrying(lambda: action(_filesystem(root), path))
        except FileNotFoundError:
            raise _missing(self.uri) from None
        except (OSError, pa.ArrowException) as error:
            raise OSError(getattr(error, "errno", None), str(error), self.uri) from None
        _reached_buckets.add(root)
        return answer


def read_bytes(location: str) -> bytes:
    """Fast read for a manifest's paths, which are already absolute and whose files do not change."""
    if not is_remote(location):
        with open(location, "rb") as file:  # noqa: PTH123 (a Path costs as much as a small read)
            return file.read()

    def read(system: fs.FileSystem, path: str) -> bytes:
        with _open(system, path) as file:
            return file.read()

    return Location(location)._call(read)


def states_of(locations: list[str], listed: dict[str, State] | None = None) -> Iterator[State]:
    """Each file's state. With `listed`, a cache shared by calls, a remote folder is listed once."""
    for location in locations:
        if not is_remote(location):
            stat = os.stat(location)  # noqa: PTH116 (a Path per file would triple the time)
            yield State(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            continue
        known = {} if listed is None else listed
        if location not in known:
            place, scheme = Location(location), location.partition("://")[0]
            for info in [place._info()] if listed is None else place.parent._listing():
                if info.is_file:
                    known[f"{scheme}://{info.path}"] = State(info.size, info.mtime_ns)
        if location not in known:
            raise _missing(location)
        yield known[location]


def _missing(location: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), location)


def _validated_uri(scheme: str, bucket: str, path: str) -> str:
    if scheme.lower() not in _SCHEMES:
        raise InputError(f"{scheme}:// is not supported. Give a path, s3://... or gs://...")
    # A secret key may hold a slash, which leaves only its start, after a colon, in the bucket.
    if not re.fullmatch(r"[\w.-]+", bucket) or re.search(r"\?\w+=", path):
        raise InputError(
            f"A location on {scheme}:// may contain only a bucket and a path. Give credentials "
            "and options through the environment, as in AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL."
        )
    return (
        f"{_SCHEMES[scheme.lower()]}://{bucket}{posixpath.normpath('/' + path.lstrip('/'))}".rstrip(
            "/"
        )
    )


def _is_transient(error: BaseException) -> bool:
    # pyarrow gives some of GCS's transient errors, such as an exceeded quota, its own types.
    return (
        isinstance(error, OSError | pa.ArrowException)
        and not isinstance(error, pa.ArrowInvalid)
        and getattr(error, "errno", None) not in _PERMANENT_CODES
        and not _PERMANENT_ERRORS.search(str(error))
    )


def _filesystem(root: str) -> fs.FileSystem:
    if root.startswith("gs://"):
        return _gcs(os.environ.get("STORAGE_EMULATOR_HOST"))
    return _s3(root, os.environ.get("AWS_ENDPOINT_URL"))


@cache
def _s3(root: str, _endpoint: str | None) -> fs.FileSystem:
    return fs.FileSystem.from_uri(root)[0]


@cache
def _gcs(emulator: str | None) -> fs.FileSystem:
    limit = timedelta(seconds=GCS_ATTEMPT_SECONDS)
    if not emulator:
        return fs.GcsFileSystem(retry_time_limit=limit)
    scheme, _, host = emulator.rstrip("/").rpartition("://")
    return fs.GcsFileSystem(
        anonymous=True, scheme=scheme or "http", endpoint_override=host, retry_time_limit=limit
    )


def _mapped(file: Path) -> pa.Buffer:
    """Memory-maps a file. pyarrow cannot abort an upload, so a failed read would store part of it."""
    with pa.memory_map(str(file)) as content:
        return content.read_buffer()


def _write(system: fs.FileSystem, path: str, content: pa.Buffer) -> None:
    """Uploads `content`.

    A bucket stores the file when the stream closes, and `fs.copy_files` would ignore an error then.
    """
    with system.open_output_stream(path, compression=None) as stream:
        for start in range(0, content.size, _CHUNK_BYTES):
            if start and system.type_name == "s3":
                stream.flush()  # Otherwise the queued parts would fill the memory.
            stream.write(content[start : start + _CHUNK_BYTES])


def _open(system: fs.FileSystem, path: str) -> pa.NativeFile:
    if system.type_name == "gcs":  # A file with random access would connect while it holds the GIL.
        return system.open_input_stream(path, compression=None)
    return system.open_input_file(path)


def _receive(target: BinaryIO, system: fs.FileSystem, path: str) -> None:
    target.seek(0)
    target.truncate()
    with _open(system, path) as file:
        shutil.copyfileobj(file, target, _CHUNK_BYTES)
        if system.type_name == "s3":
            # The size and each chunk are separate requests, and the file may be replaced between
            # them.
            with _open(system, path) as now:
                if (target.tell(), file.metadata()) != (now.size(), now.metadata()):
                    raise OSError(errno.EIO, "the file changed while it was being read")
