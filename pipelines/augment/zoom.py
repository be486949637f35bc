"""Random zoom, and the fixed-size random crop that it is compared with."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pipelines.augment.transform import DrawnTransform, chunk_size, require, weighted_rows


class RandomZoom(DrawnTransform):
    """Takes a window at a uniform position and resizes it bilinearly to `size`.

    The window keeps the image's shape, and its side is uniform from 1/max to 1/min of the image's.
    `size` is a side or ``(height, width)``, and defaults to the input's.
    """

    def __init__(
        self, min: float = 1.0, max: float = 2.0, size: int | tuple[int, int] | None = None
    ) -> None:
        super().__init__()
        require(1 <= min <= max, "min", min, f"between 1 and max ({max})")
        self.min, self.max = min, max
        self.size = (size, size) if isinstance(size, int) else size

    def extra_repr(self) -> str:
        return f"min={self.min}, max={self.max}, size={self.size}"

    def draw(self, shape: Sequence[int]) -> tuple[Tensor, ...]:
        """Each window's side ``(B, 1)`` and its (left, top) ``(B, 2)``, as fractions of the image."""
        side = torch.empty(shape[0], 1).uniform_(1 / self.max, 1 / self.min)
        return side, torch.rand(shape[0], 2) * (1 - side)

    def compute(self, images: Tensor, draws: Sequence[Tensor]) -> Tensor:
        side, corner = draws
        count, channels, *sides = images.shape
        height, width = self.size or sides
        size = chunk_size(images)
        rows = _neighbours(corner[:, 1:], side, sides[0], height, size)
        columns = _neighbours(corner[:, :1], side, sides[1], width, size)
        zoomed = images.new_empty(count, channels, height, width)
        # Interpolating between whole rows is fast, so each axis is resized as rows, then transposed:
        # (H, W, C) becomes (W, C, h), and that becomes (C, h, w).
        for part, out, down, across in zip(
            images.permute(0, 2, 3, 1).split(size), zoomed.split(size), rows, columns, strict=True
        ):
            blended = weighted_rows(part.reshape(len(part) * sides[0], -1), *down)
            transposed = _transposed(blended, len(part), height)
            blended = weighted_rows(transposed.view(len(part) * sides[1], -1), *across)
            torch.clamp(_transposed(blended, len(part), width).view(out.shape), 0, 1, out=out)
        return zoomed


def _neighbours(
    start: Tensor, side: Tensor, source: int, target: int, chunk: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each chunk of images, the two source rows of every target row, and their weights."""
    centres = torch.arange(0.5, target, device=side.device) * (source / target)
    position = torch.addcmul(start * source - 0.5, side, centres).clamp_(0, source - 1)
    below, fraction = position.long(), position.frac()
    first = torch.arange(len(side), device=side.device)[:, None] % chunk * source
    rows = torch.stack([below + first, (below + 1).clamp_(max=source - 1) + first], 2)
    weights = torch.stack([1 - fraction, fraction], 2)
    return zip(rows.view(-1, 2).split(chunk * target), weights.split(chunk), strict=True)


def _transposed(values: Tensor, count: int, rows: int) -> Tensor:
    """Each of `count` matrices of `rows` rows, transposed and flat.

    It uses channel_shuffle, which is a transposition, and the only one that torch vectorises on a CPU.
    """
    pixels = values.view(count, 1, 1, -1).permute(0, 3, 1, 2)
    return functional.channel_shuffle(pixels, rows).view(count, -1)


class RandomCrop(DrawnTransform):
    """Crops a square of `size` pixels at a uniform position, without resampling."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def draw(self, shape: Sequence[int]) -> tuple[Tensor, ...]:
        """Each window's top ``(B,)`` and left ``(B,)``."""
        return tuple(torch.randint(side - self.size + 1, (shape[0],)) for side in shape[2:])

    def compute(self, images: Tensor, draws: Sequence[Tensor]) -> Tensor:
        top, left = draws
        windows = images.unfold(2, self.size, 1).unfold(3, self.size, 1)
        return windows[torch.arange(len(images), device=images.device), :, top, left]
