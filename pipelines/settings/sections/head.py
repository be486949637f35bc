"""The settings of the head: the linear classifier that `frozen` and `lp_ft` fit on the embedding."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from pipelines.fields import Rules, Settings
from pipelines.settings.methods import reads

HeadKind = Literal["ridge", "logistic"]
# Where the search for the penalty starts.
DEFAULT_PENALTIES = {"ridge": 3e-3, "logistic": 1e-4}


class HeadSettings(Settings):
    """Each setting that is null is chosen by cross-validation within val."""

    kind: HeadKind | None = None
    penalty: Annotated[float, Field(gt=0, le=1e9)] | None = None
    # How many training images one of val's shifted photos counts as. With 0, val is not used at all.
    shifted_weight: Annotated[float, Field(ge=0, le=1e6)] | None = None
    centre: bool | None = None


class HeadRules(Rules):
    names = ("head.",)

    def has_effect(self, key: str, flat: Mapping[str, Any]) -> bool:
        return reads("head", flat)

    def conflict(self, flat: Mapping[str, Any]) -> str | None:
        if flat["head.centre"] and flat["head.shifted_weight"] == 0:
            return "head.centre needs the shifted photos, which head.shifted_weight 0 leaves out"
        return None
