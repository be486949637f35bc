"""PRIME's spatial primitive: a smooth random warp."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from pipelines.augment.transform import DrawnTransform, require


class Spatial(DrawnTransform):
    """Moves the pixel at (u, v) in [0, 1]² by a sum of C_ij sin(pi i u) sin(pi j v) on each axis.

    The sum runs over r = sqrt(i² + j²) < cutoff + 1/2, with C_ij ~ N(0, s / r²). The variance s is
    drawn uniformly for each image. At its lowest, pixels move by about half a pixel. At its highest,
    the warp is the strongest that does not fold the image over itself.
    """

    def __init__(self, cutoff: int = 10) -> None:
        super().__init__()
        require(cutoff >= 2, "cutoff", cutoff, "at least 2")
        self.cutoff = cutoff

    def draw(self, shape: Sequence[int]) -> tuple[Tensor, ...]:
        """The coefficients ``(B, 2, i, j)``: the horizontal field, then the vertical one."""
        count, cutoff = shape[0], self.cutoff
        low = 1 / (math.pi * min(shape[2:]) ** 2 * math.log(cutoff))
        high = max(low, 4 / (math.pi**3 * cutoff**2 * math.log(cutoff)))
        deviation = torch.empty(count, 1, 1, 1).uniform_(low, high).sqrt_()
        return (torch.randn(count, 2, cutoff, cutoff).mul_(deviation).mul_(_spectrum(cutoff)),)

    def compute(self, images: Tensor, draws: Sequence[Tensor]) -> Tensor:
        (coefficients,) = draws
        count, _, height, width = images.shape
        rows, columns, identity = _basis(height, width, self.cutoff, images.device)
        # The second product writes the whole grid, already in grid_sample's (H, W, 2) layout.
        modes = coefficients.permute(0, 3, 1, 2).flatten(2) @ columns
        grid = rows @ torch.cat([modes, identity.expand(count, -1, -1)], 1)
        return functional.grid_sample(
            images, grid.view(count, height, width, 2), padding_mode="border", align_corners=True
        )


@lru_cache(maxsize=8)
def _spectrum(cutoff: int) -> Tensor:
    frequencies = torch.arange(1.0, cutoff + 1, device="cpu")
    radius = torch.hypot(frequencies[:, None], frequencies)
    return (radius < cutoff + 0.5) / radius


@lru_cache(maxsize=8)
def _basis(height: int, width: int, cutoff: int, device: torch.device) -> Sequence[Tensor]:
    """The constant factors of the sampling grid, in grid_sample's units of -1 to 1.

    `rows` ``(H, cutoff + 2)`` and `columns` ``(2 cutoff, 2 W)`` hold the sines along each axis.
    `identity` ``(2, 2 W)``, times the last two columns of `rows`, is the grid that moves nothing.
    """
    frequencies = torch.arange(1, cutoff + 1, dtype=torch.float64) * math.pi
    v, u = (torch.linspace(0, 1, side, dtype=torch.float64) for side in (height, width))
    axes = torch.eye(2, dtype=torch.float64)
    rows = torch.column_stack([2 * torch.outer(v, frequencies).sin(), v**0, 2 * v - 1])
    columns = torch.cat([torch.kron(torch.outer(frequencies, u).sin(), a[None]) for a in axes])
    identity = torch.stack([torch.kron(2 * u - 1, axes[0]), axes[1].repeat(width)])
    return [part.to(device, torch.float32) for part in (rows, columns, identity)]
