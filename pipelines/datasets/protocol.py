"""Divides a collection into the train, in-domain, validation and test parts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pipelines.datasets.manifest import PARTS, Collection, Dataset, Split, lost_classes
from pipelines.datasets.shifts.corruption import SUITE, corrupted
from pipelines.datasets.shifts.source_val import source_val
from pipelines.errors import InputError, listing
from pipelines.keys import seed_of
from pipelines.settings import Protocol

IN_DOMAIN_SHARE = 0.1
# With fewer groups than this in a shifted set, resampling groups gives no useful interval.
ENOUGH_GROUPS = 10
SAME_OBJECTS = (
    "val and test are blocks of neighbouring files, so test may show the same objects as val"
)
CORRUPTED = (
    f"each held-out image has one corruption ({SUITE}). That measures robustness to those, not to "
    "new objects, places or cameras"
)
VAL_IN_ANOTHER_TEST = (
    "one split's val images are in another's test, so a choice that the splits share has seen them"
)


def divide(
    name: str, collection: Collection, protocol: Protocol, names: Mapping[str, str]
) -> Dataset:
    """Builds the splits that are keys of `names`, renamed to its values.

    Each image is assigned to val or test once, across all the collection's splits. So no split's
    test images are in another's val, and leaving out a split does not move any image.
    """
    _check_classes(name, collection)
    shifted_sets = [shifted for _, shifted in collection.splits.values()]
    shifted = np.unique(np.concatenate(shifted_sets))
    grouped = not collection.manifest["group"].take(shifted).null_count
    clusters, in_test = _blocks(collection, shifted)
    divides = protocol.holds_out and protocol.chooses_on_shifted and collection.in_test is None
    by_group = _divide_groups(collection) if grouped and divides else None
    fewest_groups = min(len(np.unique(collection.groups[rows])) for rows in shifted_sets)
    if by_group is not None or (grouped and fewest_groups >= ENOUGH_GROUPS):
        clusters = collection.groups
    if by_group is not None:
        in_test = by_group
    if collection.in_test is not None:
        in_test = collection.in_test
    if not protocol.chooses_on_shifted:
        in_test = np.ones_like(in_test)
    splits = {}
    for own, given in names.items():
        train, rows = collection.splits[own]
        if not protocol.holds_out:
            splits[given] = Split(given, train, train[:0], rows, rows[:0])
        else:
            aside = _in_domain(collection, train)
            test = in_test[rows]
            splits[given] = Split(given, np.setdiff1d(train, aside), aside, rows[~test], rows[test])
    notes = (SAME_OBJECTS,) if divides and by_group is None else ()
    real = not collection.stand_in and collection.manifest["shift"].null_count == len(clusters)
    dataset = Dataset(
        name,
        collection,
        splits,
        clusters,
        collection.notes + notes,
        one_model=collection.one_model,
        val_is_shifted=real and protocol.holds_out and protocol.chooses_on_shifted,
        held_out=("val", "test") if collection.stand_in else (),
    )
    needs_corruption: list[str] = []
    if not protocol.chooses_on_shifted:
        dataset, needs_corruption = _with_source_val(dataset)
    if collection.corrupt:
        parts = ("val", "test") if protocol.chooses_on_shifted else ("test",)
        dataset = replace(corrupted(dataset, parts), notes=(*dataset.notes, CORRUPTED))
    if needs_corruption:
        dataset = corrupted(dataset, ("val",), needs_corruption)
    return checked(dataset, protocol)


def _with_source_val(dataset: Dataset) -> tuple[Dataset, list[str]]:
    """Takes each split's val out of its training images. Also names the splits to corrupt it in."""
    collection, splits, vals = dataset.collection, {}, {}
    for name, split in dataset.splits.items():
        every = np.union1d(split.train, split.in_domain)
        vals[name] = val = source_val(collection, every)
        train = np.setdiff1d(every, val.rows)
        aside = _in_domain(collection, train)
        splits[name] = Split(name, np.setdiff1d(train, aside), aside, val.rows, split.test)
    val_rows, test_rows = (
        np.unique(np.concatenate([split.part(part) for split in splits.values()]))
        for part in ("val", "test")
    )
    clusters, own = dataset.clusters.copy(), np.setdiff1d(val_rows, test_rows)
    if len(own):
        grouped = not collection.manifest["group"].take(own).null_count
        by_group = grouped and len(np.unique(collection.groups[own])) >= ENOUGH_GROUPS
        units = collection.groups if by_group else _blocks(collection, own)[0]
        clusters[own] = clusters.max() + 1 + units[own]
    notes = [*dataset.notes, *dict.fromkeys(val.note for val in vals.values())]
    if np.isin(val_rows, collection.originals[test_rows]).any():
        notes.append(VAL_IN_ANOTHER_TEST)
    held_out = ("val", "test") if collection.stand_in else ("val",)
    changed = replace(
        dataset, splits=splits, clusters=clusters, notes=tuple(notes), held_out=held_out
    )
    return changed, [name for name, val in vals.items() if val.needs_corruption]


