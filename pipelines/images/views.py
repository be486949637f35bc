"""The transforms between the image store and the network, in training and in evaluation."""

from torch import nn

from pipelines.augment.basic import CentreCrop, Resize
from pipelines.settings import AUGMENTATIONS, RunSettings


def training_view(settings: RunSettings) -> nn.Sequential:
    """Every kind of augmentation that is on, in the order of their fields in `RunSettings`."""
    flat = settings.flat()
    return nn.Sequential(*(step for kind in AUGMENTATIONS for step in kind.build(flat)))


def evaluation_view(settings: RunSettings) -> nn.Module:
    """The whole stored image, or its centre after training on random crops."""
    cropped = settings.augments and settings.train.crop and settings.zoom.max == 1
    return CentreCrop(settings.size) if cropped else Resize(settings.size)
