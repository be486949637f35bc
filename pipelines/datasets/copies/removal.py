"""Excludes copies of training images from evaluation, even if resized or re-encoded."""

from dataclasses import replace

import numpy as np

from pipelines.datasets.copies.lookalikes import Lookalikes
from pipelines.datasets.manifest import Dataset, Split, lost_classes
from pipelines.datasets.samples.subsets import merged
from pipelines.images.store import ImageStore
from pipelines.settings import Protocol


def without_copies(
    dataset: Dataset,
    store: ImageStore,
    protocol: Protocol,
    *,
    drop_doubtful: bool = False,
    trains_on_val: bool = False,
) -> Dataset:
    """Drops the shifted images that are clearly copies, and reports those that might be.

    Between val and test, only identical files count as copies, because video frames may look alike.
    But if the sweep `trains_on_val`, test is held to the same rule against val as against train.
    The papers' protocol scores the whole shifted set, so under it copies are reported but kept.
    `drop_doubtful` treats every look-alike as a copy, which reproduces the splits of a sweep
    recorded by version 0.1.0.
    """
    collection = dataset.collection
    # A corruption would hide that an image is a copy, so its original is compared in its place.
    is_corrupted = collection.manifest["corruption"].is_valid().to_numpy()
    shown = np.where(is_corrupted, collection.originals, np.arange(len(is_corrupted)))
    digests, lookalikes = store.digests(), Lookalikes(store, collection.labels, shown)
    splits, dropped, doubtful = {}, dict[int, int](), dict[int, int]()
    for name, split in dataset.splits.items():
        trained = np.concatenate([split.train, split.in_domain])
        shifted = np.union1d(split.val, split.test)
        copies = _exact_copies(shifted, trained, digests)
        alike = lookalikes.find(shifted[~np.isin(shifted, list(copies))], trained)
        copies |= alike if drop_doubtful else lookalikes.confirm(alike, trained)
        val = merged(dataset).val if dataset.one_model else split.val
        copies = _exact_copies(split.test, val, digests) | copies
        if trains_on_val and dataset.val_is_shifted:
            like_val = lookalikes.find(split.test[~np.isin(split.test, list(copies))], val)
            copies |= lookalikes.confirm(like_val, np.concatenate([trained, val]))
            alike = like_val | alike
        dropped |= copies
        doubtful |= alike
        duplicates = np.array(
            list(_exact_copies(split.in_domain, split.train, digests)), split.train.dtype
        )
        gone = [*copies, *duplicates]
        parts = (rows[~np.isin(rows, gone)] for rows in (split.in_domain, split.val, split.test))
        splits[name] = Split(name, np.union1d(split.train, duplicates), *parts)
    doubtful = {row: doubtful[row] for row in sorted(doubtful) if row not in dropped}
    treatment = "are not scored"
    if not protocol.holds_out:
        splits, treatment = (
            dataset.splits,
            "protocol paper scores them (protocol holdout would not)",
        )
    notes = list(dataset.notes)
    if dropped:
        notes.append(
            f"{len(dropped):,} shifted images are copies of images in train or val, and {treatment}"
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


def _exact_copies(rows: np.ndarray, earlier: np.ndarray, digests: np.ndarray) -> dict[int, int]:
    """Maps each of `rows` that has the same bytes and box as a row of `earlier` to that row."""
    known, first = np.unique(digests[earlier], return_index=True)
    copies = rows[np.isin(digests[rows], known)]
    originals = earlier[first[np.searchsorted(known, digests[copies])]]
    return dict(zip(copies.tolist(), originals.tolist(), strict=True))
