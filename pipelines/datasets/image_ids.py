"""Identifies images by what they show, so that work on one is shared between datasets."""

import numpy as np

from pipelines.datasets.manifest import Dataset
from pipelines.images.store import ImageStore
from pipelines.keys import key_of


def image_ids(dataset: Dataset, store: ImageStore) -> np.ndarray:
    """A uint64 per row of the manifest. Under one preprocessing, equal ids mean equal pixels."""
    ids, manifest = store.digests(), dataset.collection.manifest
    changes = zip(manifest["shift"].to_pylist(), manifest["corruption"].to_pylist(), strict=True)
    for row, (shift, corruption) in enumerate(changes):
        if shift or corruption:
            ids[row] = int(key_of(int(ids[row]), shift, corruption), 16)
    return ids
