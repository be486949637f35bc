"""A row of the `launches` table: what a sweep was started with, each time that it was started."""

import json
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from search.sweep import Sweep


@dataclass(frozen=True)
class DatasetSummary:
    name: str
    base: str  # the name that it shares with its translated variants
    translation: float
    skipped: list[str]  # the error for each unreadable image
    synthetic: bool
    classes: list[str]
    notes: list[str]
    splits: dict[str, dict[str, int]]  # by split, the size of each part
    one_model: bool = False  # whether one model is trained for all of its splits


@dataclass(frozen=True)
class Launch:
    format: int
    started_at: datetime
    settings: dict[str, Any]  # as recorded. The `sweep` property validates them.
    fingerprints: dict[str, str]
    datasets: list[DatasetSummary]
    versions: dict[str, str]

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> Self:
        parsed = {key: json.loads(v) if isinstance(v, str) else v for key, v in row.items()}
        parsed["datasets"] = [DatasetSummary(**dataset) for dataset in parsed["datasets"]]
        return cls(**parsed)

    def row(self) -> dict[str, Any]:
        fields = asdict(self).items()
        return {key: json.dumps(v) if isinstance(v, dict | list) else v for key, v in fields}

    @property
    def searched_keys(self) -> list[str]:
        return list(self.settings["space"])

    @cached_property
    def sweep(self) -> Sweep:
        from search.sweep import Sweep  # Slow to import, and most queries do not need it.

        return Sweep.model_validate(self.settings)
