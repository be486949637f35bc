"""Gathers and checks everything that a sweep's runs will read. It does not need Ray."""

from collections.abc import Iterator, Mapping

from pipelines.datasets.copies.removal import without_copies
from pipelines.datasets.protocol import checked
from pipelines.factories import packed
from pipelines.storage import Location
from pipelines.storage.cache import default_cache
from search.inputs.datasets import SweepData
from search.inputs.fingerprints import dataset_fingerprint, source_fingerprints, sweep_fingerprints
from search.inputs.run_checks import check_runs
from search.inputs.stores import BuildStore, Stores
from search.inputs.variants import Variants
from search.inputs.weights import StartingWeights
from search.sweep import Sweep


class Inputs:
    def __init__(
        self,
        sweep: Sweep,
        cache: Location | None = None,
        release_keys: Mapping[str, str] | None = None,
    ) -> None:
        """`cache` is the default, for a sweep that names none.

        `release_keys` is given for a sweep that 0.1.0 began, and holds its key for each factory.
        Such a sweep keeps those keys, its normalisation and its parts: its rows depend on them.
        """
        self.sweep, self.from_release = sweep, release_keys is not None
        self.cache = Location(sweep.cache) if sweep.cache else cache or default_cache()
        self.launch_notes: list[str] = []
        self.data = SweepData(sweep, self.cache)
        self.variants = Variants(self.data)
        runs = [settings for _, settings in self.variants.all]
        factories = sorted({name for settings in runs for name in settings.factories})
        self.code = packed(factories) if factories else None
        self.weights = StartingWeights(self.cache, factories, release_keys)
        check_runs(runs)
        # Fail on a missing weights file before training starts. A race fetches its own, as needed.
        for settings in () if sweep.starts else runs:
            self.weights.file_for(settings)
        self.stores = Stores(self.data, self.variants.all, self.cache)
        self._dataset_fingerprints: dict[str, str] = {}

    def build_stores(self, build: BuildStore) -> None:
        """Builds the missing stores with `build`, then drops unreadable images and duplicates."""
        data, protocol = self.data, self.sweep.evaluation
        self.stores.build_missing(build)
        data.skip_unreadable(self.stores.faults())
        for name, store in self.stores.one_of_each_dataset().items():
            if dataset := data.datasets.get(name):
                unseen = without_copies(
                    dataset,
                    store,
                    protocol,
                    drop_doubtful=self.from_release,
                    trains_on_val=self.sweep.trains_on_val,
                )
                data.datasets[name] = checked(unseen, protocol)
            self._dataset_fingerprints[name] = dataset_fingerprint(data.all_datasets[name], store)

    def fingerprint(self, dataset: str) -> str:
        return self._dataset_fingerprints[dataset]

    def fingerprints(self) -> dict[str, str]:
        found = sweep_fingerprints(self._dataset_fingerprints, self.variants, self.weights)
        if self.sweep.starts:  # A run's id covers its start's weights, and the list may change.
            return found
        return found | source_fingerprints(self._dataset_fingerprints, self.variants, self.weights)

    def notes(self) -> Iterator[str]:
        """Warnings to show before training starts."""
        yield from self.launch_notes
        yield from self.weights.notes()
        yield from self.data.notes()
        for key in self.sweep.space:
            if not any(self.sweep.has_effect(key, policy) for policy in self.variants.policies):
                yield f"{key} has no effect in any trial, so it is not searched."
