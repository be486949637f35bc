"""What a sweep's runs read: its datasets, their image stores and the weights they start from."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from pipelines.cache import default_cache
from pipelines.datasets import Dataset, Reader, divide
from pipelines.datasets.copies import without_copies
from pipelines.datasets.manifest import PARTS
from pipelines.datasets.protocol import checked, without
from pipelines.errors import InputError, listing
from pipelines.factories import code_key, is_factory, packed
from pipelines.fields import ARGUMENT_SECTIONS, Flat, splits_named
from pipelines.keys import key_of
from pipelines.settings import Preprocessing, RunSettings
from pipelines.sources.data import form_of, read_source, source_name
from pipelines.sources.ready_made import Start, origin_of, ready_made
from pipelines.storage import Place
from pipelines.store import Form, ImageStore
from search.baselines import without_augmentation
from search.display import counted
from search.run_checks import check_runs
from search.space import extremes_of
from search.sweep import Sweep
from search.validation import did_you_mean

# The start of a factory's name among the fingerprints.
CODE_OF = "The code of "


@dataclass(frozen=True)
class SplitOrigin:
    reader: Reader
    own_name: str  # within its dataset


class Inputs:
    """Reads and checks everything that can be checked before the first trial, without Ray."""

    def __init__(
        self,
        sweep: Sweep,
        cache: Place | None = None,
        release_keys: Mapping[str, str] | None = None,
    ) -> None:
        """`cache` is the default, for a sweep that names none.

        `release_keys` is given for a sweep that 0.1.0 began, and holds its key for each factory.
        Such a sweep keeps those keys, its normalisation and its parts, because its rows depend on them.
        """
        self.sweep, self._release_keys = sweep, release_keys
        self.launch_notes: list[str] = []
        self._shape_keys: dict[str, str] = {}
        self.cache = Place(sweep.cache) if sweep.cache else cache or default_cache()
        self.datasets: dict[str, Dataset] = {}
        self.splits: dict[str, SplitOrigin] = {}
        self._own_names: set[str] = set()
        for reader in sweep.data:
            self._read(reader)
        self._check_policies()
        self.source_data: dict[str, Dataset] = {}
        self.stores: dict[tuple[str, Preprocessing], ImageStore] = {}
        self._starts: dict[str, Start | None] = {}
        self._fingerprints: dict[str, str] = {}
        self.variants = list(dict.fromkeys(self._all_settings()))
        self.skipped: dict[str, list[str]] = {}
        names = sorted({name for _, settings in self.variants for name in settings.factories})
        self.code = packed(names) if names else None
        self.code_keys = {name: code_key(name) for name in names}
        check_runs([settings for _, settings in self.variants])
        for name, settings in self.variants:
            self._require(name, settings)

    @property
    def dataset_of(self) -> dict[str, str]:
        """Each split's dataset."""
        return {split: origin.reader.title for split, origin in self.splits.items()}

    @property
    def everything(self) -> dict[str, Dataset]:
        return self.datasets | self.source_data

    def baseline(self, name: str, split: str, winner: Flat | None = None) -> Flat:
        origin = self.splits[split]
        return self.sweep.baseline(name, origin.reader, origin.own_name, winner)

    def settings_for(self, split: str, policy: Flat) -> RunSettings:
        origin = self.splits[split]
        return RunSettings.from_flat(self.sweep.base(origin.reader, origin.own_name) | policy)

    def start_of(self, settings: RunSettings) -> Place | None:
        """The ready-made weights that a run, or its pre-training, starts from."""
        origin = origin_of(settings)
        if origin not in self._starts:
            is_old = settings.model in (self._release_keys or ())
            key = None if is_old or settings.source.kind != "file" else self.network_key(settings)
            keep_default = self._release_keys is not None
            self._starts[origin] = ready_made(settings, self.cache, key, keep_default)
        return start.file if (start := self._starts[origin]) else None

    def network_key(self, settings: RunSettings) -> str | None:
        """For the cache's keys: the code and the shapes of a user's network. None for any other."""
        if not is_factory(settings.model):
            return None
        recorded = (self._release_keys or {}).get(settings.model)
        return recorded or key_of(self.code_keys[settings.model], self._shape_key(settings))

    def _shape_key(self, settings: RunSettings) -> str:
        """Shows what the code does not, such as a width that the factory reads from a file."""
        from pipelines.models import shapes_of  # imports torch

        if (call := _call_of(settings)) not in self._shape_keys:
            self._shape_keys[call] = key_of(shapes_of(settings))
        return self._shape_keys[call]

    def store_of(self, dataset: str, preprocessing: Preprocessing) -> ImageStore:
        return self.stores[dataset, preprocessing]

    def build_stores(self, build: Callable[[ImageStore, Dataset], None]) -> None:
        """Has `build` make the missing stores, and then knows the images by their content."""
        for (name, _), store in self.stores.items():
            if not store.exists():
                build(store, self.everything[name])
        self._skip_unreadable()
        for name, store in {name: store for (name, _), store in self.stores.items()}.items():
            if name in self.datasets:
                unseen = without_copies(
                    self.datasets[name],
                    store,
                    self.sweep.protocol,
                    drop_doubtful=self._release_keys is not None,
                )
                self.datasets[name] = checked(unseen, self.sweep.protocol)
            self._fingerprints[name] = _fingerprint(
                self.everything[name], store.digests().tobytes()
            )

    def _skip_unreadable(self) -> None:
        faults: dict[str, dict[int, str]] = defaultdict(dict)
        for (name, _), store in self.stores.items():
            faults[name] |= store.faults()
        self.skipped = {name: sorted(set(own.values())) for name, own in faults.items() if own}
        if self.skipped and self.sweep.unreadable == "error":
            named = sorted({fault for own in self.skipped.values() for fault in own})
            raise InputError(
                f"{counted(len(named), 'image')} cannot be read. Replace or remove them, or skip "
                "them with --set unreadable=skip:" + listing(named, most=1000)
            )
        for datasets in (self.datasets, self.source_data):
            for name in datasets.keys() & self.skipped.keys():
                datasets[name] = without(datasets[name], list(faults[name]))

    def fingerprint(self, name: str) -> str:
        return self._fingerprints[name]

    def fingerprints(self) -> dict[str, str]:
        """What must not change during a sweep, under the names that a message gives it."""
        found = {f"The dataset {name}": self.fingerprint(name) for name in self.datasets}
        found |= {CODE_OF + name: key for name, key in self.code_keys.items()}
        found |= {
            f"The network that {_call_of(settings)} builds": self._shape_key(settings)
            for _, settings in self.variants
            if is_factory(settings.model)
        }
        starts, sources = set(), set()
        for policy in self.sweep.variants() if self.sweep.searches else ():
            for _, settings in self.sweep.everywhere(policy):
                if start := self.start_of(settings):
                    starts.add(start.stem)
                if settings.source.kind == "pretrain":
                    sources.add(self.fingerprint(source_name(settings.source)))
        named = {"The source model's file (source.path)": starts, "source.data": sources}
        return found | {name: key_of(sorted(keys)) for name, keys in named.items() if keys}

    def notes(self) -> Iterator[str]:
        """What the user should know before any time is spent."""
        yield from self.launch_notes
        yield from dict.fromkeys(s.note for s in self._starts.values() if s and s.note)
        for name, dataset in self.datasets.items():
            if dataset.collection.synthetic:
                yield f"{name}: synthetic data."
            yield from (f"{name}: {note}." for note in dataset.notes)
        sources = {note for dataset in self.source_data.values() for note in dataset.notes}
        yield from (f"source.data: {note}." for note in sorted(sources))
        if skipped := {fault for own in self.skipped.values() for fault in own}:
            yield f"Skipping {counted(len(skipped), 'image')} that cannot be read."
        for key in self.sweep.space:
            if not any(self.sweep.has_effect(key, policy) for policy in self.sweep.variants()):
                yield f"{key} has no effect in any trial, so it is not searched."

    def summary(self) -> list[dict[str, Any]]:
        readers = {reader.title: reader for reader in self.sweep.data}
        of_sources = [fault for name in self.source_data for fault in self.skipped.get(name, ())]
        return [
            {
                "name": name,
                "base": readers[name].base_title,
                "translation": readers[name].translate,
                "skipped": list(dict.fromkeys([*self.skipped.get(name, ()), *of_sources])),
                "synthetic": dataset.collection.synthetic,
                "classes": dataset.collection.classes,
                "notes": list(dataset.notes),
                "splits": {
                    split.name: {part: len(split.part(part)) for part in PARTS}
                    for split in dataset.splits.values()
                },
            }
            for name, dataset in self.datasets.items()
        ]

    def _read(self, reader: Reader) -> None:
        collection, title = reader.collection(self.cache), reader.title
        for name in reader.splits or ():
            if name not in collection.splits:
                known = list(collection.splits)
                raise InputError(
                    f"{title} has no split {name}, only {', '.join(known)}.{did_you_mean(name, known)}"
                )
        alone = len(self.sweep.data) == 1
        names = {
            own: own if alone or own == title else f"{title}/{own}"
            for own in reader.splits or collection.splits
        }
        self.datasets[title] = divide(title, collection, self.sweep.protocol, names)
        self.splits |= {given: SplitOrigin(reader, own) for own, given in names.items()}
        self._own_names.update(collection.splits)

    def _check_policies(self) -> None:
        sweep = self.sweep
        given = {f"policies.{name}": sweep.policies.get(name, {}) for name in sweep.baselines}
        given |= {f"data.{reader.title}": reader.overrides for reader in sweep.data}
        for where, settings in given.items():
            if unknown := splits_named(settings) - self._own_names:
                raise InputError(
                    f"{where} gives a value for {min(unknown)}, which is not a split. "
                    f"The splits are {', '.join(sorted(self._own_names))}."
                )
        for name in sweep.baselines:
            for split in self.splits:
                if conflict := self.settings_for(split, self.baseline(name, split)).conflict():
                    raise InputError(f"In the baseline {name}, {conflict}.")

    def _all_settings(self) -> Iterator[tuple[str, RunSettings]]:
        """With its dataset, settings for every store, network and source that a run can need."""
        sweep = self.sweep
        policies = list(sweep.variants()) if sweep.searches else []
        for key in sweep.space if policies else ():
            if key in ("train.freeze", "probe.layer") or key.partition(".")[0] in ARGUMENT_SECTIONS:
                values = extremes_of(sweep.space[key])
                policies += [
                    policy | {key: value} for policy in sweep.variants() for value in values
                ]
        for policy in policies:
            yield from ((reader.title, settings) for reader, settings in sweep.everywhere(policy))
        # A named policy may combine its own source data with any winner's image size.
        winners = {key_of(own): own for own in map(without_augmentation, policies)}.values()
        for split, dataset in self.dataset_of.items():
            for name in sweep.baselines:
                for winner in (None, *(winners if name in sweep.policies else ())):
                    yield dataset, self.settings_for(split, self.baseline(name, split, winner))

    def _require(self, dataset: str, settings: RunSettings) -> None:
        self.start_of(settings)
        self._plan_store(dataset, settings.preprocessing, "decoded")
        if settings.source.kind == "pretrain":
            name, preprocessing = (
                source_name(settings.source),
                settings.for_pretraining().preprocessing,
            )
            if name not in self.source_data:
                self.source_data[name] = read_source(settings.source, self.cache)
            manifest = self.source_data[name].collection.manifest
            if (
                "source.margin" in self.sweep.space
                and settings.source.crops != "baseline"
                and manifest["box"].null_count == len(manifest)
            ):
                raise InputError("source.margin is searched, but source.data has no boxes.")
            form = form_of(settings.source, len(manifest), preprocessing.size)
            self._plan_store(name, preprocessing, form)

    def _plan_store(self, name: str, preprocessing: Preprocessing, form: Form) -> None:
        if (name, preprocessing) not in self.stores:
            manifest = self.everything[name].collection.manifest
            self.stores[name, preprocessing] = ImageStore.of(
                manifest, preprocessing, self.cache, form
            )


def _call_of(settings: RunSettings) -> str:
    arguments = ", ".join(f"{key}={value!r}" for key, value in sorted(settings.model_args.items()))
    return f"{settings.model}({arguments})"


def _fingerprint(dataset: Dataset, digests: bytes) -> str:
    """Covers the images' bytes, their boxes, labels and groups, and the part that each is in."""
    collection = dataset.collection
    content = sha256(digests + collection.labels.tobytes() + collection.groups.tobytes())
    for split in dataset.splits.values():
        for part in PARTS:
            content.update(part.encode() + split.part(part).astype("<i8").tobytes())
    return key_of(content.hexdigest(), collection.classes)
