"""Corrupts held-out training images, so that they stand in for a shifted set."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.datasets.manifest import Dataset
from pipelines.datasets.samples.sampling import random_keys
from pipelines.images.corruptions import CORRUPTIONS

SUITE = "blur, noise, light, JPEG or position"


def corrupted(dataset: Dataset, parts: Sequence[str], splits: Sequence[str] = ()) -> Dataset:
    """Replaces each image in `parts` of `splits` (by default, of all) with a corrupted version.

    In each part, every class gets the corruptions in equal numbers. An image that has no group
    takes its corruption's name as one, so that accuracy by group is accuracy by corruption.
    """
    collection, names = dataset.collection, splits or list(dataset.splits)
    keys = random_keys(collection, "corruption")
    kind = np.full(len(keys), -1)
    for rows in (dataset.splits[name].part(part) for name in names for part in parts):
        new = rows[kind[rows] < 0]
        in_turn = new[np.lexsort((keys[new], collection.labels[new]))]
        kind[in_turn] = np.arange(len(new)) % len(CORRUPTIONS)
    rows = np.flatnonzero(kind >= 0)
    table, kinds = collection.manifest.take(rows), pa.array(list(CORRUPTIONS)).take(kind[rows])
    for column, values in (("corruption", kinds), ("group", pc.coalesce(table["group"], kinds))):
        table = table.set_column(table.column_names.index(column), column, values)
    changed = dict(dataset.splits)
    for name in names:
        moved: dict[str, Any] = {
            p: len(keys) + np.searchsorted(rows, changed[name].part(p)) for p in parts
        }
        changed[name] = replace(changed[name], **moved)
    return replace(
        dataset,
        collection=collection.with_altered(rows, table),
        splits=changed,
        clusters=np.concatenate([dataset.clusters, dataset.clusters[rows]]),
    )
