"""Finds a folder's annotations and reads them into a cached manifest of valid boxes."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.datasets.annotations.coco import read_coco
from pipelines.datasets.annotations.photos import Annotation, Photos, stem_of
from pipelines.datasets.annotations.voc import read_voc
from pipelines.datasets.annotations.yolo import NAME_FILES, read_yolo
from pipelines.datasets.listing import as_name, files_under, is_image
from pipelines.datasets.manifest import manifest_of
from pipelines.errors import InputError
from pipelines.keys import key_of
from pipelines.storage import Location, states_of
from pipelines.storage.cache import build_once

# Increase this when a reader's output changes, so that older cached manifests are not reused.
VERSION = 1
READERS = {"imagenet": read_voc, "voc": read_voc, "coco": read_coco, "yolo": read_yolo}
# Kaggle's ImageNet also annotates its validation images, which are not for training.
_NOT_TRAINING = re.compile("/CLS-LOC/(val|test)/")


def read_boxes(
    data: Location, annotations: Location | None, format: str, cache: Location
) -> tuple[pa.Table, list[str]] | None:
    """A table with a row per box, and notes on the boxes that were dropped.

    Returns None if `format` is `auto` and there are no annotations.
    """
    everything = [file for file in files_under(data) if not _NOT_TRAINING.search(file)]
    images = [file for file in everything if is_image(file)]
    photos = Photos(images, data.uri)
    candidates = everything
    if annotations:
        candidates = [annotations.uri] if annotations.is_file() else list(files_under(annotations))
        candidates += [file for file in everything if file.lower().endswith(NAME_FILES)]
    found = _by_format(candidates, photos, format)
    if len(found) > 1:
        raise InputError(f"{data} holds {' and '.join(found)} boxes. Choose with source.format.")
    if not found and (format != "auto" or annotations):
        raise InputError(f"{annotations or data} holds no {format} annotations of its photos.")
    if not found:
        return None
    ((format, files),) = found.items()
    key = key_of(VERSION, format, images, files, list(states_of(files, {})))

    def write(draft: Path) -> None:
        pq.write_table(_cleaned_manifest(READERS[format](files, photos), data), draft)

    file = build_once(cache / "annotations" / f"{key}.parquet", write)
    table = pq.read_table(pa.BufferReader(file.read_bytes()))
    notes = json.loads(table.schema.metadata[b"notes"])
    return table.cast(manifest_of([], []).schema), notes


def _by_format(files: list[str], photos: Photos, format: str) -> dict[str, list[str]]:
    def ending(*ends: str) -> list[str]:
        return [file for file in files if file.lower().endswith(ends)]

    xml, texts = ending(".xml"), [f for f in ending(".txt") if stem_of(f) in photos.by_stem]
    candidates = {"imagenet": xml, "voc": xml, "coco": ending(".json")}
    candidates["yolo"] = texts and texts + ending(*NAME_FILES)
    if format == "auto":
        named = re.compile("instances|annotation|coco", re.IGNORECASE)
        coco = [file for file in candidates["coco"] if named.search("/".join(file.split("/")[-2:]))]
        candidates = {"voc": xml, "coco": coco, "yolo": candidates["yolo"]}
    return {name: own for name, own in candidates.items() if own and format in (name, "auto")}


def _cleaned_manifest(annotations: Iterable[Annotation], data: Location) -> pa.Table:
    """Clamps boxes to the image and sorts them by photo, so every format gives the same rows."""
    kept, dropped = [], Counter[str]()
    for path, label, (left, top, right, bottom), frame in annotations:
        width, height = frame or (float("inf"),) * 2
        left, right = sorted(min(max(x, 0.0), width) for x in (left, right))
        top, bottom = sorted(min(max(y, 0.0), height) for y in (top, bottom))
        if not path:
            dropped["have no photo"] += 1
        elif left == right or top == bottom:
            dropped["are empty"] += 1
        else:
            kept.append((path, as_name(label), (left, top, right, bottom), frame))
    notes = [f"{count:,} boxes {why}, and were dropped" for why, count in dropped.items()]
    if not kept:
        raise InputError(f"{data} holds no usable box. {'; '.join(notes)}".strip())
    paths, labels, boxes, frames = zip(*sorted(kept, key=lambda row: row[:2]), strict=True)
    manifest = manifest_of(paths, labels, None, boxes, frames)
    return manifest.replace_schema_metadata({"notes": json.dumps(notes)})
