"""The settings of one run. It avoids importing torch, so reading a sweep or a record is quick."""

from pipelines.augment.kinds.prime import PrimeSettings
from pipelines.settings.methods import METHODS, Method
from pipelines.settings.protocols import PROTOCOLS, Protocol, ProtocolName
from pipelines.settings.run import (
    AUGMENTATIONS,
    SWITCHES,
    Preprocessing,
    RunSettings,
    augmentation_of,
    has_effect,
    is_built,
    turned_on_by,
)
from pipelines.settings.sections.head import HeadSettings
from pipelines.settings.sections.probe import ProbeSettings
from pipelines.settings.sections.source import SOURCE_LOCATIONS, SourceSettings
from pipelines.settings.sections.train import TrainSettings

__all__ = [
    "AUGMENTATIONS",
    "METHODS",
    "PROTOCOLS",
    "SOURCE_LOCATIONS",
    "SWITCHES",
    "HeadSettings",
    "Method",
    "Preprocessing",
    "PrimeSettings",
    "ProbeSettings",
    "Protocol",
    "ProtocolName",
    "RunSettings",
    "SourceSettings",
    "TrainSettings",
    "augmentation_of",
    "has_effect",
    "is_built",
    "turned_on_by",
]
