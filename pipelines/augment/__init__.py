"""Batched augmentations, from a float batch ``(B, 3, H, W)`` in [0, 1] to another.

Random parameters are drawn for each image from torch's CPU generator, then applied on the batch's
device. So ``torch.manual_seed`` gives the same images on every device, up to rounding, and the host
never has to wait for a GPU.

The names below load on first use, so that `pipelines.augment.kinds` can be imported without torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipelines.augment.colour import Colour
    from pipelines.augment.prime import Prime
    from pipelines.augment.spatial import Spatial
    from pipelines.augment.spectral import Spectral
    from pipelines.augment.zoom import RandomZoom

__all__ = ["Colour", "Prime", "RandomZoom", "Spatial", "Spectral"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{name.removeprefix('Random').lower()}"), name)
