"""PRIME's settings. Their defaults are the filling-level paper's values."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field

from pipelines.augment.kinds.kind import Kind
from pipelines.fields import Settings, section_of

if TYPE_CHECKING:
    from torch import nn

    from pipelines.augment.transform import DrawnTransform


def _odd(value: int) -> int:
    if value % 2 == 0:
        raise ValueError("should be odd")
    return value


class PrimeSettings(Settings):
    depth: int = Field(3, ge=0, le=32)
    alpha: float = Field(5.0, gt=0)
    beta: float = Field(1.0, gt=0)
    width: int = Field(3, ge=1, le=32)
    random_depth: bool = False
    spatial_cutoff: int = Field(10, ge=2, le=1000)
    colour_cutoff: int = Field(500, ge=1, le=1000)
    colour_variance: float = Field(0.001, ge=0, le=1)
    colour_band: int = Field(20, ge=1, le=1000)
    spectral_size: Annotated[int, Field(ge=1, le=15), AfterValidator(_odd)] = 3
    spectral_variance: float = Field(0.01, ge=0, le=100)


class PrimeKind(Kind):
    names = ("prime.",)
    switches = ("prime.depth",)
    off = {"prime.depth": 0}
    on = {"prime.depth": PrimeSettings().depth}
    # The values shown in Figures 1 and 2 of the filling-level paper.
    preview_values = {
        "prime.spatial_cutoff": (2, 5, 10, 20, 40, 100, 300),
        "prime.colour_cutoff": (2, 5, 10, 20, 40, 100, 300),
        "prime.spectral_size": (3, 5, 7, 9, 11, 13, 15),
    }

    def build(self, flat: Mapping[str, Any]) -> "list[nn.Module]":
        from pipelines.augment.prime import Prime

        if self.is_off(flat):
            return []
        own, primitives = PrimeSettings(**section_of("prime", flat)), _primitives(flat).values()
        return [Prime(own.depth, own.alpha, own.beta, own.width, own.random_depth, [*primitives])]

    def has_effect(self, key: str, flat: Mapping[str, Any]) -> bool:
        least_depth = {"prime.depth": 0, "prime.random_depth": 2}.get(key, 1)
        return flat["prime.depth"] >= least_depth

    def isolated(self, key: str, flat: Mapping[str, Any]) -> "nn.Module | None":
        return _primitives(flat).get(key.removeprefix("prime.").partition("_")[0])


def _primitives(flat: Mapping[str, Any]) -> "dict[str, DrawnTransform]":
    from pipelines.augment import Colour, Spatial, Spectral

    own = PrimeSettings(**section_of("prime", flat))
    return {
        "spatial": Spatial(own.spatial_cutoff),
        "colour": Colour(own.colour_cutoff, own.colour_variance, own.colour_band),
        "spectral": Spectral(own.spectral_size, own.spectral_variance),
    }
