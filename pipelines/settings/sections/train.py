"""The settings of training by gradient descent."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from pipelines.fields import Flat, Rules, Settings
from pipelines.settings.methods import reads
from pipelines.settings.sections.families import family_of
from pipelines.settings.sections.network import is_timm


class TrainSettings(Settings):
    epochs: int = Field(20, ge=1, le=100_000)
    optimizer: Literal["sgd", "adamw"] | None = None
    lr: Annotated[float, Field(gt=0)] | None = None
    batch_size: int = Field(32, ge=2)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(5e-4, ge=0)
    layer_decay: Annotated[float, Field(gt=0, le=1)] | None = None
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] | None = None
    balanced: bool = True
    flip: bool = True
    crop: bool = False
    freeze: int = Field(0, ge=0)
    schedule: Literal["linear", "cosine", "plateau"] = "linear"
    warmup: Annotated[float, Field(ge=0, lt=1)] | None = None  # a share of the steps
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
    """Plain SGD, unless AdamW is asked for or training starts from a fitted head."""
    from_head = section == "train" and reads("head", flat)
    optimizer = flat[f"{section}.optimizer"] or ("adamw" if from_head else "sgd")
    defaults: Flat = {
        "optimizer": optimizer,
        "lr": 0.005 if pretrained else 0.1,
        "warmup": 0.0,
        "layer_decay": 1.0,
        "label_smoothing": 0.1 if from_head else 0.0,
    }
    if optimizer == "adamw":
        defaults |= {"lr": 0.001, "warmup": 0.1}
    if pretrained and (optimizer == "adamw" or from_head):
        family = family_of(_name_with_tag(flat))
        lr = family.lr if optimizer == "adamw" else round(10 * family.lr, 9)
        defaults |= {"lr": lr, "warmup": 0.1, "layer_decay": family.layer_decay}
    return {f"{section}.{name}": value for name, value in defaults.items()}


def _name_with_tag(flat: Mapping[str, Any]) -> str:
    """The name of the timm network that training starts from. Empty for any other network."""
    weights = flat["source.weights"] if flat["source.kind"] in ("published", "pretrain") else None
    return (weights or flat["model"]).removeprefix("timm/") if is_timm(flat["model"]) else ""
