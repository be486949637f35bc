"""The robot paper's three source datasets, from one table of boxes."""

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
    """`dirty` is every box, `clean` drops the ancestors' classes, `baseline` is clean's photos."""
    if variant == "dirty":
        return boxes
    if hierarchy:
        general = ancestors(boxes["label"].unique().to_pylist(), hierarchy)
        boxes = boxes.filter(~pc.field("label").isin(pa.array(general, pa.string())))
    return boxes if variant == "clean" else _whole_photos(boxes)


def ancestors(classes: Iterable[str], hierarchy: Location) -> set[str]:
    """Everything above any of `classes`, in a file with a `parent child` edge on each line."""
    parents = defaultdict(list)
    for number, line in enumerate(read_limited(hierarchy).splitlines(), 1):
        if len(edge := line.split()) == 2:
            parents[edge[1]].append(edge[0])
        elif edge:
            raise InputError(f"{hierarchy}, line {number} should be: parent child.")
    found, open_ends = set[str](), list(classes)
    while open_ends:
        above = set(parents[open_ends.pop()]) - found
        found |= above
        open_ends += above
    return found


def _whole_photos(boxes: pa.Table) -> pa.Table:
    """A photo with boxes of several classes takes its largest one's."""
    left, top, right, bottom = pc.list_flatten(boxes["box"]).to_numpy().reshape(-1, 4).T
    photos = boxes["path"].combine_chunks().dictionary_encode().indices.to_numpy()
    order = np.lexsort(((left - right) * (bottom - top), photos))
    largest = boxes.take(order[np.unique(photos[order], return_index=True)[1]])
    return manifest_of(largest["path"].to_pylist(), largest["label"].to_pylist())
