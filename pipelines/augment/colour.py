"""PRIME's colour primitive: a random curve on each channel."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor

from pipelines.augment.transform import DrawnTransform, require, weighted_rows

# Summing sines for every entry of the table would cost more than a small image does. They are summed
# at a few nodes of each cell, and a polynomial fills in the rest. It errs by under 1e-4 of the
# curve's height while the highest frequency turns through no more than this angle in a cell.
CELL_NODES, CELL_RADIANS = 12, 9.2


class Colour(DrawnTransform):
    """Maps each channel's v to v + the sum of b_k sin(pi k v), with b_k ~ N(0, variance).

    k runs over `band` consecutive frequencies that start uniformly in 1..cutoff and end at cutoff.
    """

    def __init__(self, cutoff: int = 500, variance: float = 0.001, band: int = 20) -> None:
        super().__init__()
        require(cutoff >= 1, "cutoff", cutoff, "at least 1")
        require(variance >= 0, "variance", variance, "at least 0")
        require(band >= 1, "band", band, "at least 1")
        self.cutoff, self.variance, self.band = cutoff, variance, min(band, cutoff)
        # The curve is a table, read by linear interpolation, which errs by |f''| / (16 steps²).
        # This keeps that under 1/255 out to six standard deviations of f''.
        curvature = 6 * math.sqrt(self.band * variance) * (math.pi * cutoff) ** 2
        steps, cells = math.sqrt(255 * curvature / 16), math.pi * cutoff / CELL_RADIANS
        self.cell_steps = 16 * max(1, int(steps / cells / 16))  # whole vectors multiply faster
        self.cells = math.ceil(max(cells, steps / self.cell_steps))

    def draw(self, shape: Sequence[int]) -> tuple[Tensor, ...]:
        """The frequencies ``(B, band)`` and amplitudes ``(B, C, band)``, zero past the cutoff."""
        count, channels = shape[:2]
        frequencies = torch.randint(1, self.cutoff + 1, (count, 1)) + torch.arange(self.band)
        deviation = (frequencies <= self.cutoff) * math.sqrt(self.variance)
        amplitudes = torch.randn(count, channels, self.band).mul_(deviation[:, None])
        return frequencies.clamp_(max=self.cutoff), amplitudes

    def compute(self, images: Tensor, draws: Sequence[Tensor]) -> Tensor:
        frequencies, amplitudes = draws
        device, steps = images.device, self.cells * self.cell_steps
        values, sines, filling = _basis(self.cutoff, self.cells, self.cell_steps, device)
        rows = frequencies[:, None].expand_as(amplitudes).flatten(0, 1)
        curves = weighted_rows(sines, rows, amplitudes).add_(values)
        table = (curves.view(-1, CELL_NODES) @ filling).view(len(rows), -1)
        position = images.reshape(len(rows), -1).mul(steps).clamp_(0, steps)
        below = position.int().long()  # a CPU is slower to convert to int64 in one step
        mapped = table.gather(1, below).lerp_(table[:, 1:].gather(1, below), position.frac_())
        return mapped.clamp_(0, 1).view(images.shape)


@lru_cache(maxsize=4)
def _basis(cutoff: int, cells: int, cell_steps: int, device: torch.device) -> Sequence[Tensor]:
    """The nodes v, sin(pi k v) for k in 0..cutoff, and the map from a cell's nodes to its entries.

    The nodes are Chebyshev's. One more cell lies past v = 1, to interpolate towards.
    """
    count = partial(torch.arange, dtype=torch.float64)
    nodes = torch.cos(count(0.5, CELL_NODES) * (math.pi / CELL_NODES))
    values = (count(cells + 1)[:, None] + (1 + nodes) / 2).flatten() / cells
    sines = torch.outer(count(cutoff + 1) * math.pi, values).sin_()
    powers = partial(torch.linalg.vander, N=CELL_NODES)
    entries = powers(count(-1, cell_steps + 1) * 2 / cell_steps - 1)
    # A chord lies wholly on one side of its arc. Moving its ends by half the gap halves the error.
    entries = entries[1:-1] - entries.diff(2, 0) / 16
    parts = values, sines, torch.linalg.solve(powers(nodes).T, entries.T)
    return [part.to(device, torch.float32).contiguous() for part in parts]
