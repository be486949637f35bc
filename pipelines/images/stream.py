"""Streams batches from an encoded store, a few shards at a time."""

import io
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import pyarrow.parquet as pq
import torch
from PIL import Image
from torch import Tensor

from pipelines.images.store import ImageStore
from pipelines.resources import Resources

# A batch is drawn from this many shards. Each is already a random sample of the dataset.
WINDOW = 8
BATCHES_AHEAD = 4


class Shards:
    def __init__(self, store: ImageStore, resources: Resources) -> None:
        assert store.shard_rows
        self.store, self.resources, self.shard_rows = store, resources, store.shard_rows
        self._shard = lru_cache(maxsize=2 * WINDOW)(self._read)

    def arranged(self, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A permutation of the shuffled `rows` under which each shard is read only once."""
        shards = rows // self.shard_rows
        windows = random.permutation(shards.max() + 1) // WINDOW
        return np.argsort(windows[shards], kind="stable")

    def pixels(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """uint8 ``(B, S, S, 3)`` for each batch of rows. Threads decode ahead of the network."""
        ahead: deque[Future[Tensor]] = deque()
        with (
            ThreadPoolExecutor(self.resources.threads) as decoders,
            ThreadPoolExecutor(1) as reader,
        ):

            def gather(rows: list[int]) -> Tensor:
                files = [self._shard(r // self.shard_rows)[r % self.shard_rows] for r in rows]
                return torch.from_numpy(np.stack(list(decoders.map(_decoded, files))))

            for rows in batches:
                ahead.append(reader.submit(gather, rows.tolist()))
                if len(ahead) > BATCHES_AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _read(self, number: int) -> list[bytes]:
        with pq.ParquetFile(self.resources.local(self.store.shard(number))) as file:
            return file.read(["image"])["image"].to_pylist()


def _decoded(content: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(content), formats=["JPEG"]))
