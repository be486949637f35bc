"""Everything that shapes one run. Free of torch, so that reading a sweep or a record is quick."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from pipelines.factories import is_factory, named
from pipelines.fields import Arguments, Flat, Location, Settings, Value, flatten, nest
from pipelines.normalisation import parse_normalisation

Side = Annotated[int, Field(ge=16, le=2048)]
Factor = Annotated[float, Field(ge=1, le=100)]
Margin = Annotated[float, Field(ge=0, le=10)]
Name = Annotated[str, BeforeValidator(named)]
Resize = Literal["squash", "pad", "crop"]

# The radii of the published robust ImageNet checkpoints, and the networks that they exist for.
ROBUST_EPSILONS = (0, 0.01, 0.03, 0.05, 0.1, 0.25, 0.5, 1, 3, 5)
ROBUST_MODELS = ("resnet18", "resnet50")
SOURCE_LOCATIONS = ("source.path", "source.data", "source.annotations", "source.hierarchy")


def _odd(value: int) -> int:
    if value % 2 == 0:
        raise ValueError("should be odd")
    return value


def _not_one(value: int) -> int:
    if value == 1:
        raise ValueError("should be 0, for no cross-validation, or at least 2")
    return value


def _normalisation(text: str) -> str:
    """One spelling for each, so that equal settings are equal runs."""
    return str(parse_normalisation(text))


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
    schedule: Literal["linear", "plateau"] = "linear"
    patience: int = Field(4, ge=1)
    divisor: float = Field(3.0, gt=1)
    drops: int = Field(6, ge=0, le=100)


class ProbeSettings(Settings):
    layer: str | None = None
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


class ZoomSettings(Settings):
    min: Factor = 1.0
    max: Factor = 1.0


class SourceSettings(Settings):
    kind: Literal["none", "published", "file", "robust", "pretrain"] = "none"
    weights: str | None = None
    path: Location | None = None
    normalisation: Annotated[str, AfterValidator(_normalisation)] | None = None
    epsilon: float = Field(0.0, ge=0)
    format: Literal["auto", "folders", "imagenet", "voc", "coco", "yolo", "table", "shapes"] = (
        "auto"
    )
    data: Location | None = None
    annotations: Location | None = None
    hierarchy: Location | None = None
    crops: Literal["baseline", "clean", "dirty"] = "dirty"
    margin: Margin = 0.2
    val_share: float = Field(0.05, gt=0, le=0.5)
    store: Literal["auto", "decoded", "encoded"] = "auto"
    train: TrainSettings = TrainSettings()
    zoom: ZoomSettings = ZoomSettings()


class Preprocessing(Settings):
    """How a file becomes an image of the store."""

    size: int
    resize: Resize
    margin: float


class RunSettings(Settings):
    model: Name = "small"
    model_args: Arguments = Field(default_factory=dict)
    image_size: Side | None = None
    store_size: Side | None = None
    resize: Resize = "squash"
    margin: Margin | None = None
    method: Literal["finetune", "probe"] = "finetune"
    train: TrainSettings = TrainSettings()
    probe: ProbeSettings = ProbeSettings()
    prime: PrimeSettings = PrimeSettings(depth=0)
    zoom: ZoomSettings = ZoomSettings()
    auto_augment: Literal["none", "trivial_augment", "rand_augment", "augmix"] = "none"
    transform: Name | None = None
    transform_args: Arguments = Field(default_factory=dict)
    source: SourceSettings = SourceSettings()

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @classmethod
    def from_flat(cls, flat: Mapping[str, Value]) -> Self:
        """Settings with every default that depends on another setting filled in."""
        values = dict(flat)
        size = int(values["image_size"] or (40 if values["model"] == "small" else 224))
        derived = {
            "image_size": size,
            "margin": 0.2,
            "probe.folds": 0,
            "store_size": round(size * 8 / 7),
            "train.lr": _default_rate(values["source.kind"] != "none"),
            "source.train.lr": _default_rate(values["source.weights"] is not None),
        }
        values |= {key: value for key, value in derived.items() if values[key] is None}
        return cls.model_validate(nest(values))

    @property
    def size(self) -> int:
        assert self.image_size, "built without from_flat"
        return self.image_size

    @property
    def preprocessing(self) -> Preprocessing:
        assert self.store_size, "built without from_flat"
        return Preprocessing(size=self.store_size, resize=self.resize, margin=self.margin or 0)

    @property
    def factories(self) -> list[str]:
        """The user's own code that a run calls."""
        return [name for name in (self.model, self.transform) if name and is_factory(name)]

    def for_pretraining(self) -> "RunSettings":
        """The run that makes this one's source model, on the source dataset."""
        source = self.source
        shared = self.model_dump(
            include={"model", "model_args", "image_size", "store_size", "resize"}
        )
        start = SourceSettings(
            kind="published" if source.weights else "none", weights=source.weights
        )
        margin = 0 if source.crops == "baseline" else source.margin
        return RunSettings(
            **shared, margin=margin, train=source.train, zoom=source.zoom, source=start
        )

    def identity(self) -> Flat:
        """What tells this run from others, locations aside. A setting added later changes none."""
        defaults = _defaults()
        effective = {k: v for k, v in self.effective().items() if k not in SOURCE_LOCATIONS}
        return {key: value for key, value in effective.items() if value != defaults.get(key, ...)}

    def effective(self) -> Flat:
        """The settings that have an effect, by dotted name. Equal ones mean an equal run."""
        flat = flatten(self.model_dump())
        if self.source.normalisation is None:  # The weights' file decides.
            del flat["source.normalisation"]
        return {key: value for key, value in flat.items() if has_effect(key, flat)}

    def conflict(self) -> str | None:
        """Why these settings, each valid alone, cannot go together."""
        source = self.source
        for name, zoom in (("zoom", self.zoom), ("source.zoom", source.zoom)):
            if zoom.min > zoom.max:
                return f"{name}.min ({zoom.min:g}) is above {name}.max ({zoom.max:g})"
        if self.preprocessing.size < self.size:
            return f"store_size ({self.store_size}) is below image_size ({self.size})"
        if self.probe.c_min > self.probe.c_max:
            return f"probe.c_min ({self.probe.c_min:g}) is above probe.c_max ({self.probe.c_max:g})"
        if self.transform and not is_factory(self.transform):
            return f"transform should be module:factory, got {self.transform}"
        if is_factory(self.model) and (source.kind == "published" or source.weights):
            return f"{self.model} has no published weights: load them in it, or give source.path"
        if "." in self.model and not is_factory(self.model):
            network = self.model.removeprefix("timm/").partition(".")[0]
            return (
                f"model names the network alone: write model: {network} "
                f"and source: {{kind: published, weights: {self.model}}}"
            )
        if source.kind == "file" and not source.path:
            return "source.kind file needs source.path, the weights' file"
        if source.kind == "pretrain" and source.format != "shapes" and not source.data:
            return "source.kind pretrain needs source.data, the source dataset's folder"
        if source.kind == "robust" and self.model not in ROBUST_MODELS:
            return f"the robust checkpoints are for {' and '.join(ROBUST_MODELS)}, not {self.model}"
        if source.kind == "robust" and source.epsilon not in ROBUST_EPSILONS:
            return (
                f"no robust checkpoint has source.epsilon {source.epsilon:g}: choose from "
                f"{', '.join(map(str, ROBUST_EPSILONS))}, or use source.kind pretrain"
            )
        return None


