"""The settings of training by gradient descent."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from pipelines.fields import Flat, Rules, Settings
from pipelines.settings.methods import reads


class TrainSettings(Settings):
    epochs: int = Field(20, ge=1, le=100_000)
    lr: Annotated[float, Field(gt=0)] | None = None
    batch_size: int = Field(32, ge=2)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(5e-4, ge=0)
    balanced: bool = True
    flip: bool = True
    crop: bool = False
    freeze: int = Field(0, ge=0)
    schedule: Literal["linear", "cosine", "plateau"] = "linear"
    patience: int = Field(4, ge=1)
    divisor: float = Field(3.0, gt=1)
    drops: int = Field(6, ge=0, le=100)


class TrainRules(Rules):
    names = ("train.",)
    switches = ("train.schedule",)

    def has_effect(self, key: str, flat: Mapping[str, Any]) -> bool:
        pretrained = flat["source.kind"] != "none"
        return reads("train", flat) and affects_training(key, flat, pretrained)

    def defaults(self, flat: Mapping[str, Any]) -> Flat:
        return training_defaults("train", flat, flat["source.kind"] != "none")


def affects_training(key: str, flat: Mapping[str, Any], pretrained: bool) -> bool:
    """Whether `key`, a setting under `train` or `source.train`, affects training."""
    section, _, name = key.rpartition(".")
    if name in ("patience", "divisor", "drops"):
        return flat[f"{section}.schedule"] == "plateau"
    return pretrained or name != "freeze"


def training_defaults(section: str, flat: Mapping[str, Any], pretrained: bool) -> Flat:
    return {f"{section}.lr": 0.005 if pretrained else 0.1}
