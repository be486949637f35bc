"""Cross-validation folds for data that has no shifted set: each holds out some of the groups."""

from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from pipelines.datasets.manifest import Collection
from pipelines.errors import InputError

Folds = Annotated[int, Field(ge=2, le=1000)]

GROUPS_HELD_OUT = "there is no shifted set, so accuracy is measured on held-out groups"
IMAGES_HELD_OUT = (
    "there is no shifted set and there are no groups, so accuracy is measured on held-out images "
    "that are similar to the training images"
)


def held_out(manifest: pa.Table, count: int) -> Collection:
    """Assigns each class's groups to `count` folds, round robin.

    Without groups, each class's files are cut into consecutive blocks.
    """
    grouped, labels = manifest["group"].null_count < len(manifest), Collection(manifest, {}).labels
    names = pc.coalesce(manifest["group"], manifest["path"])
    if grouped and _is_one_group_per_class(names, labels):
        grouped, names = False, manifest["path"]
    units = names.combine_chunks().dictionary_encode().indices.to_numpy()
    first_label = labels[np.unique(units, return_index=True)[1]]
    fold, assigned = np.full(len(first_label), -1), 0
    for label in np.unique(first_label):
        own = np.flatnonzero(first_label == label)
        places = np.arange(len(own))
        fold[own] = (assigned + places) % count if grouped else places * count // len(own)
        assigned += len(own)
    folds = fold[units]
    # A class whose images all fall into one fold could not be learned there.
    single_fold = [label for label in np.unique(labels) if not np.ptp(folds[labels == label])]
    folds[np.isin(units, units[np.isin(labels, single_fold)])] = -1
    if np.bincount(labels).max() < 2:
        raise InputError(
            "Each class has one image and there is no shifted set, so no image can be held out to "
            "measure accuracy. Add two photos of each class from where the model will be used, as "
            "a shifted set, or add at least two more training images of each class."
        )
    if len(np.unique(folds[folds >= 0])) < count:
        raise InputError(
            f"{len(fold):,} {'groups' if grouped else 'images'} are too few to hold out in {count} "
            "folds. Each class needs at least two. Lower `folds`, or give a shifted set."
        )
    splits = {
        f"fold{at + 1}": (np.flatnonzero(folds != at), np.flatnonzero(folds == at))
        for at in range(count)
    }
    notes = [GROUPS_HELD_OUT if grouped else IMAGES_HELD_OUT]
    if kept := np.count_nonzero(folds < 0):
        notes.append(
            f"{kept:,} images are never held out, because their class would have none to train on"
        )
    return Collection(manifest, splits, notes=tuple(notes), stand_in=True)


def _is_one_group_per_class(names: pa.ChunkedArray, labels: np.ndarray) -> bool:
    """As in ``<class>/images/<photo>``, where the groups say no more than the classes do."""
    groups = names.combine_chunks().dictionary_encode().indices.to_numpy()
    pairs = np.unique(np.stack([groups, labels]), axis=1)
    return pairs.shape[1] == groups.max() + 1 == labels.max() + 1
