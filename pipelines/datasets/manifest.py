"""The common output of all readers, so that later code does not depend on a dataset's kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.images.decode import Box

PARTS = ("train", "in_domain", "val", "test")
NUMBERS = pa.list_(pa.float64())


def manifest_of(
    paths: Sequence[str],
    labels: Sequence[str],
    groups: Sequence[str | None] | None = None,
    boxes: Sequence[Box | None] | None = None,
    frames: Sequence[tuple[float, float] | None] | None = None,
) -> pa.Table:
    """A row per example, in file order.

    A box is (left, top, right, bottom) in upright pixels or, where it has a frame, in an image of
    the frame's width and height. A translated variant fills in `shift`, and a corrupted image has
    the name of its `corruption`.
    """

    def numbers(values: Sequence[Sequence[float] | None] | None) -> pa.Array:
        return pa.array(values, NUMBERS) if values else pa.nulls(len(paths), NUMBERS)

    return pa.table(
        {
            "path": pa.array(paths, pa.string()),
            "label": pa.array(labels, pa.string()),
            "group": pa.array(groups or [None] * len(paths), pa.string()),
            "box": numbers(boxes),
            "frame": numbers(frames),
            "shift": numbers(None),
            "corruption": pa.nulls(len(paths), pa.string()),
        }
    )


@dataclass(frozen=True)
class Collection:
    """A dataset as read from its files, before a protocol divides it.

    `splits` maps each split's name to its training rows and its shifted rows.
    """

    manifest: pa.Table
    splits: dict[str, tuple[np.ndarray, np.ndarray]]
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    in_test: np.ndarray | None = None  # per row, if the data defines its own val and test
    one_model: bool = False  # whether the splits share their training rows, and one model
    # Whether the shifted rows are only training photos that were held out, for want of real ones.
    stand_in: bool = False
    corrupt: bool = False  # whether those are corrupted, once they have been divided
    domains: tuple[str, ...] = ()  # the training folders, if there are several
    domain: np.ndarray | None = None  # per row, its index in `domains`, or -1
    altered_from: tuple[int, ...] = ()  # the original of each of the last rows, which are altered

    def with_altered(self, rows: np.ndarray, altered: pa.Table) -> "Collection":
        """Appends `altered`, which holds another version of each of `rows`."""

        def extended(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else np.concatenate([values, values[rows]])

        return replace(
            self,
            manifest=pa.concat_tables([self.manifest, altered]),
            in_test=extended(self.in_test),
            domain=extended(self.domain),
            altered_from=(*self.altered_from, *self.originals[rows].tolist()),
        )

    @cached_property
    def originals(self) -> np.ndarray:
        """Each row's unaltered version: the row itself, unless `with_altered` added it."""
        unaltered = np.arange(len(self.manifest) - len(self.altered_from))
        return np.concatenate([unaltered, np.array(self.altered_from, np.int64)])

    @cached_property
    def classes(self) -> list[str]:
        return sorted(self.manifest["label"].unique().to_pylist())

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's index in `classes`. All parts share this one class map."""
        return _codes(self.manifest["label"], self.classes)

    @cached_property
    def group_names(self) -> list[str]:
        return sorted(self._groups.unique().to_pylist())

    @cached_property
    def groups(self) -> np.ndarray:
        """Each row's index in `group_names`. A row without a group uses its class as the group."""
        return _codes(self._groups, self.group_names)

    @cached_property
    def _groups(self) -> pa.ChunkedArray:
        return self.manifest["group"].fill_null(self.manifest["label"])


@dataclass(frozen=True)
class Split:
    """Rows of the manifest. `val` and `test` are shifted, and the search sees only `val`."""

    name: str
    train: np.ndarray
    in_domain: np.ndarray
    val: np.ndarray
    test: np.ndarray

    def part(self, name: str) -> np.ndarray:
        return getattr(self, name)

    def scored(self, with_test: bool) -> dict[str, np.ndarray]:
        """The non-empty parts that a run is scored on."""
        names = ("in_domain", "val", "test") if with_test else ("in_domain", "val")
        return {name: self.part(name) for name in names if len(self.part(name))}


@dataclass(frozen=True)
class Dataset:
    """A collection divided by a protocol. Confidence intervals resample its rows by `clusters`."""

    name: str
    collection: Collection = field(repr=False)
    splits: dict[str, Split] = field(repr=False)
    clusters: np.ndarray = field(repr=False)
    notes: tuple[str, ...] = ()
    # Maps each shifted row that is a copy to the row of its original.
    copies: dict[int, int] = field(default_factory=dict, repr=False)
    # Maps each shifted row that is scored despite looking like a training row to that row.
    doubtful_copies: dict[int, int] = field(default_factory=dict, repr=False)
    # Whether the splits share one training set, so that one model is trained for all of them.
    one_model: bool = False
    # Whether val holds real shifted photos that a model may also be trained on.
    val_is_shifted: bool = False
    # Those of val and test that were held out of the training photos.
    held_out: tuple[str, ...] = ()


def lost_classes(dataset: Dataset, splits: Mapping[str, Split], reason: str) -> tuple[str, ...]:
    """A note for each val or test that holds fewer classes in `splits` than in `dataset`.

    `reason` says what is wrong with the images that were left out, as in "are copies".
    """
    collection, notes = dataset.collection, []
    for name, split in splits.items():
        for part in ("val", "test"):
            before = collection.labels[dataset.splits[name].part(part)]
            lost = np.setdiff1d(before, collection.labels[split.part(part)]).tolist()
            if lost:
                where = part if len(splits) == 1 else f"{part} of {name}"
                classes = ", ".join(repr(collection.classes[label]) for label in lost)
                notes.append(
                    f"no image of {classes} is scored in {where}, because all of them {reason}"
                )
    return tuple(notes)


def _codes(column: pa.ChunkedArray, names: list[str]) -> np.ndarray:
    return pc.index_in(column, pa.array(names)).to_numpy().astype(np.int64)
