"""Chooses a validation set among the training images, for a search that sees no shifted one."""

from dataclasses import dataclass

import numpy as np

from pipelines.datasets.manifest import Collection
from pipelines.datasets.samples.sampling import ranks_within
from pipelines.datasets.shifts.corruption import SUITE
from pipelines.errors import InputError
from pipelines.keys import seed_of

VAL_SHARE = 0.2


@dataclass(frozen=True)
class SourceVal:
    rows: np.ndarray
    description: str
    needs_corruption: bool = False

    @property
    def note(self) -> str:
        return (
            f"no choice sees a shifted image: val is {self.description}. So test is a fair measure "
            "of the chosen model, but what is best on val may not be best on the shifted images"
        )


def source_val(collection: Collection, train: np.ndarray) -> SourceVal:
    """Holds out a domain of `train`, or else whole groups, or else images. No class is emptied."""
    classes = len(np.unique(collection.labels[train]))
    for choose in (_domain, _groups):
        val = choose(collection, train)
        if val and len(np.unique(collection.labels[val.rows])) >= max(2, classes / 2):
            return val
    return _images(collection, train)


def _domain(collection: Collection, train: np.ndarray) -> SourceVal | None:
    """The smallest of the domains that share the most classes with the others."""
    if collection.domain is None:
        return None
    labels, domains, options = collection.labels[train], collection.domain[train], []
    for index in np.unique(domains).tolist():
        own = domains == index
        held = own & np.isin(labels, labels[~own])
        options.append((-len(np.unique(labels[held])), int(held.sum()), index, train[held]))
    *_, index, rows = min(options, key=lambda option: option[:3])
    return SourceVal(rows, f"the training domain {collection.domains[index]}, which is held out")


def _groups(collection: Collection, train: np.ndarray) -> SourceVal | None:
    """Random groups, until each class has given its share. None gives more than half."""
    rows = train[collection.manifest["group"].take(train).is_valid().to_numpy()]
    if not len(rows):
        return None
    groups, sizes = collection.groups[rows], np.bincount(collection.labels[train])
    order = np.argsort(groups, kind="stable")
    members = np.split(rows[order], np.flatnonzero(np.diff(groups[order])) + 1)
    held, chosen = np.zeros_like(sizes), [rows[:0]]
    for index in np.random.default_rng(seed_of("source val")).permutation(len(members)):
        own, counts = np.unique(collection.labels[members[index]], return_counts=True)
        is_needed = (held[own] < VAL_SHARE * sizes[own]).any()
        if is_needed and (2 * (held[own] + counts) <= sizes[own]).all():
            held[own] += counts
            chosen.append(members[index])
    return SourceVal(np.sort(np.concatenate(chosen)), "held-out groups of the training images")


def _images(collection: Collection, train: np.ndarray) -> SourceVal:
    """The first files of each class. Neighbouring files may be alike, so they stay together."""
    labels = collection.labels[train]
    sizes = np.bincount(labels)[labels]
    rows = train[(ranks_within(labels, train) < np.ceil(VAL_SHARE * sizes)) & (sizes > 1)]
    if len(rows) < 2:
        raise InputError(
            "protocol source takes its validation set from the training images, and there are too "
            "few to hold any out. Add a second image of each class, or use protocol holdout."
        )
    description = f"held-out training images, each with one corruption ({SUITE})"
    return SourceVal(rows, description, needs_corruption=True)
