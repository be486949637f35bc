"""Array helpers for drawing stratified samples."""

import numpy as np

from pipelines.datasets.manifest import Collection
from pipelines.keys import seed_of


def random_keys(collection: Collection, purpose: str) -> np.ndarray:
    """A seeded number for each row to sort by. It does not depend on how many rows follow."""
    return np.random.default_rng(seed_of(purpose)).random(len(collection.manifest))[
        collection.originals
    ]


def ranks_within(cells: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Each element's place in its cell, counted from 0, when the cell is sorted by `keys`."""
    order = np.lexsort((*keys[::-1], cells))
    ranks = np.empty(len(cells), np.int64)
    ranks[order] = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
    return ranks


def equal_shares(sizes: np.ndarray, total: int) -> np.ndarray:
    """Shares `total` equally, except that none gets more than its size. The others get the rest."""
    low, high = 0, int(sizes.max(initial=0))
    while low < high:
        middle = (low + high + 1) // 2
        if np.minimum(sizes, middle).sum() <= total:
            low = middle
        else:
            high = middle - 1
    return np.minimum(sizes, low)
