"""torchvision's automatic policies, as a setting."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from pipelines.augment.kinds.kind import Kind
from pipelines.fields import Value

if TYPE_CHECKING:
    from torch import nn

AutoAugmentName = Literal["none", "trivial_augment", "rand_augment", "augmix"]


class AutoAugmentKind(Kind):
    names = ("auto_augment",)
    off = {"auto_augment": "none"}

    def build(self, flat: Mapping[str, Any]) -> "list[nn.Module]":
        from pipelines.augment.basic import AutoAugment

        return [] if self.is_off(flat) else [AutoAugment(flat["auto_augment"])]

    def cost_class(self, flat: Mapping[str, Any]) -> Value:
        return flat["auto_augment"]
