"""The image store: each example is decoded once, into a memory-mapped file or into shards."""

import io
import json
import math
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal

import numpy as np
import pyarrow as pa

from pipelines.errors import InputError, listing
from pipelines.keys import key_of
from pipelines.settings import Preprocessing
from pipelines.storage import Location, State, states_of
from pipelines.storage.cache import is_whole, local_path

Form = Literal["decoded", "encoded"]

# Increase this when the decoder's output changes, so that older stores are not reused.
DECODER_VERSION = 1
SHARD_ROWS = 1024
SKETCH_SIDE = 4
_KEY_ROWS = 8192
_NPY_HEADER_BYTES = 128


@dataclass(frozen=True)
class ImageStore:
    """A decoded store is one `pixels.npy`. An encoded one is JPEGs, `shard_rows` to a shard."""

    folder: Location
    preprocessing: Preprocessing
    shard_rows: int | None = None

    @classmethod
    def of(
        cls,
        manifest: pa.Table,
        preprocessing: Preprocessing,
        cache: Location,
        form: Form = "decoded",
    ) -> "ImageStore":
        """The store for these files in their current state. It may not have been built yet."""
        boxed = manifest["box"].null_count < len(manifest)
        preprocessing = preprocessing if boxed else preprocessing.model_copy(update={"margin": 0.0})
        shard_rows = SHARD_ROWS if form == "encoded" else None
        key = key_of(DECODER_VERSION, preprocessing.model_dump(), shard_rows, _files_key(manifest))
        return cls(cache / "stores" / key, preprocessing, shard_rows)

    @property
    def index(self) -> Location:
        """The folder that is written last. For a decoded store, this is the store's own folder."""
        return self.folder / "index" if self.shard_rows else self.folder

    def exists(self) -> bool:
        return is_whole(self.index) and self.is_intact()

    def is_intact(self) -> bool:
        """Whether every file is there, and every array has its full length.

        Version 0.1.0 could mark a store in a bucket as complete after an upload had failed.
        """
        sizes, index = self.folder.file_sizes(), "index/" if self.shard_rows else ""
        count = (sizes.get(f"{index}digests.npy", 0) - _NPY_HEADER_BYTES) // 8
        least = {
            f"{index}sketches.npy": _NPY_HEADER_BYTES + count * 3 * SKETCH_SIDE**2,
            f"{index}faults.json": len("[]"),
        }
        if self.shard_rows:
            least |= {self.shard(n).name: 1 for n in range(math.ceil(count / self.shard_rows))}
        else:
            least["pixels.npy"] = _NPY_HEADER_BYTES + count * 3 * self.preprocessing.size**2
        return count > 0 and all(sizes.get(name, 0) >= size for name, size in least.items())

    def pixels(self, node_cache_bytes: int | None = None) -> np.ndarray:
        """uint8 ``(N, S, S, 3)``, a row per row of the manifest, shared through the page cache."""
        return np.load(local_path(self.folder / "pixels.npy", node_cache_bytes), mmap_mode="c")

    def shard(self, number: int) -> Location:
        return self.folder / f"shard-{number:06}.parquet"

    def digests(self) -> np.ndarray:
        """A uint64 per example, from its file's bytes and its box."""
        return np.load(io.BytesIO((self.index / "digests.npy").read_bytes()))

    def sketches(self) -> np.ndarray:
        """uint8 ``(N, 48)``: each picture at 4 by 4 pixels."""
        return np.load(io.BytesIO((self.index / "sketches.npy").read_bytes()))

    def faults(self) -> dict[int, str]:
        """The error message for each row that could not be decoded. Its stored image is black."""
        return dict(json.loads((self.index / "faults.json").read_bytes()))


def _files_key(manifest: pa.Table) -> str:
    digest, listed = sha256(), dict[str, State]()
    for start in range(0, len(manifest), _KEY_ROWS):
        rows = manifest.slice(start, _KEY_ROWS)
        paths = rows["path"].to_pylist()
        try:
            digest.update(np.array(list(states_of(paths, listed)), np.int64).tobytes())
        except (FileNotFoundError, NotADirectoryError):
            named = dict.fromkeys(manifest["path"].to_pylist())
            missing = [path for path in named if path not in listed and not Location(path).exists()]
            raise InputError(
                f"{len(missing):,} of {len(named):,} images are missing:{listing(missing, 200)}"
            ) from None
        digest.update("\0".join(paths).encode())
        for column in (rows[name].combine_chunks() for name in ("box", "frame", "shift")):
            digest.update(column.is_null().to_numpy(zero_copy_only=False).tobytes())
            digest.update(column.flatten().to_numpy().tobytes())
        if rows["corruption"].null_count < len(rows):
            digest.update(json.dumps(rows["corruption"].to_pylist()).encode())
    return digest.hexdigest()
