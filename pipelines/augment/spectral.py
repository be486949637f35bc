"""PRIME's spectral primitive: a random filter."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from pipelines.augment.transform import DrawnTransform, require, weighted_rows


class Spectral(DrawnTransform):
    """Convolves each image with its own kernel: the identity plus N(0, variance) on every weight."""

    def __init__(self, size: int = 3, variance: float = 0.01) -> None:
        super().__init__()
        require(size >= 1 and size % 2 == 1, "size", size, "odd and positive")
        require(variance >= 0, "variance", variance, "at least 0")
        self.size, self.variance = size, variance

    def draw(self, shape: Sequence[int]) -> tuple[Tensor, ...]:
        """The kernels ``(B, size, size)``."""
        kernels = torch.randn(shape[0], self.size, self.size).mul_(math.sqrt(self.variance))
        kernels[:, self.size // 2, self.size // 2] += 1
        return (kernels,)

    def compute(self, images: Tensor, draws: Sequence[Tensor]) -> Tensor:
        (kernels,) = draws
        count, channels, height, width = images.shape
        # Each output row is a weighted sum of shifted input rows, computed in one pass. A grouped
        # conv2d is slower on a CPU, and would choose an algorithm again for every batch size.
        padded = functional.pad(images, [self.size // 2] * 2 + [0, 0], mode="replicate")
        shifted = padded.unfold(3, width, 1).reshape(-1, width)
        rows = _source_rows(count * channels, height, self.size, images.device)
        weights = kernels.flatten(1)[:, None].expand(-1, channels * height, -1)
        return weighted_rows(shifted, rows, weights).clamp_(0, 1).view(images.shape)


def _source_rows(planes: int, height: int, size: int, device: torch.device) -> Tensor:
    """For each output row, the rows that the kernel's weights multiply: ``(planes * height, size²)``.

    They index a table that holds `size` horizontal shifts of every input row.
    """
    starts = torch.arange(0, planes * height * size, height * size, device=device)
    return (starts[:, None] + _rows_in_plane(height, size, device)).view(-1, size**2)


@lru_cache(maxsize=8)
def _rows_in_plane(height: int, size: int, device: torch.device) -> Tensor:
    flipped = torch.arange(size - 1, -1, -1)
    rows = (torch.arange(height)[:, None] + flipped - size // 2).clamp(0, height - 1)
    return (rows[..., None] * size + flipped).flatten().to(device)
