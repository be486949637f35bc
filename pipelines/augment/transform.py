"""Base classes and shared operations for batched augmentations."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

# Each CPU thread works on about this many values at a time, so that they stay in its cache.
CPU_CHUNK_VALUES = 500_000


class BatchTransform(nn.Module):
    """Validates a batch and transforms it in float32, whatever its dtype and even under autocast."""

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or not images.is_floating_point():
            raise ValueError(
                f"{type(self).__name__} takes a float batch (B, C, H, W) in [0, 1], "
                f"got {images.dtype} of shape {tuple(images.shape)}"
            )
        if not len(images):
            return images.clone()
        with torch.no_grad(), torch.autocast("cuda" if images.is_cuda else "cpu", enabled=False):
            return self.transform(images.float()).to(images.dtype)

    def transform(self, images: Tensor) -> Tensor:
        raise NotImplementedError


class DrawnTransform(BatchTransform, ABC):
    """A random transform in two steps: `draw` samples its parameters, and `compute` applies them.

    `compute` is a pure function, so a test can compare it with the transform's formula.
    """

    @abstractmethod
    def draw(self, shape: Sequence[int]) -> tuple[Tensor, ...]:
        """Random parameters for a batch of this shape: CPU tensors with one row for each image."""

    @abstractmethod
    def compute(self, images: Tensor, draws: Sequence[Tensor]) -> Tensor:
        """Applies the parameters `draws`, already on the images' device, and returns a new batch."""

    def transform(self, images: Tensor) -> Tensor:
        return self.compute(images, to_device(self.draw(images.shape), images.device))


def to_device(tensors: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Queues copies of CPU tensors. A copy to a GPU is asynchronous only from pinned memory."""
    if device.type == "cuda":
        tensors = [tensor.contiguous().pin_memory() for tensor in tensors]
    return [tensor.to(device, non_blocking=True) for tensor in tensors]


def chunk_size(images: Tensor | Sequence[Tensor], copies: int = 1) -> int:
    """How many images fit the CPU's cache, with `copies` of each. On a GPU, the whole batch."""
    if not images[0].is_cpu:
        return len(images)
    return max(1, CPU_CHUNK_VALUES * torch.get_num_threads() // (copies * images[0].numel()))


def weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Row i of the result is the sum over j of ``weights[i, j] * table[rows[i, j]]``."""
    weights = weights.reshape(rows.shape)
    return functional.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")


def require(holds: bool, name: str, value: object, rule: str) -> None:
    if not holds:
        raise ValueError(f"{name} must be {rule}, got {value!r}")
