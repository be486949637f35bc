"""The settings of a linear SVM on a frozen network."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from pipelines.fields import Flat, Rules, Settings
from pipelines.settings.methods import reads
from pipelines.settings.sections.network import is_timm


def _not_one(value: int) -> int:
    if value == 1:
        raise ValueError("should be 0, for no cross-validation, or at least 2")
    return value


class ProbeSettings(Settings):
    layer: str | None = None
    # What a timm network is probed at when `layer` is null.
    default_layer: Literal["embedding", "last_stage"] = "embedding"
    copies: int = Field(1, ge=0, le=100)
    unit_length: bool = True
    c: float = Field(1.0, gt=0)
    folds: Annotated[int, Field(ge=0, le=100), AfterValidator(_not_one)] | None = None
    c_min: float = Field(0.01, ge=1e-9)
    c_max: float = Field(10.0, gt=0, le=1e9)

    @property
    def grid(self) -> list[float]:
        """The values of C that cross-validation tries, a factor of ten apart."""
        decades = math.floor(math.log10(self.c_max / self.c_min) + 1e-9)
        return [float(f"{self.c_min * 10**decade:.12g}") for decade in range(decades + 1)]


class ProbeRules(Rules):
    names = ("probe.",)
    switches = ("probe.copies", "probe.folds")

    def has_effect(self, key: str, flat: Mapping[str, Any]) -> bool:
        unused = ("probe.c",) if flat["probe.folds"] else ("probe.c_min", "probe.c_max")
        # `default_layer` acts only through `layer`, which is what a run's id and record hold.
        return reads("probe", flat) and key not in (*unused, "probe.default_layer")

    def defaults(self, flat: Mapping[str, Any]) -> Flat:
        at_embedding = flat["probe.default_layer"] == "embedding" and is_timm(flat["model"])
        return {"probe.folds": 0, "probe.layer": "embedding" if at_embedding else None}

    def conflict(self, flat: Mapping[str, Any]) -> str | None:
        low, high = flat["probe.c_min"], flat["probe.c_max"]
        return f"probe.c_min ({low:g}) is above probe.c_max ({high:g})" if low > high else None
