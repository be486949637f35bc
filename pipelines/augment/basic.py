"""Resizing, the centre crop, the flip, and torchvision's automatic policies."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from pipelines.augment.transform import BatchTransform, DrawnTransform

_TORCHVISION = {
    "trivial_augment": "TrivialAugmentWide",
    "rand_augment": "RandAugment",
    "augmix": "AugMix",
}


class Resize(BatchTransform):
    """A bilinear resize without antialiasing, equal to `RandomZoom` at a factor of 1.

    Images are then equally sharp with and without zoom, so comparing the two is fair.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def transform(self, images: Tensor) -> Tensor:
        return functional.interpolate(images, (self.size, self.size), mode="bilinear")


class CentreCrop(Resize):
    def transform(self, images: Tensor) -> Tensor:
        top, left = ((side - self.size) // 2 for side in images.shape[2:])
        return images[..., top : top + self.size, left : left + self.size]


class RandomFlip(DrawnTransform):
    def draw(self, shape: Sequence[int]) -> tuple[Tensor, ...]:
        return (torch.rand(shape[0], 1, 1, 1) < 0.5,)

    def compute(self, images: Tensor, draws: Sequence[Tensor]) -> Tensor:
        return torch.where(draws[0], images.flip(3), images)


class AutoAugment(BatchTransform):
    """One of torchvision's policies. It draws once for each call, so it is called for each image."""

    def __init__(self, name: str) -> None:
        from torchvision.transforms import InterpolationMode, v2  # slow, and seldom needed

        super().__init__()
        self.policy = getattr(v2, _TORCHVISION[name])(interpolation=InterpolationMode.BILINEAR)

    def transform(self, images: Tensor) -> Tensor:
        pixels = images.mul(255).round_().to(torch.uint8).contiguous()
        return torch.stack([self.policy(image) for image in pixels]) / 255