def without(dataset: Dataset, rows: Sequence[int]) -> Dataset:
    splits = {
        name: Split(name, *(split.part(p)[~np.isin(split.part(p), rows)] for p in PARTS))
        for name, split in dataset.splits.items()
    }
    parts = {name: (s.train, np.concatenate([s.val, s.test])) for name, s in splits.items()}
    if dataset.collection.splits:  # A source dataset's val may hold classes that train lacks.
        _check_classes(dataset.name, replace(dataset.collection, splits=parts))
    notes = dataset.notes + lost_classes(dataset, splits, "are unreadable")
    return replace(dataset, splits=splits, notes=notes)


def checked(dataset: Dataset, protocol: Protocol) -> Dataset:
    for split in dataset.splits.values():
        reported = split.part(protocol.reported_part)
        if not len(split.val) or len(np.unique(dataset.clusters[reported])) < 2:
            if "test" in dataset.held_out:
                raise InputError(
                    f"{split.name} holds out too few images that are not also training images "
                    f"({len(split.val) + len(split.test)}) to choose and evaluate a policy. Add two "
                    "photos of each class as a shifted set, add training images, or lower `folds`."
                )
            raise InputError(
                f"{split.name} has too few shifted images that are not also training images "
                f"({len(split.val) + len(split.test)}) to choose and evaluate a policy. Add more."
            )
    return dataset


def _check_classes(name: str, collection: Collection) -> None:
    for split, (train, shifted) in collection.splits.items():
        trained = np.unique(collection.labels[train])
        where = name if split == name else f"{name}, split {split}"
        if unseen := np.setdiff1d(collection.labels[shifted], trained).tolist():
            raise InputError(
                f"{where}: these classes have shifted images but none to train on. "
                "Check their spelling, add training images or remove them:"
                + listing([repr(collection.classes[label]) for label in unseen])
            )
        if len(trained) < 2:
            raise InputError(f"{where}: a classifier needs at least two classes to train on.")


def _cells(collection: Collection, rows: np.ndarray, *further: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of each group and class, and of each value of `further`, in file order."""
    keys = np.stack([column[rows] for column in (*further, collection.labels, collection.groups)])
    order = np.lexsort(keys)
    yield from np.split(rows[order], np.flatnonzero(np.diff(keys[:, order]).any(0)) + 1)


def _in_domain(collection: Collection, train: np.ndarray) -> np.ndarray:
    """The in-domain evaluation rows: the last tenth of each group and class."""
    cells = _cells(collection, train)
    return np.sort(np.concatenate([c[len(c) - int(len(c) * IN_DOMAIN_SHARE) :] for c in cells]))


def _blocks(collection: Collection, shifted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cuts each group and class into 2 to 10 blocks, which alternate between val and test.

    Returns each row's block number, and whether it is in test.
    """
    blocks, in_test = np.full(len(collection.labels), -1), np.zeros(len(collection.labels), bool)
    count, fold = 0, np.zeros(len(collection.labels), int)
    for at, (_, rows) in enumerate(collection.splits.values()):
        fold[rows] = at  # A class may span folds, and needs val and test rows in each.
    cells = list(_cells(collection, shifted, fold))
    if collection.one_model:  # Single images then alternate within their own shifted set.
        cells.sort(key=lambda cell: fold[cell[0]])
    for index, cell in enumerate(cells):
        pieces = min(len(cell), 2 * min(5, max(1, math.isqrt(len(cell)) // 2)))
        for place, rows in enumerate(np.array_split(cell, pieces)):
            blocks[rows], in_test[rows] = count, (index + place) % 2
            count += 1
    return blocks, in_test


def _divide_groups(collection: Collection) -> np.ndarray | None:
    """Assigns whole groups to val or test, and returns whether each row is in test.

    Returns None if it finds no assignment that puts every class of every split in both parts.
    """
    groups, labels = collection.groups, collection.labels
    cells, groups_by_split = [], []
    for _, shifted in collection.splits.values():
        groups_by_split.append(np.unique(groups[shifted]))
        for label in np.unique(labels[shifted]):
            of_class = shifted[labels[shifted] == label]
            cells.append(np.unique(groups[of_class], return_counts=True))
    cells.sort(key=lambda cell: len(cell[0]))
    if len(cells[0][0]) < 2:
        return None
    for attempt in range(20):
        random = np.random.default_rng(seed_of("groups", attempt))
        side = np.full(len(collection.group_names), -1)
        for members, sizes in cells:
            load = [sizes[side[members] == part].sum() for part in (0, 1)]
            for index in random.permutation(np.flatnonzero(side[members] < 0)):
                side[members[index]] = lighter = int(load[1] < load[0])
                load[lighter] += sizes[index]
        both_parts = all(np.ptp(side[members]) for members, _ in cells)
        if both_parts and all(side[members].sum() >= 2 for members in groups_by_split):
            return side[groups] == 1
    return None
