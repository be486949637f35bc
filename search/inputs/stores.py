"""The image stores that a sweep needs: one for each dataset and preprocessing."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from pipelines.datasets import Dataset
from pipelines.datasets.source_data import form_of
from pipelines.images.store import Form, ImageStore
from pipelines.settings import Preprocessing
from pipelines.storage import Location
from search.inputs.datasets import SweepData
from search.inputs.variants import Variant

BuildStore = Callable[[ImageStore, Dataset], None]


class Stores(dict[tuple[str, Preprocessing], ImageStore]):
    """By dataset and preprocessing. Planning them opens no image."""

    def __init__(self, data: SweepData, variants: Iterable[Variant], cache: Location) -> None:
        self._data, self._cache = data, cache
        for name, settings in variants:
            self._plan(data.datasets[name], settings.preprocessing, "decoded")
            if settings.source.kind == "pretrain":
                dataset, own = data.add_source(settings.source), settings.for_pretraining()
                images, size = len(dataset.collection.manifest), own.preprocessing.size
                self._plan(dataset, own.preprocessing, form_of(settings.source, images, size))

    def one_of_each_dataset(self) -> dict[str, ImageStore]:
        return {name: store for (name, _), store in self.items()}

    def build_missing(self, build: BuildStore) -> None:
        for (name, _), store in self.items():
            if not store.exists():
                build(store, self._data.all_datasets[name])

    def faults(self) -> dict[str, dict[int, str]]:
        """By dataset and row, why an image could not be decoded."""
        found: dict[str, dict[int, str]] = defaultdict(dict)
        for (name, _), store in self.items():
            found[name] |= store.faults()
        return found

    def _plan(self, dataset: Dataset, preprocessing: Preprocessing, form: Form) -> None:
        if (key := (dataset.name, preprocessing)) not in self:
            self[key] = ImageStore.of(dataset.collection.manifest, preprocessing, self._cache, form)
