"""Builds an image store. Ray Data maps our own decoder over blocks of the manifest."""

import io
import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image, UnidentifiedImageError

from pipelines.errors import InputError
from pipelines.images.decode import EXAMPLE_COLUMNS, picture
from pipelines.images.store import SKETCH_SIDE, ImageStore
from pipelines.storage import read_bytes
from pipelines.storage.cache import build_once

Work = Callable[[pa.Table], pa.Table]
MapBlocks = Callable[[Work, list[pa.Table]], Iterable[pa.Table]]

BLOCK_BYTES, BLOCK_ROWS = 32 * 2**20, 512
JPEG_QUALITY = 92
_DECODED = pa.schema(
    {
        "row": pa.int64(),
        "image": pa.binary(),
        "digest": pa.uint64(),
        "sketch": pa.binary(),
        "fault": pa.string(),
        "unopened": pa.string(),
    }
)


def on_ray_data(work: Work, blocks: list[pa.Table]) -> Iterator[pa.Table]:
    import ray.data

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    data: Any = ray.data.from_blocks(blocks)  # `from_arrow` would start a task to measure each.
    done = data.map_batches(work, batch_format="pyarrow", batch_size=None)
    yield from done.iter_batches(batch_format="pyarrow", batch_size=None)


def prepare(
    store: ImageStore, manifest: pa.Table, advance: Callable[[int], None], map_blocks: MapBlocks
) -> None:
    count, image_bytes = len(manifest), 3 * store.preprocessing.size**2
    # Small data is still cut into enough blocks to keep several CPUs busy to the end.
    size = store.shard_rows or max(1, min(BLOCK_ROWS, BLOCK_BYTES // image_bytes, count // 8))
    rows = manifest.select(EXAMPLE_COLUMNS).append_column("row", pa.array(np.arange(count)))
    work = partial(_write_shard if store.shard_rows else _decode_block, store)

    def write(folder: Path) -> None:
        blocks = [rows.take(np.arange(at, min(at + size, count))) for at in range(0, count, size)]
        folder.mkdir()
        done: Iterable[pa.Table] = map_blocks(work, blocks)
        if not store.shard_rows:
            done = _write_pixels(folder / "pixels.npy", done, count, store.preprocessing.size)
        _write_index(folder, done, count, advance)

    build_once(store.index, write, store.is_intact)


def _write_pixels(
    path: Path, blocks: Iterable[pa.Table], count: int, size: int
) -> Iterator[pa.Table]:
    # Plain writes instead of mmap, so that a full disk raises an error instead of SIGBUS.
    with path.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (count, size, size, 3)}
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        for block in blocks:
            for row, pixels in zip(block["row"].to_pylist(), block["image"], strict=True):
                file.seek(start + row * 3 * size**2)
                file.write(pixels.as_buffer())
            yield block
        file.flush()
        os.fsync(file.fileno())


def _write_index(
    folder: Path, blocks: Iterable[pa.Table], count: int, advance: Callable[[int], None]
) -> None:
    digests, faults = np.zeros(count, np.uint64), []
    sketches = np.zeros((count, 3 * SKETCH_SIDE**2), np.uint8)
    for block in blocks:
        # A read error may clear without any change to the file, so it must not be cached as a
        # fault.
        if unopened := block["unopened"].drop_null().to_pylist():
            raise InputError(f"{unopened[0]}. Every node must be able to read the images.")
        rows = block["row"].to_numpy()
        digests[rows] = block["digest"].to_numpy()
        sketch = np.frombuffer(b"".join(block["sketch"].to_pylist()), np.uint8)
        sketches[rows] = sketch.reshape(len(rows), -1)
        faults += [f for f in zip(rows.tolist(), block["fault"].to_pylist(), strict=True) if f[1]]
        advance(len(block))
    np.save(folder / "digests.npy", digests)
    np.save(folder / "sketches.npy", sketches)
    (folder / "faults.json").write_text(json.dumps(sorted(faults)))


def _write_shard(store: ImageStore, block: pa.Table) -> pa.Table:
    """Writes one shard. An existing shard is kept, so that an interrupted build resumes."""
    assert store.shard_rows
    shard = store.shard(block["row"][0].as_py() // store.shard_rows)
    summary = [name for name in _DECODED.names if name != "image"]
    if shard.exists():
        return pq.read_table(pa.BufferReader(shard.read_bytes()), columns=summary)
    decoded = _decode_block(store, block)
    if decoded["unopened"].null_count == len(decoded):
        build_once(
            shard, partial(pq.write_table, decoded, compression="none", use_dictionary=False)
        )
    return decoded.select(summary)


def _decode_block(store: ImageStore, block: pa.Table) -> pa.Table:
    return pa.Table.from_pylist([_decode(store, row) for row in block.to_pylist()], _DECODED)


def _decode(store: ImageStore, example: Mapping[str, Any]) -> dict[str, Any]:
    path, content, image = example["path"], b"", None
    row = {"row": example["row"]}
    try:
        content = read_bytes(path)
    except OSError as error:
        row["unopened"] = f"{path}: {error.strerror}"
    try:
        image = picture(content, example, store.preprocessing)
    except UnidentifiedImageError:
        heif = content[4:8] == b"ftyp" and "HEIC is not supported; export it as JPEG"
        row["fault"] = f"{path}: {(heif or 'not an image') if content else 'the file is empty'}"
    except MemoryError:
        raise
    except Exception as error:  # Decoders raise many types, and every bad file must be reported.
        row["fault"] = f"{path}: {error}"
    image = image or Image.new("RGB", (store.preprocessing.size,) * 2)
    digest = sha256(content)
    digest.update(repr((example["box"], example["frame"])).encode())
    return row | {
        "image": _encoded(image) if store.shard_rows else image.tobytes(),
        "digest": int.from_bytes(digest.digest()[:8]),
        "sketch": _sketch(image),
    }


def _sketch(image: Image.Image) -> bytes:
    cell = image.width // SKETCH_SIDE
    return image.reduce(cell, (0, 0, cell * SKETCH_SIDE, cell * SKETCH_SIDE)).tobytes()


def _encoded(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=JPEG_QUALITY, subsampling="4:4:4")
    return content.getvalue()
