"""Keeps out of every score the pictures that were trained on, even resized or saved again."""

from dataclasses import replace

import numpy as np

from pipelines.datasets.copies.lookalikes import Lookalikes
from pipelines.datasets.manifest import Dataset, Split, lost_classes
from pipelines.images.store import ImageStore
from pipelines.settings import Protocol


def without_copies(
    dataset: Dataset, store: ImageStore, protocol: Protocol, *, drop_doubtful: bool = False
) -> Dataset:
    """Leaves out the shifted images that are clearly copies, and names those that may be.

    Between val and test, only equal files count: video frames may look alike. The papers' protocol
    scores the whole shifted set, so there the copies are only named. `drop_doubtful` takes every
    look-alike for a copy, which gives the parts of a sweep that version 0.1.0 recorded.
    """
    digests, lookalikes = store.digests(), Lookalikes(store, dataset.collection.labels)
    splits, dropped, doubtful = {}, dict[int, int](), dict[int, int]()
    for name, split in dataset.splits.items():
        trained = np.concatenate([split.train, split.in_domain])
        shifted = np.union1d(split.val, split.test)
        copies = _equal(shifted, trained, digests)
        alike = lookalikes.find(shifted[~np.isin(shifted, list(copies))], trained)
        copies |= alike if drop_doubtful else lookalikes.confirm(alike, trained)
        copies = _equal(split.test, split.val, digests) | copies
        dropped |= copies
        doubtful |= alike
        twins = np.array(list(_equal(split.in_domain, split.train, digests)), split.train.dtype)
        gone = [*copies, *twins]
        parts = (rows[~np.isin(rows, gone)] for rows in (split.in_domain, split.val, split.test))
        splits[name] = Split(name, np.union1d(split.train, twins), *parts)
    doubtful = {row: doubtful[row] for row in sorted(doubtful) if row not in dropped}
    fate = "are not scored"
    if not protocol.holds_out:
        splits, fate = dataset.splits, "protocol paper scores them; holdout would not"
    notes = list(dataset.notes)
    if dropped:
        notes.append(
            f"{len(dropped):,} shifted images are copies of images in train or val, and {fate}"
        )
    if doubtful:
        notes.append(
            f"{len(doubtful):,} shifted images look like training images but may be separate "
            "photos, such as frames of a fixed camera, so they are scored. Remove any that are "
            "copies"
        )
    notes += lost_classes(dataset, splits, "are copies")
    return replace(
        dataset,
        splits=splits,
        notes=tuple(notes),
        copies=dict(sorted(dropped.items())),
        doubtful_copies=doubtful,
    )


def _equal(rows: np.ndarray, earlier: np.ndarray, digests: np.ndarray) -> dict[int, int]:
    """Each of `rows` that has the bytes and the box of one of `earlier`, with that one."""
    known, first = np.unique(digests[earlier], return_index=True)
    copies = rows[np.isin(digests[rows], known)]
    originals = earlier[first[np.searchsorted(known, digests[copies])]]
    return dict(zip(copies.tolist(), originals.tolist(), strict=True))
