"""The kinds of augmentation that a sweep can set. These modules import torch only in `build`."""

from pipelines.augment.kinds.kind import Kind

__all__ = ["Kind"]
