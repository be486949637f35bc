"""The user's own transform, named as ``module:factory``."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pipelines.augment.kinds.kind import Kind
from pipelines.factories import build_module, is_factory
from pipelines.fields import Value, section_of

if TYPE_CHECKING:
    from torch import nn


class UserTransformKind(Kind):
    names = ("transform", "transform_args.")
    switches = ("transform",)
    off = {"transform": None}

    def build(self, flat: Mapping[str, Any]) -> "list[nn.Module]":
        arguments = section_of("transform_args", flat)
        return [] if self.is_off(flat) else [build_module(flat["transform"], arguments=arguments)]

    def has_effect(self, key: str, flat: Mapping[str, Any]) -> bool:
        return key == "transform" or not self.is_off(flat)

    def conflict(self, flat: Mapping[str, Any]) -> str | None:
        if (name := flat["transform"]) is not None and not is_factory(name):
            return f"transform should be module:factory, got {name}"
        return None

    def cost_class(self, flat: Mapping[str, Any]) -> Value:
        return flat["transform"]
