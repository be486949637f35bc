"""The settings of the source model: the pre-trained weights that a run starts from."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from pipelines.augment.kinds.window import ZoomSettings, zoom_conflict
from pipelines.factories import is_factory
from pipelines.fields import Flat, PathSetting, Rules, Settings
from pipelines.settings.normalisation import parse_normalisation
from pipelines.settings.sections.train import TrainSettings, affects_training, training_defaults

Margin = Annotated[float, Field(ge=0, le=10)]
Format = Literal["auto", "folders", "imagenet", "voc", "coco", "yolo", "table", "shapes"]

# The radii of the published robust ImageNet checkpoints, and the networks that they exist for.
ROBUST_EPSILONS = (0, 0.01, 0.03, 0.05, 0.1, 0.25, 0.5, 1, 3, 5)
ROBUST_MODELS = ("resnet18", "resnet50")
SOURCE_LOCATIONS = ("source.path", "source.data", "source.annotations", "source.hierarchy")

# The values of `source.kind` under which each setting has an effect. Unlisted ones need `pretrain`.
_AFFECTED_KINDS = {
    "source.weights": ("published", "pretrain"),
    "source.path": ("file", "robust"),
    "source.normalisation": ("file",),
    "source.epsilon": ("robust", "pretrain"),
}


def _normalisation(text: str) -> str:
    """Converts to a canonical spelling, so that equivalent settings give the same run id."""
    return str(parse_normalisation(text))


class SourceSettings(Settings):
    kind: Literal["none", "published", "file", "robust", "pretrain"] = "none"
    weights: str | None = None
    path: PathSetting | None = None
    normalisation: Annotated[str, AfterValidator(_normalisation)] | None = None
    epsilon: float = Field(0.0, ge=0)
    format: Format = "auto"
    data: PathSetting | None = None
    annotations: PathSetting | None = None
    hierarchy: PathSetting | None = None
    crops: Literal["baseline", "clean", "dirty"] = "dirty"
    margin: Margin = 0.2
    val_share: float = Field(0.05, gt=0, le=0.5)
    store: Literal["auto", "decoded", "encoded"] = "auto"
    train: TrainSettings = TrainSettings()
    zoom: ZoomSettings = ZoomSettings()


class SourceRules(Rules):
    names = ("source.",)
    switches = (
        *("source.kind", "source.format", "source.weights", "source.crops"),
        "source.train.schedule",
    )

    def has_effect(self, key: str, flat: Mapping[str, Any]) -> bool:
        if key == "source.kind":
            return True
        if flat["source.kind"] not in _AFFECTED_KINDS.get(key, ("pretrain",)):
            return False
        match key.split(".")[1]:
            case "data" | "annotations" | "hierarchy" | "crops":
                return flat["source.format"] != "shapes"
            case "margin":
                return flat["source.format"] != "shapes" and flat["source.crops"] != "baseline"
            case "train":
                return affects_training(key, flat, flat["source.weights"] is not None)
        return True

    def defaults(self, flat: Mapping[str, Any]) -> Flat:
        return training_defaults("source.train", flat, flat["source.weights"] is not None)

    def conflict(self, flat: Mapping[str, Any]) -> str | None:
        model, kind, epsilon = flat["model"], flat["source.kind"], flat["source.epsilon"]
        if is_factory(model) and (kind == "published" or flat["source.weights"]):
            return (
                f"{model} has no published weights: load weights inside your factory, "
                "or give source.path"
            )
        if kind == "file" and not flat["source.path"]:
            return "source.kind file needs source.path, the path of the weights file"
        if kind == "pretrain" and flat["source.format"] != "shapes" and not flat["source.data"]:
            return "source.kind pretrain needs source.data, the source dataset's folder"
        if kind == "robust" and model not in ROBUST_MODELS:
            return f"the robust checkpoints are for {' and '.join(ROBUST_MODELS)}, not {model}"
        if kind == "robust" and epsilon not in ROBUST_EPSILONS:
            return (
                f"no robust checkpoint has source.epsilon {epsilon:g}: choose from "
                f"{', '.join(map(str, ROBUST_EPSILONS))}, or use source.kind pretrain"
            )
        return zoom_conflict("source.zoom", flat)
