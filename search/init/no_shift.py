"""Chooses what to measure accuracy on, for data that has no shifted set."""

from typing import Any

import numpy as np
import pyarrow as pa

from pipelines.datasets import Collection
from pipelines.datasets.readers.folders import read_class_folders
from pipelines.datasets.readers.table import read_table
from pipelines.datasets.shifts.corruption import SUITE
from pipelines.storage import Location

Entry = dict[str, Any]

MOST_FOLDS = 5


def with_stand_in(entry: Entry) -> tuple[Entry, list[str]]:
    """If the data has no shifted set, holds out one fold: whole groups, or else corrupted images.

    Returns the data entry, and sentences that tell the user what it measures.
    """
    if (manifest := _unsplit_manifest(entry)) is None:
        return entry, []
    collection = Collection(manifest, {})
    pairs = np.unique(np.stack([collection.labels, collection.groups]), axis=1)
    if (groups := int(np.median(np.bincount(pairs[0])))) > 1:
        # Two groups of each class, where it can spare them, give val and test one each.
        folds = groups if groups < 4 else min(groups // 2, MOST_FOLDS)
        return entry | {"folds": folds, "splits": ["fold1"]}, [
            "There is no shifted set, so whole groups are held out, and accuracy is measured on them.",
            "To corrupt those images too, add corrupt: true.",
        ]
    # With fewer folds than images, a class holds out two: one for val and one for test.
    folds = int(np.clip(np.median(np.bincount(collection.labels)) - 1, 2, MOST_FOLDS))
    return entry | {"folds": folds, "splits": ["fold1"], "corrupt": True}, [
        "There is no shifted set, so some images are held out, and each gets one corruption:",
        f"{SUITE}. The verdict will cover only those. Photos from where",
        "the model will be used, or a folder or a group for each object, would tell more.",
    ]


def _unsplit_manifest(entry: Entry) -> pa.Table | None:
    if entry["kind"] == "table":
        listed = read_table(Location(entry["path"]))
        return listed.manifest if listed.parts is None else None
    if entry["kind"] != "folders" or entry.get("shifted"):
        return None
    folders = entry["train"] if isinstance(entry["train"], list) else [entry["train"]]
    return pa.concat_tables(read_class_folders(Location(folder)) for folder in folders)
