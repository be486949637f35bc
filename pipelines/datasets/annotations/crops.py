"""Builds the robot paper's three pre-training datasets from one table of boxes."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.datasets.manifest import manifest_of
from pipelines.datasets.reader import read_limited
from pipelines.errors import InputError
from pipelines.storage import Location


def crops_of(boxes: pa.Table, variant: str, hierarchy: Location | None) -> pa.Table:
    """The examples of one variant.

    `dirty` keeps every box. `clean` drops the classes that are ancestors of other classes in
    `hierarchy`. `baseline` is the uncropped photos of `clean`.
    """
    if variant == "dirty":
        return boxes
    if hierarchy:
        general = ancestors(boxes["label"].unique().to_pylist(), hierarchy)
        boxes = boxes.filter(~pc.field("label").isin(pa.array(general, pa.string())))
    return boxes if variant == "clean" else _whole_photos(boxes)


def ancestors(classes: Iterable[str], hierarchy: Location) -> set[str]:
    """All ancestors of `classes`. Each line of `hierarchy` is a `parent child` edge."""
    parents = defaultdict(list)
    for number, line in enumerate(read_limited(hierarchy).splitlines(), 1):
        if len(edge := line.split()) == 2:
            parents[edge[1]].append(edge[0])
        elif edge:
            raise InputError(f"{hierarchy}, line {number} should be: parent child.")
    found, to_visit = set[str](), list(classes)
    while to_visit:
        above = set(parents[to_visit.pop()]) - found
        found |= above
        to_visit += above
    return found


def _whole_photos(boxes: pa.Table) -> pa.Table:
    """One uncropped example per photo, labelled with the class of its largest box."""
    left, top, right, bottom = pc.list_flatten(boxes["box"]).to_numpy().reshape(-1, 4).T
    photos = boxes["path"].combine_chunks().dictionary_encode().indices.to_numpy()
    order = np.lexsort(((left - right) * (bottom - top), photos))
    largest = boxes.take(order[np.unique(photos[order], return_index=True)[1]])
    return manifest_of(largest["path"].to_pylist(), largest["label"].to_pylist())