@cache
def _defaults() -> Flat:
    return flatten(RunSettings().model_dump())


def _default_rate(pretrained: bool) -> float:
    return 0.005 if pretrained else 0.1


# The settings that switch others on and off, each before those that it governs.
SWITCHES = (
    *("model", "method", "source.kind", "source.format", "source.weights", "source.crops"),
    *("source.train.schedule", "train.schedule", "probe.copies", "probe.folds"),
    *("prime.depth", "transform"),
)
_PLATEAU = ("patience", "divisor", "drops")


def has_effect(key: str, flat: Mapping[str, Value]) -> bool:
    """Whether `key` changes a run whose `SWITCHES` are those of `flat`."""
    probes = flat["method"] == "probe"
    augments = not probes or flat["probe.copies"] != 0
    match key.split("."):
        case ["model_args", _]:
            return is_factory(str(flat["model"]))
        case ["prime", "random_depth"]:
            return augments and flat["prime.depth"] not in (0, 1)
        case ["prime", name]:
            return augments and (name == "depth" or flat["prime.depth"] != 0)
        case ["transform_args", _]:
            return augments and flat["transform"] is not None
        case ["zoom", _] | ["auto_augment" | "transform"] | ["train", "flip" | "crop"]:
            return augments
        case ["train", "freeze"]:
            return not probes and flat["source.kind"] != "none"
        case ["train", name]:
            return not probes and (name not in _PLATEAU or flat["train.schedule"] == "plateau")
        case ["probe", "c" | "c_min" | "c_max" as name]:
            return probes and (name == "c") != bool(flat["probe.folds"])
        case ["probe", _]:
            return probes
        case ["source", *rest]:
            return _shapes_the_source(rest, flat)
    return True


def _shapes_the_source(key: list[str], flat: Mapping[str, Value]) -> bool:
    kind = flat["source.kind"]
    match key:
        case ["kind"]:
            return True
        case ["weights"]:
            return kind in ("published", "pretrain")
        case ["path"]:
            return kind in ("file", "robust")
        case ["normalisation"]:
            return kind == "file"
        case ["epsilon"]:
            return kind in ("robust", "pretrain")
        case _ if kind != "pretrain":
            return False
        case ["data" | "annotations" | "hierarchy" | "crops"]:
            return flat["source.format"] != "shapes"
        case ["margin"]:
            return flat["source.format"] != "shapes" and flat["source.crops"] != "baseline"
        case ["train", "freeze"]:
            return flat["source.weights"] is not None
        case ["train", name] if name in _PLATEAU:
            return flat["source.train.schedule"] == "plateau"
    return True


def is_built(key: str) -> bool:
    """Whether `key` changes an image store or a source model, which are built once and shared."""
    return key.split(".")[0] in ("model", "image_size", "store_size", "resize", "margin", "source")
