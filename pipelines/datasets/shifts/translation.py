"""A dataset's translated variant: each image is shifted by a fraction of its size."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from pipelines.datasets.manifest import NUMBERS, Collection
from pipelines.keys import seed_of


def translated(collection: Collection, share: float, training_too: bool) -> Collection:
    """Shifts each image in its own random direction, which is the same for every `share`."""
    manifest, count = collection.manifest, len(collection.manifest)
    angles = np.random.default_rng(seed_of("translation")).uniform(0, 2 * np.pi, count)
    moves = share * np.stack([np.cos(angles), np.sin(angles)], 1)
    shifts = pa.FixedSizeListArray.from_arrays(moves.ravel(), 2).cast(NUMBERS)
    moved = manifest.set_column(manifest.column_names.index("shift"), "shift", shifts)
    which = "all images" if training_too else "the scored images, but not those trained on,"
    notes = (*collection.notes, f"{which} are moved by {share:.0%} of their size")
    if training_too:
        return replace(collection, manifest=moved, notes=notes)
    # One fold trains on an image that another scores, so both versions of it are needed.
    scored = np.unique(np.concatenate([shifted for _, shifted in collection.splits.values()]))
    splits = {
        name: (train, count + np.searchsorted(scored, shifted))
        for name, (train, shifted) in collection.splits.items()
    }
    return replace(collection.with_altered(scored, moved.take(scored)), splits=splits, notes=notes)
