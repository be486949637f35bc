"""PRIME's colour primitive: a random curve on each channel."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor

from pipelines.augment.transform import DrawnTransform, require, weighted_rows

# Each curve becomes a lookup table with thousands of entries. Summing the sines for every entry would
# cost more than transforming a small image. So [0, 1] is cut into cells, the sines are summed at
# CELL_NODES points of each, and a polynomial through those points gives the cell's entries. Its error
# is under 1e-4 of the curve's height if the fastest sine advances at most CELL_RADIANS in a cell.
CELL_NODES, CELL_RADIANS = 12, 9.2


class Colour(DrawnTransform):
    """Maps each channel's v to v + the sum of b_k sin(pi k v), with b_k ~ N(0, variance).

    k runs over `band` consecutive frequencies. The first is uniform in 1..cutoff, and any above
    `cutoff` are left out.
    """

    def __init__(self, cutoff: int = 500, variance: float = 0.001, band: int = 20) -> None:
        super().__init__()
        require(cutoff >= 1, "cutoff", cutoff, "at least 1")
        require(variance >= 0, "variance", variance, "at least 0")
        require(band >= 1, "band", band, "at least 1")
        self.cutoff, self.variance, self.band = cutoff, variance, min(band, cutoff)
        # Linear interpolation in a table of `steps` entries has an error of |f''| / (16 steps²).
        # Choose `steps` to keep that under 1/255, for f'' up to six standard deviations.
        curvature = 6 * math.sqrt(self.band * variance) * (math.pi * cutoff) ** 2
        steps, cells = math.sqrt(255 * curvature / 16), math.pi * cutoff / CELL_RADIANS
        self.cell_steps = 16 * max(1, int(steps / cells / 16))  # a multiple of the SIMD width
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
        values, sines, interpolation = _basis(self.cutoff, self.cells, self.cell_steps, device)
        rows = frequencies[:, None].expand_as(amplitudes).flatten(0, 1)
        curves = weighted_rows(sines, rows, amplitudes).add_(values)
        table = (curves.view(-1, CELL_NODES) @ interpolation).view(len(rows), -1)
        position = images.reshape(len(rows), -1).mul(steps).clamp_(0, steps)
        below = position.int().long()  # a CPU is slower to convert to int64 in one step
        mapped = table.gather(1, below).lerp_(table[:, 1:].gather(1, below), position.frac_())
        return mapped.clamp_(0, 1).view(images.shape)


@lru_cache(maxsize=4)
def _basis(cutoff: int, cells: int, cell_steps: int, device: torch.device) -> Sequence[Tensor]:
    """The constants from which `Colour` builds its lookup tables.

    They are the Chebyshev nodes v of every cell, sin(pi k v) for k in 0..cutoff, and the matrix that
    maps a curve's values at a cell's nodes to that cell's table entries. An extra cell lies beyond
    v = 1, so that the last entry has a neighbour to interpolate with.
    """
    count = partial(torch.arange, dtype=torch.float64)
    nodes = torch.cos(count(0.5, CELL_NODES) * (math.pi / CELL_NODES))
    values = (count(cells + 1)[:, None] + (1 + nodes) / 2).flatten() / cells
    sines = torch.outer(count(cutoff + 1) * math.pi, values).sin_()
    powers = partial(torch.linalg.vander, N=CELL_NODES)
    entries = powers(count(-1, cell_steps + 1) * 2 / cell_steps - 1)
    # Between two entries, linear interpolation errs to one side only. Shifting the entries by half
    # of the largest error centres it, which halves it.
    entries = entries[1:-1] - entries.diff(2, 0) / 16
    parts = values, sines, torch.linalg.solve(powers(nodes).T, entries.T)
    return [part.to(device, torch.float32).contiguous() for part in parts]
