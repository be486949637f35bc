"""Everything that augtune needs to know about one kind of augmentation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pipelines.fields import Flat, Rules, Value

if TYPE_CHECKING:
    from torch import nn


class Kind(Rules, ABC):
    """Annotating a field of `RunSettings` with one registers it.

    Baselines, validation, run ids, the preview and the time estimate then all take it into account.
    """

    # The settings that turn it off. Every baseline starts from these, and they never change.
    off: ClassVar[Flat]
    # What a sweep gets by mentioning any of its settings, unless it gives these itself.
    on: ClassVar[Flat] = {}
    # The values that `augtune preview --along` shows for a setting that is not searched.
    preview_values: ClassVar[Mapping[str, Sequence[Value]]] = {}

    @abstractmethod
    def build(self, flat: Mapping[str, Any]) -> "list[nn.Module]":
        """Its transforms, each from a float batch in [0, 1] to another. None if it is off."""

    def is_off(self, flat: Mapping[str, Any]) -> bool:
        return all(flat[key] == value for key, value in self.off.items())

    def cost_class(self, flat: Mapping[str, Any]) -> Value:
        """Equal for settings that take about the same time. `check` times each class once."""
        return self.is_off(flat)

    def isolated(self, key: str, flat: Mapping[str, Any]) -> "nn.Module | None":
        """The one part of it that `key` changes, if the preview should show that part alone."""
        return None
