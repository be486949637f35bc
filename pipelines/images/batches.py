"""Turns stored images into batches on a device, without a DataLoader or a synchronisation."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from pipelines.images.store import ImageStore
from pipelines.images.stream import Shards
from pipelines.resources import Resources

# A dataset is kept on the GPU if it takes at most this fraction of the run's GPU memory.
RESIDENT_SHARE = 0.3


@dataclass(frozen=True)
class Images:
    """A dataset's uint8 pixels ``(N, S, S, 3)``, kept on `device`, in host memory or in shards."""

    pixels: Tensor | Shards
    device: torch.device

    @classmethod
    def place(cls, pixels: np.ndarray, device: torch.device, room: float) -> "Images":
        """Keeps `pixels` on the device if they fit into `room` bytes."""
        held = torch.from_numpy(pixels)
        return cls(held.to(device) if pixels.nbytes <= room else held, device)

    def __len__(self) -> int:
        assert isinstance(self.pixels, Tensor), "only a source dataset is kept in shards"
        return len(self.pixels)

    def in_reading_order(
        self, order: np.ndarray, rows: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """Rearranges `order`, which indexes `rows`, so that each shard is read once an epoch."""
        if isinstance(self.pixels, Tensor):
            return order
        return order.ravel()[self.pixels.arranged(rows[order.ravel()], random)].reshape(order.shape)

    def batches(self, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        """For each CPU tensor of row numbers, channels-last floats ``(B, 3, S, S)`` in [0, 1]."""
        held = self.pixels
        if isinstance(held, Tensor):
            stream = (held.index_select(0, b.to(held.device, non_blocking=True)) for b in batches)
        for pixels in stream if isinstance(held, Tensor) else held.pixels(batches):
            if pixels.is_cpu and self.device.type == "cuda":
                pixels = pixels.pin_memory()
            yield pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2).float().div_(255)


@lru_cache(maxsize=1)
def images_of(store: ImageStore, device: torch.device, resources: Resources) -> Images:
    """Cached, so that a worker's next run on the same store starts without a copy."""
    if store.shard_rows:
        return Images(Shards(store, resources), device)
    room = 0.0
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        room = RESIDENT_SHARE * min(free, total * resources.gpu_share)
    return Images.place(store.pixels(resources.node_cache_bytes), device, room)


def epoch_order(
    labels: np.ndarray, batch_size: int, balanced: bool, random: np.random.Generator
) -> np.ndarray:
    """Indices into `labels` ``(steps, batch)``: about one pass, in batches that are all full.

    With `balanced`, every class appears equally often. This has the effect of sampling with weights
    inverse to class size, without the variance of drawing with replacement.
    """
    batch_size = min(batch_size, len(labels))
    total = round(len(labels) / batch_size) * batch_size
    pools = [np.arange(len(labels))]
    if balanced:
        pools = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
        pools = [pool for pool in pools if len(pool)]
    each = -(-total // len(pools))
    drawn = np.concatenate([np.resize(random.permutation(pool), each) for pool in pools])
    return random.permutation(drawn)[:total].reshape(-1, batch_size)
