"""Reads tensors from the PyTorch checkpoints that `torch.load(weights_only=True)` refuses.

These are files in the format used before PyTorch 1.6, and files with pickled objects beside the
weights. Only the requested values are read, and they never take more memory than the file.
"""

import io
import math
import mmap
import zipfile
from collections.abc import Callable
from functools import cache
from typing import IO, Any, cast

import torch
from torch import Tensor

from pipelines.models.files.restricted_pickle import (
    CheckpointError,
    PickleReader,
    StoredTensor,
    cut_short,
    damaged,
    is_count,
    is_name,
)

_MAGIC_NUMBER, _FORMAT_VERSION = 0x1950A86A20F9469CFC6C, 1001
_MAX_DIMENSIONS = 64
# An expanded tensor repeats its values, so a tiny file could claim terabytes of them.
_MAX_EXPANDED_ELEMENTS = 2**24


class Checkpoint:
    """`content` is the saved object, with a `StoredTensor` in place of each tensor."""

    def __init__(self, content: Any, read_storage: Callable[[str], bytearray]) -> None:
        self.content = content
        self._read_storage = cache(read_storage)

    def tensor(self, stored: StoredTensor) -> Tensor:
        """Loads a tensor on the CPU, wherever it was saved from. Shared storage stays shared."""
        storage, size = stored.storage, stored.dtype.itemsize
        length = storage.length * storage.dtype.itemsize // size
        offset, shape, strides = _checked_layout(stored, length)
        if 0 in shape:
            return torch.empty(shape, dtype=stored.dtype)
        values = torch.frombuffer(
            self._read_storage(storage.key),
            dtype=stored.dtype,
            count=length,
            offset=storage.start * storage.dtype.itemsize,
        )
        return values.as_strided(shape, strides, offset)


def is_legacy(start: bytes) -> bool:
    """Whether a file with these first bytes is in the format used before PyTorch 1.6."""
    return _MAGIC_NUMBER.to_bytes(10, "little") in start[:24]


def read_legacy(file: IO[bytes]) -> Checkpoint:
    """The file is five pickles, and then each storage: its length in 8 bytes, and its values."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        reader = PickleReader(cast(IO[bytes], mapped))
        if (reader.read(), reader.read()) != (_MAGIC_NUMBER, _FORMAT_VERSION):
            raise damaged("its header is not valid")
        reader.read()  # Describes the machine that saved it. Values are little-endian on any.
        content, keys = reader.read(), reader.read()
        position, end = mapped.tell(), len(mapped)
    if not isinstance(keys, list) or not all(map(is_name, keys)):
        raise damaged("its list of storages is not valid")
    if len(keys) != len(reader.storages) or set(keys) != set(reader.storages):
        raise damaged("its list of storages does not match its tensors")
    extents = {}
    for key in keys:
        storage = reader.storages[key]
        file.seek(position)
        header, size = file.read(8), storage.length * storage.dtype.itemsize
        if len(header) == 8 and int.from_bytes(header, "little") != storage.length:
            raise damaged("a storage is not of the size that its tensors give")
        extents[key] = position + 8, size
        position += 8 + size
        if position > end:
            raise cut_short()

    def read_storage(key: str) -> bytearray:
        start, size = extents[key]
        file.seek(start)
        return _read_exactly(file, size)

    return Checkpoint(content, read_storage)


def read_zip(archive: zipfile.ZipFile) -> Checkpoint:
    """The archive has one folder, with the pickle in `data.pkl` and each storage under `data/`."""
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries.values()):
        raise CheckpointError(
            "was compressed after torch.save wrote it, and holds more than tensors. "
            "Use the original file."
        )
    if sum(max(e.file_size, e.compress_size) for e in entries.values()) > archive.start_dir:
        raise damaged("its parts are larger than the file")

    def read(name: str) -> bytearray:
        try:
            with archive.open(entries[name]) as part:
                return _read_exactly(part, entries[name].file_size)
        except (KeyError, ValueError, RuntimeError, EOFError, OSError, zipfile.BadZipFile):
            raise damaged(f"its part {name!r} is missing or corrupt") from None

    if "byteorder" in entries and read("byteorder") != b"little":
        raise CheckpointError(
            "was saved on a big-endian machine, and holds more than tensors. "
            "Save the network's state_dict() alone."
        )
    reader = PickleReader(io.BytesIO(read("data.pkl")))

    def read_storage(key: str) -> bytearray:
        values, storage = read(f"data/{key}"), reader.storages[key]
        if len(values) != storage.length * storage.dtype.itemsize:
            raise damaged("a storage is not of the size that its tensors give")
        return values

    return Checkpoint(reader.read(), read_storage)


def _read_exactly(file: IO[bytes], size: int) -> bytearray:
    values = bytearray(size)
    if cast(io.BufferedIOBase, file).readinto(values) != size:
        raise cut_short()
    return values


def _checked_layout(
    stored: StoredTensor, length: int
) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """The offset, shape and strides, checked to stay within a storage of `length` elements."""
    offset, shape, strides = stored.offset, stored.shape, stored.strides
    if not (
        isinstance(offset, int)
        and isinstance(shape, tuple)
        and isinstance(strides, tuple)
        and len(shape) == len(strides) <= _MAX_DIMENSIONS
        and all(map(is_count, (offset, *shape, *strides)))
    ):
        raise damaged("a tensor's shape, strides or offset are not valid")
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if 0 not in shape and last >= length:
        raise damaged("a tensor reaches outside its storage")
    if math.prod(size or 1 for size in shape) > max(length, _MAX_EXPANDED_ELEMENTS):
        raise damaged("a tensor claims far more values than are stored for it")
    return offset, shape, strides
