"""Everything that augtune needs to know about one kind of augmentation."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pipelines.fields import Flat, Rules, Value

if TYPE_CHECKING:
    from torch import nn


class Kind(Rules, ABC):
    """Base class. To register a kind, annotate a field of `RunSettings` with an instance.

    Baselines, validation, run ids, the preview and the time estimate then all take it into account.
    """

    # The settings that turn it off. Every baseline starts from these, and they never change.
    off: ClassVar[Flat]
    # The settings that turn it on. They apply when a sweep mentions any of this kind's settings,
    # unless the sweep sets them itself.
    on: ClassVar[Flat] = {}
    # The values that `augtune preview --along` shows for a setting that is not searched.
    preview_values: ClassVar[Mapping[str, Sequence[Value]]] = {}

    @abstractmethod
    def build(self, flat: Mapping[str, Any]) -> "list[nn.Module]":
        """Its transforms, which each map a float batch in [0, 1] to another. Empty if it is off."""

    def is_off(self, flat: Mapping[str, Any]) -> bool:
        return all(flat[key] == value for key, value in self.off.items())

    def cost_class(self, flat: Mapping[str, Any]) -> Value:
        """A key shared by settings of about the same speed. `check` times each key once."""
        return self.is_off(flat)

    def isolated(self, key: str, flat: Mapping[str, Any]) -> "nn.Module | None":
        """The single transform that `key` controls, if the preview should show only that one."""
        return None
