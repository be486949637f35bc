"""A sweep's datasets, divided into splits, and the run settings that each split has."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pipelines.datasets import Dataset, Reader, divide
from pipelines.datasets.manifest import PARTS
from pipelines.datasets.protocol import without
from pipelines.datasets.source_data import read_source, source_name
from pipelines.errors import InputError, did_you_mean, listing
from pipelines.fields import Flat, splits_named
from pipelines.settings import RunSettings, SourceSettings
from pipelines.storage import Location
from search.display import counted
from search.record import DatasetSummary
from search.sweep import Sweep


@dataclass(frozen=True)
class SplitOrigin:
    reader: Reader
    own_name: str  # within its dataset


class SweepData:
    """Lists the images without decoding them."""

    def __init__(self, sweep: Sweep, cache: Location) -> None:
        self.sweep, self._cache = sweep, cache
        self.datasets: dict[str, Dataset] = {}
        self.source_datasets: dict[str, Dataset] = {}  # to pre-train on
        self.splits: dict[str, SplitOrigin] = {}
        self.skipped: dict[str, list[str]] = {}  # by dataset, why each image cannot be read
        self._own_names: set[str] = set()
        for reader in sweep.data:
            self._read(reader)
        self._check_policies()

    @property
    def dataset_of(self) -> dict[str, str]:
        """Each split's dataset."""
        return {split: origin.reader.title for split, origin in self.splits.items()}

    @property
    def all_datasets(self) -> dict[str, Dataset]:
        return self.datasets | self.source_datasets

    def baseline(self, name: str, split: str, winner: Flat | None = None) -> Flat:
        origin = self.splits[split]
        return self.sweep.baseline(name, origin.reader, origin.own_name, winner)

    def settings_for(self, split: str, policy: Flat) -> RunSettings:
        origin = self.splits[split]
        return RunSettings.from_flat(self.sweep.base(origin.reader, origin.own_name) | policy)

    def add_source(self, source: SourceSettings) -> Dataset:
        """The dataset that `source` is pre-trained on, read if it has not been yet."""
        if (name := source_name(source)) not in self.source_datasets:
            self.source_datasets[name] = read_source(source, self._cache)
        boxes = self.source_datasets[name].collection.manifest["box"]
        unboxed = source.crops != "baseline" and boxes.null_count == len(boxes)
        if unboxed and "source.margin" in self.sweep.space:
            raise InputError("source.margin is searched, but source.data has no boxes.")
        return self.source_datasets[name]

    def skip_unreadable(self, faults: Mapping[str, Mapping[int, str]]) -> None:
        """`faults` holds, by dataset and row, why an image could not be decoded."""
        self.skipped = {name: sorted(set(own.values())) for name, own in faults.items() if own}
        if self.skipped and self.sweep.unreadable == "error":
            named = sorted({fault for own in self.skipped.values() for fault in own})
            raise InputError(
                f"{counted(len(named), 'image')} cannot be read. Replace or remove them, or skip "
                "them with --set unreadable=skip:" + listing(named, most=1000)
            )
        for datasets in (self.datasets, self.source_datasets):
            for name in datasets.keys() & self.skipped.keys():
                datasets[name] = without(datasets[name], list(faults[name]))

    def notes(self) -> Iterator[str]:
        for name, dataset in self.datasets.items():
            if dataset.collection.synthetic:
                yield f"{name}: synthetic data."
            yield from (f"{name}: {note}." for note in dataset.notes)
        sources = {note for dataset in self.source_datasets.values() for note in dataset.notes}
        yield from (f"source.data: {note}." for note in sorted(sources))
        if skipped := {fault for own in self.skipped.values() for fault in own}:
            yield f"Skipping {counted(len(skipped), 'image')} that cannot be read."

    def summary(self) -> list[DatasetSummary]:
        readers = {reader.title: reader for reader in self.sweep.data}
        of_sources = [f for name in self.source_datasets for f in self.skipped.get(name, ())]
        return [
            DatasetSummary(
                name=name,
                base=readers[name].base_title,
                translation=readers[name].translate,
                skipped=list(dict.fromkeys([*self.skipped.get(name, ()), *of_sources])),
                synthetic=dataset.collection.synthetic,
                classes=dataset.collection.classes,
                notes=list(dataset.notes),
                one_model=dataset.one_model,
                splits={
                    split.name: {part: len(split.part(part)) for part in PARTS}
                    for split in dataset.splits.values()
                },
            )
            for name, dataset in self.datasets.items()
        ]

    def _read(self, reader: Reader) -> None:
        collection, title = reader.collection(self._cache), reader.title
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
        self.datasets[title] = divide(title, collection, self.sweep.evaluation, names)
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
