"""Settings for the region taken from the stored image (zoom, crop or all) and for flipping."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from pipelines.augment.kinds.kind import Kind
from pipelines.fields import Settings, Value

if TYPE_CHECKING:
    from torch import nn

Factor = Annotated[float, Field(ge=1, le=100)]


class ZoomSettings(Settings):
    min: Factor = 1.0
    max: Factor = 1.0


def zoom_conflict(name: str, flat: Mapping[str, Any]) -> str | None:
    low, high = flat[f"{name}.min"], flat[f"{name}.max"]
    return f"{name}.min ({low:g}) is above {name}.max ({high:g})" if low > high else None


class WindowKind(Kind):
    """Applied first, because it resizes the stored image to `image_size` even when zoom is off."""

    names = ("zoom.", "train.flip", "train.crop")
    off = {"zoom.min": 1.0, "zoom.max": 1.0}

    def build(self, flat: Mapping[str, Any]) -> "list[nn.Module]":
        from pipelines.augment.basic import RandomFlip, Resize
        from pipelines.augment.zoom import RandomCrop, RandomZoom

        size = flat["image_size"]
        window: nn.Module = RandomCrop(size) if flat["train.crop"] else Resize(size)
        if flat["zoom.max"] > 1:
            window = RandomZoom(flat["zoom.min"], flat["zoom.max"], size)
        return [window, RandomFlip()] if flat["train.flip"] else [window]

    def conflict(self, flat: Mapping[str, Any]) -> str | None:
        return zoom_conflict("zoom", flat)

    def cost_class(self, flat: Mapping[str, Any]) -> Value:
        return None  # A zoom costs about as much as the resize that it replaces.
