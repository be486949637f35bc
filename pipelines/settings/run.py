"""All the settings of one run, put together from their sections."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field

from pipelines.augment.kinds import Kind
from pipelines.augment.kinds.auto_augment import AutoAugmentKind, AutoAugmentName
from pipelines.augment.kinds.prime import PrimeKind, PrimeSettings
from pipelines.augment.kinds.user_transform import UserTransformKind
from pipelines.augment.kinds.window import WindowKind, ZoomSettings
from pipelines.factories import is_factory, named
from pipelines.fields import Arguments, Flat, Rules, Settings, Value, flatten, nest
from pipelines.settings.frozen_defaults import FROZEN_DEFAULTS
from pipelines.settings.methods import METHODS, Method, MethodName
from pipelines.settings.sections.head import HeadRules, HeadSettings
from pipelines.settings.sections.network import NetworkRules, with_weights_as_source
from pipelines.settings.sections.probe import ProbeRules, ProbeSettings
from pipelines.settings.sections.source import SOURCE_LOCATIONS, Margin, SourceRules, SourceSettings
from pipelines.settings.sections.train import TrainRules, TrainSettings

Side = Annotated[int, Field(ge=16, le=2048)]
Name = Annotated[str, BeforeValidator(named)]
Resize = Literal["squash", "pad", "crop"]


class Preprocessing(Settings):
    """How a file becomes an image of the store."""

    size: int
    resize: Resize
    margin: float


class RunSettings(Settings):
    model: Annotated[Name, NetworkRules()] = "small"
    model_args: Arguments = Field(default_factory=dict)
    image_size: Side | None = None
    store_size: Side | None = None
    resize: Resize = "squash"
    margin: Margin | None = None
    method: MethodName = "finetune"
    max_images: Annotated[int, Field(ge=2)] | None = None  # of each part of a split
    source: Annotated[SourceSettings, SourceRules()] = SourceSettings()
    train: Annotated[TrainSettings, TrainRules()] = TrainSettings()
    probe: Annotated[ProbeSettings, ProbeRules()] = ProbeSettings()
    head: Annotated[HeadSettings, HeadRules()] = HeadSettings()
    # The kinds of augmentation, in the order in which they are applied.
    zoom: Annotated[ZoomSettings, WindowKind()] = ZoomSettings()
    auto_augment: Annotated[AutoAugmentName, AutoAugmentKind()] = "none"
    prime: Annotated[PrimeSettings, PrimeKind()] = PrimeSettings(depth=0)
    transform: Annotated[Name | None, UserTransformKind()] = None
    transform_args: Arguments = Field(default_factory=dict)

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @classmethod
    def from_flat(cls, flat: Mapping[str, Value]) -> Self:
        """Settings with every default that depends on another setting filled in."""
        values = dict(with_weights_as_source(flat))
        for rules in RULES:
            values |= {k: value for k, value in rules.defaults(values).items() if values[k] is None}
        return cls.model_validate(nest(values))

    @classmethod
    def from_recorded(cls, flat: Mapping[str, Value]) -> Self:
        """Rebuilds settings from a record or an export, which omit those that had no effect."""
        return cls.from_flat(cls().flat() | _frozen_defaults() | dict(flat))

    def flat(self) -> Flat:
        """Every run setting, by dotted name."""
        return flatten(self.model_dump(include=set(RunSettings.model_fields)))

    @property
    def procedure(self) -> Method:
        """The `Method` object that `method` names."""
        return METHODS[self.method]

    @property
    def augments(self) -> bool:
        return self.procedure.augments(self.flat())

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
        """The names of the user's factories that a run calls."""
        return [name for name in (self.model, self.transform) if name and is_factory(name)]

    def for_pretraining(self) -> "RunSettings":
        """The settings of the run that pre-trains this run's source model on the source dataset."""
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
        """The settings that go into a run's id. Paths do not: their content is hashed instead."""
        defaults = _frozen_defaults()
        effective = {k: v for k, v in self.effective().items() if k not in SOURCE_LOCATIONS}
        return {key: value for key, value in effective.items() if value != defaults.get(key, ...)}

    def effective(self) -> Flat:
        """The settings that affect the run, by dotted name. Runs are equal if these are equal."""
        flat = self.flat()
        effective = {key: value for key, value in flat.items() if has_effect(key, flat)}
        if self.source.normalisation is None:  # The weights' file decides.
            effective.pop("source.normalisation", None)
        if self.max_images is None:
            del effective["max_images"]
        return effective

    def conflict(self) -> str | None:
        """An error message if individually valid settings are incompatible, or else None."""
        flat = self.flat()
        return next(filter(None, (rules.conflict(flat) for rules in RULES)), None)

    def image_conflict(self) -> str | None:
        """Like `conflict`, but ignoring the source model, whose origin an export does not record."""
        without_source = {"kind": "none", "weights": None}
        return self.model_copy(
            update={"source": self.source.model_copy(update=without_source)}
        ).conflict()


RULES = [
    annotation
    for field in RunSettings.model_fields.values()
    for annotation in field.metadata
    if isinstance(annotation, Rules)
]
AUGMENTATIONS = [rules for rules in RULES if isinstance(rules, Kind)]
# The settings that turn other settings on and off. Each is listed before those it controls.
SWITCHES = tuple(switch for rules in RULES for switch in rules.switches)


@cache
def augmentation_of(key: str) -> Kind | None:
    """The kind of augmentation that the setting `key` belongs to."""
    return next((kind for kind in AUGMENTATIONS if kind.owns(key)), None)


def has_effect(key: str, flat: Mapping[str, Value]) -> bool:
    """Whether `key` changes a run whose `SWITCHES` are those of `flat`."""
    flat = with_weights_as_source(flat)
    if kind := augmentation_of(key):
        return METHODS[str(flat["method"])].augments(flat) and kind.has_effect(key, flat)
    return _rules_of(key).has_effect(key, flat)


def is_built(key: str) -> bool:
    """Whether `key` changes an image store or a source model, which are built once and shared."""
    return key.split(".")[0] in ("model", "image_size", "store_size", "resize", "margin", "source")


def turned_on_by(keys: Iterable[str]) -> Flat:
    """The settings implied by `keys`: any setting of PRIME, for example, turns PRIME on."""
    kinds = filter(None, map(augmentation_of, keys))
    return {key: value for kind in kinds for key, value in kind.on.items()}


@cache
def _rules_of(key: str) -> Rules:
    return next(rules for rules in RULES if rules.owns(key))


@cache
def _frozen_defaults() -> Flat:
    off = {key: value for kind in AUGMENTATIONS for key, value in kind.off.items()}
    return off | FROZEN_DEFAULTS
