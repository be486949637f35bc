"""What `augtune preview` shows: the user's own training images, under which policies or values."""

from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from torch import nn

from pipelines.augment import Colour, Spatial, Spectral
from pipelines.augment.policy import evaluation_view, training_view
from pipelines.cache import default_cache
from pipelines.datasets import Collection, Reader
from pipelines.errors import InputError
from pipelines.exported import Description
from pipelines.fields import Flat, Value, flatten, leaves
from pipelines.settings import RunSettings
from pipelines.storage import Place
from search.contact_sheet import Strip
from search.display import policy_text, value_text
from search.record import Row
from search.report_text import policy_title
from search.sampler import Sampler
from search.space import Range, dimension_of, values_of
from search.sweep import Sweep
from search.validation import did_you_mean
from search.yaml_text import parse_yaml

SAMPLES, STEPS, MOST_ROWS = 3, 5, 24
# The filling-level paper's Figures 1 and 2.
PAPERS_VALUES: dict[str, Sequence[Value]] = {
    "prime.spatial_cutoff": (2, 5, 10, 20, 40, 100, 300),
    "prime.colour_cutoff": (2, 5, 10, 20, 40, 100, 300),
    "prime.spectral_size": (3, 5, 7, 9, 11, 13, 15),
}
# How the names of the settings that change a picture begin.
_VISIBLE = (
    *("prime.", "zoom.", "source.zoom.", "auto_augment", "transform", "train.flip", "train.crop"),
    *("resize", "margin", "image_size", "store_size"),
)


class Preview:
    """Of one split, by default the sweep's first. It needs no Ray, image store or weights."""

    def __init__(self, sweep: Sweep, split: str | None = None, seed: int = 0) -> None:
        self.sweep, self.seed = sweep, seed
        self.reader, self.split, self.collection = _find_split(sweep, split)
        self.base = sweep.base(self.reader, self.split)

    @property
    def original(self) -> Strip:
        plain = self._settings({})
        return Strip("original", "", plain, evaluation_view(plain))

    def examples(self, count: int) -> list[Row]:
        return list(islice(self._examples(), count))

    def policies(self, names: Sequence[str] = (), allow_code: bool = False) -> list[Strip]:
        """Baselines or exported files. By default: the sweep's baselines and points of its space."""
        policies = [
            (policy_title(name).rpartition("/")[2], self._policy(name, allow_code), "")
            for name in names or self.sweep.baselines
        ]
        sampler = Sampler(self.sweep, self.seed)
        for _ in range(0 if names or not self.sweep.space else SAMPLES):
            if point := sampler.ask():
                visible = {key: value for key, value in point.items() if key.startswith(_VISIBLE)}
                policies.append(("from the space", point, policy_text(visible)))
        strips = []
        for title, policy, detail in policies:
            settings = self._settings(policy)
            strips.append(Strip(title, detail, settings, training_view(settings)))
        return strips

    def along(self, text: str, names: Sequence[str] = (), allow_code: bool = False) -> list[Strip]:
        """`text` is KEY or KEY=V1,V2. The rows share their random draws as far as they can."""
        key, _, given = text.partition("=")
        if key not in leaves(RunSettings) or not key.startswith(_VISIBLE):
            known = [name for name in leaves(RunSettings) if name.startswith(_VISIBLE)]
            raise InputError(
                f"--along: {key} is not a setting that changes the images.{did_you_mean(key, known)}"
            )
        if len(names) > 1:
            raise InputError("--along varies one policy. Give --policy once.")
        policy: Flat = self._policy(names[0], allow_code) if names else {"train.flip": False}
        if key.startswith("prime.") and not (self.base | policy)["prime.depth"]:
            policy |= {"prime.depth": 3}
        strips = []
        for value in self._values(key, given):
            settings = self._settings(policy | {key: value})
            settings = settings.for_pretraining() if key.startswith("source.") else settings
            alone = None if names else _primitive(key, settings)
            view = nn.Sequential(evaluation_view(settings), alone) if alone else None
            strips.append(Strip(value_text(value), key, settings, view or training_view(settings)))
        return strips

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
        if not Place(name).is_file():
            raise InputError(
                f"--policy: {name} is neither an exported policy.json nor one of "
                f"{', '.join(self.sweep.known_baselines)}."
            )
        description = Description.parse(Place(name).read_bytes(), "policy", name)
        allowed = allow_code or description.settings.get("transform") == self.base["transform"]
        settings = description.with_code("transform", name, None, allowed).run_settings()
        return {k: v for k, v in flatten(settings.model_dump()).items() if k.startswith(_VISIBLE)}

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
        if dimension is None and key not in PAPERS_VALUES:
            raise InputError(f"The sweep does not search {key}. Give values: --along {key}=1,2,3.")
        values = PAPERS_VALUES[key] if dimension is None else values_of(dimension)
        if values is None:
            assert isinstance(dimension, Range)
            ends = dimension.low, dimension.high, STEPS
            return (np.geomspace(*ends) if dimension.log else np.linspace(*ends)).tolist()
        picked = np.linspace(0, len(values) - 1, min(len(values), MOST_ROWS)).round()
        return [values[int(at)] for at in picked]


def _find_split(sweep: Sweep, wanted: str | None) -> tuple[Reader, str, Collection]:
    cache, known = Place(sweep.cache) if sweep.cache else default_cache(), []
    # The dataset that is named comes first, so that no other need be read.
    for reader in sorted(sweep.data, key=lambda r: not (wanted or "").startswith(r.title)):
        collection = reader.collection(cache)
        for split in (s for s in reader.splits or collection.splits if s in collection.splits):
            if wanted in (None, split, reader.title, f"{reader.title}/{split}"):
                return reader, split, collection
            known.append(split if len(sweep.data) == 1 else f"{reader.title}/{split}")
    raise InputError(f"There is no such split. The sweep has {', '.join(known) or 'none'}.")


def _primitive(key: str, settings: RunSettings) -> nn.Module | None:
    """A primitive's own setting is shown on that primitive alone, as the paper shows it."""
    prime = settings.prime
    primitives = {
        "prime.spatial": Spatial(prime.spatial_cutoff),
        "prime.colour": Colour(prime.colour_cutoff, prime.colour_variance, prime.colour_band),
        "prime.spectral": Spectral(prime.spectral_size, prime.spectral_variance),
    }
    return primitives.get(key.partition("_")[0])
