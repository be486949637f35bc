"""Views of a dataset that keep its manifest, and so its image store, but use other rows."""

from dataclasses import dataclass, replace

import numpy as np

from pipelines.datasets.manifest import PARTS, Dataset, Split
from pipelines.datasets.samples.sampling import equal_shares, random_keys, ranks_within

_TRAIN_PER_IN_DOMAIN = 5


def capped(dataset: Dataset, most: int | None) -> Dataset:
    """Keeps about `most` images in each of train, val and test, and a fifth as many in in_domain.

    A smaller cap gives a subset of a larger one. Train takes the classes in turn, while val and
    test keep their class mix. All three keep at least one image of each class, whatever the cap.
    """
    return dataset if most is None else Subsets(dataset).capped(most)


class Subsets:
    """Sorts a dataset once, so that `capped` is quick for any number of caps."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        keys = random_keys(dataset.collection, "capped")
        self._orders = [
            (
                _balanced(dataset, split.train, keys),
                _Order(_in_mix_order(dataset, split.in_domain, keys), 0, split.in_domain[:0]),
                _scored(dataset, split.val, keys),
                _scored(dataset, split.test, keys),
            )
            for split in dataset.splits.values()
        ]

    def capped(self, most: int | None) -> Dataset:
        if most is None:
            return self.dataset
        val, test = (_allowances(self.dataset, part, most) for part in ("val", "test"))
        splits = {}
        for at, (name, orders) in enumerate(zip(self.dataset.splits, self._orders, strict=True)):
            counts = most, most // _TRAIN_PER_IN_DOMAIN, val[at], test[at]
            splits[name] = Split(name, *map(_Order.first, orders, counts))
        return replace(self.dataset, splits=splits)


@dataclass(frozen=True)
class _Order:
    """A part's rows in the order in which they are taken. `least` and `always` are always kept."""

    rows: np.ndarray
    least: int
    always: np.ndarray

    def first(self, count: int) -> np.ndarray:
        return np.union1d(self.rows[: max(count, self.least)], self.always)


def merged(dataset: Dataset) -> Split:
    """The splits of a `one_model` dataset as one, under the name of the first."""
    splits = list(dataset.splits.values())
    if len(splits) > 1 and not dataset.one_model:
        raise ValueError(f"The splits of {dataset.name} do not share one training set.")
    val, test = (np.unique(np.concatenate([s.part(p) for s in splits])) for p in ("val", "test"))
    return replace(splits[0], val=val, test=test)


def for_refit(dataset: Dataset, split_name: str) -> Dataset:
    """One split that holds each labelled photo once, unaltered, and leaves nothing to test on.

    Its train is the photos of the training domain, and its val the real shifted ones, if any.
    """
    split = merged(dataset) if dataset.one_model else dataset.splits[split_name]
    originals, source = dataset.collection.originals, ("train", "in_domain", *dataset.held_out)
    train = np.unique(originals[np.concatenate([split.part(part) for part in source])])
    every = originals[np.concatenate([split.part(part) for part in PARTS])]
    refit = Split(split_name, train, train[:0], np.setdiff1d(every, train), train[:0])
    return replace(dataset, splits={split_name: refit}, val_is_shifted=True, held_out=())


def _allowances(dataset: Dataset, part: str, most: int) -> list[int]:
    sizes = np.array([len(split.part(part)) for split in dataset.splits.values()])
    # What is held out of one training set is the same in every split, so there is nothing to share.
    if dataset.one_model and part not in dataset.held_out:
        return equal_shares(sizes, most).tolist()
    return [most] * len(sizes)


def _places_in_class(dataset: Dataset, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """A random order within each class, which takes its groups and their clusters in turn."""
    labels, places = dataset.collection.labels[rows], np.zeros(len(rows), np.int64)
    for units in (dataset.clusters[rows], dataset.collection.groups[rows]):
        places = ranks_within(units * len(dataset.collection.classes) + labels, places, keys[rows])
    return ranks_within(labels, places, keys[rows])


def _balanced(dataset: Dataset, rows: np.ndarray, keys: np.ndarray) -> _Order:
    places = _places_in_class(dataset, rows, keys)
    order = np.lexsort((keys[rows], places))
    return _Order(rows[order], int(np.count_nonzero(places == 0)), rows[:0])


def _in_mix_order(dataset: Dataset, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`rows` in an order that starts with one of each class, and then keeps the class mix."""
    labels = dataset.collection.labels[rows]
    progress = _places_in_class(dataset, rows, keys) / np.bincount(labels)[labels]
    return rows[np.lexsort((keys[rows], progress))]


def _scored(dataset: Dataset, rows: np.ndarray, keys: np.ndarray) -> _Order:
    ordered = _in_mix_order(dataset, rows, keys)
    classes = len(np.unique(dataset.collection.labels[rows]))
    # An interval needs a second cluster.
    clusters: np.ndarray = dataset.clusters[ordered]
    elsewhere: np.ndarray = clusters != clusters[:1]  # Nested indexing takes mypy minutes.
    return _Order(ordered, classes, ordered[elsewhere][:1])
