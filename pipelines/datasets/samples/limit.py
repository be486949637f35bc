"""Samples a large collection, so that not every image has to be decoded."""

from dataclasses import replace

import numpy as np

from pipelines.datasets.manifest import Collection
from pipelines.datasets.samples.sampling import equal_shares, random_keys, ranks_within
from pipelines.keys import seed_of

# This much of a part's allowance is shared equally by its classes, and the rest by their sizes.
_EQUAL_SHARE = 0.25
_LEAST_PER_CLASS = 2


def limited(collection: Collection, most: int) -> Collection:
    """A seeded sample of at most about `most` rows, which keeps small parts and rare classes whole.

    Training and shifted images get half each, and so do the folders or folds within those.
    """
    count = len(collection.manifest)
    if count <= most:
        return collection
    keys, (part, scored) = random_keys(collection, "limit"), _parts(collection)
    sides = [np.flatnonzero(~scored), np.flatnonzero(scored)]
    kept = np.zeros(count, bool)
    for side, allowed in zip(sides, equal_shares(np.array([*map(len, sides)]), most), strict=True):
        parts, sizes = np.unique(part[side], return_counts=True)
        for own, share in zip(parts, equal_shares(sizes, allowed), strict=True):
            rows = side[part[side] == own]
            labels = collection.labels[rows]
            quotas = _quotas(np.bincount(labels), share)
            kept[rows] = ranks_within(labels, keys[rows]) < quotas[labels]
    return _only(collection, kept)


def _parts(collection: Collection) -> tuple[np.ndarray, np.ndarray]:
    """For each row: a code shared by the rows that have the same role, and whether it is scored."""
    random = np.random.default_rng(seed_of("parts"))
    part, scored = np.zeros(len(collection.labels), int), np.zeros(len(collection.labels), bool)
    for _, shifted in collection.splits.values():
        part[shifted] ^= random.integers(2**62)
        scored[shifted] = True
    for column in (collection.in_test, collection.domain):
        if column is not None:
            part ^= column * random.integers(2**40)
    return part, scored


def _quotas(sizes: np.ndarray, total: int) -> np.ndarray:
    least = np.minimum(sizes, _LEAST_PER_CLASS)
    equal = np.maximum(equal_shares(sizes, int(_EQUAL_SHARE * total)), least)
    rest = sizes - equal
    return equal + rest * max(0, total - equal.sum()) // max(1, rest.sum())


def _only(collection: Collection, kept: np.ndarray) -> Collection:
    new_row = np.cumsum(kept) - 1
    note = f"a sample of {kept.sum():,} of the {len(kept):,} images is used. Raise `limit` for more"
    return replace(
        collection,
        manifest=collection.manifest.filter(kept),
        splits={
            name: (new_row[train[kept[train]]], new_row[shifted[kept[shifted]]])
            for name, (train, shifted) in collection.splits.items()
        },
        notes=(*collection.notes, note),
        in_test=None if collection.in_test is None else collection.in_test[kept],
        domain=None if collection.domain is None else collection.domain[kept],
    )
