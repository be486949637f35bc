"""What `augtune preview` shows: the user's own training images, under which policies or values."""

from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from torch import nn

from pipelines.datasets import Collection, Reader
from pipelines.errors import InputError, did_you_mean
from pipelines.fields import Flat, Value, leaves
from pipelines.images.views import evaluation_view, training_view
from pipelines.inference.description import Description
from pipelines.settings import RunSettings, augmentation_of
from pipelines.storage import Location
from pipelines.storage.cache import default_cache
from search.display import policy_text, value_text
from search.preview.contact_sheet import SheetRow
from search.record import Row
from search.report.sentences import policy_title
from search.sampler import Sampler
from search.sweep import Sweep
from search.sweep.space import Range, dimension_of, values_of
from search.sweep.yaml_text import parse_yaml

SAMPLES, STEPS, MAX_ROWS = 3, 5, 24
_IMAGE_SETTINGS = ("resize", "margin", "image_size", "store_size")


class Preview:
    """Previews one split, by default the first. It needs no Ray, image store or weights."""

    def __init__(self, sweep: Sweep, split: str | None = None, seed: int = 0) -> None:
        self.sweep, self.seed = sweep, seed
        self.reader, self.split, self.collection = _find_split(sweep, split)
        self.base = sweep.base(self.reader, self.split)

    @property
    def original(self) -> SheetRow:
        plain = self._settings({})
        return SheetRow("original", "", plain, evaluation_view(plain))

    def examples(self, count: int) -> list[Row]:
        return list(islice(self._examples(), count))

    def policies(self, names: Sequence[str] = (), allow_code: bool = False) -> list[SheetRow]:
        """A row for each baseline or exported file in `names`.

        By default, the sweep's baselines and a few samples from its search space.
        """
        policies = [
            (policy_title(name).rpartition("/")[2], self._policy(name, allow_code), "")
            for name in names or self.sweep.baselines
        ]
        sampler = Sampler(self.sweep, self.seed)
        for _ in range(0 if names or not self.sweep.space else SAMPLES):
            if point := sampler.ask():
                visible = {key: value for key, value in point.items() if _is_visible(key)}
                policies.append(("from the search space", point, policy_text(visible)))
        sheet_rows = []
        for title, policy, detail in policies:
            settings = self._settings(policy)
            sheet_rows.append(SheetRow(title, detail, settings, training_view(settings)))
        return sheet_rows

    def along(
        self, text: str, names: Sequence[str] = (), allow_code: bool = False
    ) -> list[SheetRow]:
        """`text` is KEY or KEY=V1,V2. The rows share their random draws as far as they can."""
        key, _, given = text.partition("=")
        if key not in leaves(RunSettings) or not _is_visible(key):
            known = [name for name in leaves(RunSettings) if _is_visible(name)]
            raise InputError(
                f"--along: {key} is not a setting that changes the images.{did_you_mean(key, known)}"
            )
        if len(names) > 1:
            raise InputError("--along varies one policy. Give --policy once.")
        policy: Flat = self._policy(names[0], allow_code) if names else {"train.flip": False}
        kind = augmentation_of(key)
        if kind and kind.is_off(self.base | policy):
            policy |= kind.on
        sheet_rows = []
        for value in self._values(key, given):
            settings = self._settings(policy | {key: value})
            settings = settings.for_pretraining() if key.startswith("source.") else settings
            alone = kind.isolated(key, settings.flat()) if kind and not names else None
            view = nn.Sequential(evaluation_view(settings), alone) if alone else None
            sheet_rows.append(
                SheetRow(value_text(value), key, settings, view or training_view(settings))
            )
        return sheet_rows

    def _examples(self) -> Iterator[Row]:
        """Training images at random, each class in turn."""
        rows = np.random.default_rng(self.seed).permutation(self.collection.splits[self.split][0])
        labels = self.collection.labels[rows]
        for turn in zip_longest(*(rows[labels == label] for label in dict.fromkeys(labels))):
            for row in (row for row in turn if row is not None):
                yield self.collection.manifest.slice(row, 1).to_pylist()[0]

    def _policy(self, name: str, allow_code: bool) -> Flat:
        if name in self.sweep.known_baselines:
            return self.sweep.baseline(name, self.reader, self.split)
        if not Location(name).is_file():
            raise InputError(
                f"--policy: {name} is neither an exported policy.json nor one of "
                f"{', '.join(self.sweep.known_baselines)}."
            )
        description = Description.parse(Location(name).read_bytes(), "policy", name)
        allowed = allow_code or description.settings.get("transform") == self.base["transform"]
        settings = description.with_code("transform", name, None, allowed).run_settings()
        return {k: v for k, v in settings.flat().items() if _is_visible(k)}

    def _settings(self, policy: Flat) -> RunSettings:
        settings = RunSettings.from_flat(self.base | policy)
        if conflict := settings.conflict():
            raise InputError(f"This policy cannot be shown: {conflict}.")
        return settings

    def _values(self, key: str, given: str) -> Sequence[Value]:
        dimension = self.sweep.space.get(key)
        if given:
            try:
                dimension = dimension_of(
                    key, parse_yaml(f"[{given}]".encode(), "--along", Path.cwd())
                )
            except ValueError as error:
                cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
                raise InputError(f"--along {key}={given}: {cause}.") from None
        usual = kind.preview_values if (kind := augmentation_of(key)) else {}
        if dimension is None and key not in usual:
            raise InputError(f"The sweep does not search {key}. Give values: --along {key}=1,2,3.")
        values = usual[key] if dimension is None else values_of(dimension)
        if values is None:
            assert isinstance(dimension, Range)
            ends = dimension.low, dimension.high, STEPS
            return (np.geomspace(*ends) if dimension.log else np.linspace(*ends)).tolist()
        picked = np.linspace(0, len(values) - 1, min(len(values), MAX_ROWS)).round()
        return [values[int(at)] for at in picked]


def _find_split(sweep: Sweep, wanted: str | None) -> tuple[Reader, str, Collection]:
    cache, known = Location(sweep.cache) if sweep.cache else default_cache(), []
    # The dataset that is named comes first, so that no other need be read.
    for reader in sorted(sweep.data, key=lambda r: not (wanted or "").startswith(r.title)):
        collection = reader.collection(cache)
        for split in (s for s in reader.splits or collection.splits if s in collection.splits):
            if wanted in (None, split, reader.title, f"{reader.title}/{split}"):
                return reader, split, collection
            known.append(split if len(sweep.data) == 1 else f"{reader.title}/{split}")
    raise InputError(f"There is no such split. The sweep has {', '.join(known) or 'none'}.")


def _is_visible(key: str) -> bool:
    """Whether the setting changes a picture."""
    return key in _IMAGE_SETTINGS or key.startswith("source.zoom.") or bool(augmentation_of(key))
