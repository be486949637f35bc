"""Nested samples of a sweep's images, from a few of each class to all of them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from pipelines.datasets import Dataset
from pipelines.datasets.manifest import PARTS
from pipelines.datasets.samples.subsets import Subsets

# Each size is this many times the one before, so at most that share of the time is lost in rounding.
STEP = 1.06

Masks = Mapping[str, np.ndarray]  # by dataset, a flag for each row


class Samples:
    """A sample's size is its `max_images`. The last of `sizes` holds every image, or `limit`."""

    def __init__(self, datasets: Mapping[str, Dataset], limit: int | None) -> None:
        self.datasets, self.limit = datasets, limit
        self.classes = max(len(dataset.collection.classes) for dataset in datasets.values())
        largest = max(_count(d, part) for d in datasets.values() for part in PARTS)
        self.sizes = [min(2 * self.classes, largest, limit or largest)]
        while self.sizes[-1] < min(largest, limit or largest):
            self.sizes.append(min(math.ceil(self.sizes[-1] * STEP), largest, limit or largest))
        # By dataset and part, the smallest size at which each row is in that part.
        self._enters = {name: self._entry_sizes(dataset) for name, dataset in datasets.items()}

    def at_least(self, size: float) -> int:
        return next((own for own in self.sizes if own >= size), self.sizes[-1])

    def max_images(self, size: int) -> int | None:
        """The run setting that gives this sample."""
        return self.limit if size == self.sizes[-1] else size

    def nothing(self) -> dict[str, np.ndarray]:
        return {n: np.zeros(len(d.collection.labels), bool) for n, d in self.datasets.items()}

    def missing(
        self, size: int, cached: Masks, parts: Sequence[str] = PARTS
    ) -> dict[str, np.ndarray]:
        """By dataset, the sample's rows that are not `cached`, those of smaller samples first."""
        found = {}
        for name, first in self._first_sizes(parts).items():
            rows = np.flatnonzero((first <= size) & ~cached[name])
            found[name] = rows[np.argsort(first[rows], kind="stable")]
        return found

    def count(self, size: int, parts: Sequence[str] = PARTS, cached: Masks | None = None) -> int:
        return sum(
            int(np.count_nonzero((first <= size) & (~cached[name] if cached else True)))
            for name, first in self._first_sizes(parts).items()
        )

    def largest_within(self, cached: Masks) -> int:
        """The largest sample that is all `cached`, or else the smallest there is."""
        return max(
            (s for s in self.sizes if not self.count(s, cached=cached)), default=self.sizes[0]
        )

    def _first_sizes(self, parts: Sequence[str]) -> dict[str, np.ndarray]:
        return {n: np.minimum.reduce([own[p] for p in parts]) for n, own in self._enters.items()}

    def _entry_sizes(self, dataset: Dataset) -> dict[str, np.ndarray]:
        enters = {part: np.full(len(dataset.collection.labels), np.inf) for part in PARTS}
        subsets = Subsets(dataset)
        for size in reversed(self.sizes):
            for split in subsets.capped(self.max_images(size)).splits.values():
                for part in PARTS:
                    enters[part][split.part(part)] = size
        return enters


def _count(dataset: Dataset, part: str) -> int:
    return len(np.unique(np.concatenate([split.part(part) for split in dataset.splits.values()])))
