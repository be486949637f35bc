"""The dataset that a source model is pre-trained on."""

import numpy as np
import pyarrow as pa

from pipelines.datasets import Collection, Dataset, Split
from pipelines.datasets.annotations import crops_of, read_boxes
from pipelines.datasets.annotations.voc import WNID
from pipelines.datasets.reader import folder_at, matching
from pipelines.datasets.readers.folders import read_class_folders
from pipelines.datasets.readers.table import TABLE_SUFFIXES, read_table
from pipelines.datasets.synthetic.shapes import shapes_folder
from pipelines.errors import InputError
from pipelines.images.store import Form
from pipelines.keys import key_of, seed_of
from pipelines.settings import SourceSettings
from pipelines.storage import Location

HIERARCHY = "wordnet.is_a.txt"
# A larger source dataset is kept as encoded shards.
MAX_DECODED_BYTES = 20 * 10**9
_ILSVRC_CLASSES = 1000


def source_name(source: SourceSettings) -> str:
    """A name that is the same for all settings that read the same examples."""
    reading = {"format", "val_share", "store"}
    reading |= set() if source.format == "shapes" else {"data", "annotations", "hierarchy", "crops"}
    return f"source {key_of(source.model_dump(include=reading))}"


def form_of(source: SourceSettings, examples: int, size: int) -> Form:
    if source.store != "auto":
        return source.store
    return "encoded" if 3 * size**2 * examples > MAX_DECODED_BYTES else "decoded"


def read_source(source: SourceSettings, cache: Location) -> Dataset:
    """The pre-training dataset, as one split. Val is a share of the photos, with their crops.

    The photos are in a fixed random order, val last, so that any shard is a random sample.
    """
    manifest, notes = _examples(source, cache)
    photos = manifest["path"].combine_chunks().dictionary_encode().indices.to_numpy()
    count = int(photos.max()) + 1
    if len(manifest["label"].unique()) < 2 or count < 4:
        raise InputError(f"source.data: {source.data} needs at least two classes and four images.")
    places = np.random.default_rng(seed_of("source")).permutation(count)[photos]
    manifest, rows = manifest.take(np.argsort(places, kind="stable")), np.arange(len(manifest))
    trained = np.count_nonzero(places < count - max(1, round(count * source.val_share)))
    split = Split("source", rows[:trained], rows[:0], rows[trained:], rows[:0])
    collection = Collection(manifest, {}, source.format == "shapes")
    return Dataset(source_name(source), collection, {split.name: split}, rows, tuple(notes))


def _examples(source: SourceSettings, cache: Location) -> tuple[pa.Table, list[str]]:
    if source.format == "shapes":
        return read_class_folders(shapes_folder(cache)), []
    data, notes = Location(source.data or ""), list[str]()
    annotations = Location(source.annotations) if source.annotations else None
    if source.format == "table" or (source.format == "auto" and data.suffix in TABLE_SUFFIXES):
        manifest = read_table(data).manifest
    elif source.format != "folders" and (
        found := read_boxes(folder_at(data.uri), annotations, source.format, cache)
    ):
        manifest, notes = found
    else:
        manifest = read_class_folders(folder_at(data.uri))
    if not manifest["box"].null_count:
        return crops_of(manifest, source.crops, _hierarchy(source, manifest)), notes
    if source.crops != SourceSettings().crops:
        raise InputError(f"source.crops is {source.crops}, but images in {data} have no boxes.")
    return manifest, notes


def _hierarchy(source: SourceSettings, boxes: pa.Table) -> Location | None:
    """The class hierarchy file, or None if none is needed.

    No class is an ancestor of another among ILSVRC's 1,000, or in a dataset without a hierarchy.
    """
    data, classes = Location(source.data or ""), boxes["label"].unique().to_pylist()
    if source.hierarchy or source.crops == "dirty":
        return Location(source.hierarchy) if source.hierarchy else None
    found = matching(data, HIERARCHY)
    ilsvrc = len(classes) == _ILSVRC_CLASSES or "/CLS-LOC/" in boxes["path"][0].as_py()
    if not found and not ilsvrc and all(map(WNID.fullmatch, classes)):
        raise InputError(
            f"source.crops {source.crops} needs ImageNet's {HIERARCHY}. "
            f"Put it in {data}, or give source.hierarchy."
        )
    return found
