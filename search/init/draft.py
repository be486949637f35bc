"""Writes a short, commented sweep file, after checking that the sweep can read the data."""

import math
import os
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from pipelines.datasets import Collection
from pipelines.datasets.readers.folders import read_class_folders
from pipelines.datasets.readers.table import read_table
from pipelines.errors import InputError
from pipelines.storage import Location
from pipelines.storage.cache import default_cache
from pipelines.storage.files import replacing
from search.display import counted
from search.init.layouts import layout_of
from search.init.sizing import BUDGETS, Machine
from search.inputs import Inputs
from search.sweep.loading import SCHEMA, load_sweep

TRANSLATION = 0.2
Entry = dict[str, Any]


def write_sweep_for(
    data: str,
    out: Path,
    layout: str | None = None,
    train: str | None = None,
    force: bool = False,
    machine: Machine | None = None,
) -> list[str]:
    """Returns what to tell the user. Nothing is written unless the data can be read."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file, such as {out / 'sweep.yaml'}.")
    if out.exists() and not force:
        raise InputError(f"{out} exists. Name another file with --out, or pass --force.")
    found = layout_of(Location(data), layout, train)
    entries, measured = zip(*map(_with_shift, found.data), strict=True)
    inputs = Inputs(load_sweep({"data": list(entries)}), default_cache())
    machine = machine or Machine.detect()
    images = [
        len(split.train) for d in inputs.data.datasets.values() for split in d.splits.values()
    ]
    if "folds" in entries[0] and not machine.affords(sum(images), *BUDGETS[0]):
        entries[0]["splits"], images = ["fold1"], images[:1]
    folder = out.absolute().parent.resolve()
    lines = _lines(entries, measured[0], folder, machine, sum(images))
    with replacing(folder / out.name) as draft:
        draft.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    collections = [dataset.collection for dataset in inputs.data.datasets.values()]
    paths = {path for own in collections for path in own.manifest["path"].to_pylist()}
    classes = {name for own in collections for name in own.classes}
    hardware = counted(machine.gpus, "GPU") if machine.gpus else counted(machine.cores, "core")
    name = shlex.quote(str(out))
    return [
        f"Found {found.found}.",
        f"That is {counted(len(paths), 'image')} in {len(classes):,} classes.",
        *found.hints,
        *([" ".join(measured[0])] if measured[0] else []),
        f"Wrote {out}, sized for {hardware}. Next:",
        f"  augtune check {name}",
        f"  augtune run {name} --out {shlex.quote(f'sweeps/{out.stem}')}",
    ]


def _with_shift(entry: Entry) -> tuple[Entry, list[str]]:
    """If the data has no shifted set, makes one from held-out groups or by translating images.

    Returns the data entry, and sentences that tell the user what it measures.
    """
    if entry["kind"] == "table" and (listed := read_table(entry["path"])).parts is None:
        manifest = listed.manifest
    elif entry["kind"] == "folders" and "shifted" not in entry:
        manifest = read_class_folders(entry["train"])
    else:
        return entry, []
    collection = Collection(manifest, {})
    pairs = np.unique(np.stack([collection.labels, collection.groups]), axis=1)
    groups = int(np.median(np.bincount(pairs[0])))
    grouped = manifest["group"].null_count < len(manifest)
    if grouped and groups > 1:
        return entry | {"folds": 3 if groups >= 6 else 2}, [
            "There is no shifted set, so whole groups are held out, and accuracy is measured on them.",
            "To move their objects off centre too, add translate: 0.2 and translate_parts: shifted.",
        ]
    return entry | {"folds": 3, "translate": TRANSLATION, "translate_parts": "shifted"}, [
        f"There is no shifted set, so held-out images are moved by {TRANSLATION:.0%} of their size.",
        "The verdict will cover only that shift. Photos from where the model will be used,",
        "or a folder or a group for each object, would tell more.",
    ]


def _lines(
    entries: tuple[Entry, ...], measured: list[str], folder: Path, machine: Machine, images: int
) -> Iterator[str]:
    trials, epochs = machine.budget(images)
    yield f"# yaml-language-server: $schema={SCHEMA.as_uri()}"
    yield "# Paths start from this file. `augtune check` estimates the time that the sweep takes."
    yield from (f"# {line}" for line in measured)
    data = [{key: _shown(value, folder) for key, value in entry.items()} for entry in entries]
    yield "data:"
    text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=math.inf)
    yield textwrap.indent(text, "  ").rstrip("\n")
    published = "source: {kind: published, weights: resnet18.tv_in1k}"
    if machine.gpus:
        yield "model: resnet18            # any timm name"
        yield "image_size: 224"
        yield f"{published}  # downloaded once"
        yield f"train: {{epochs: {epochs}, batch_size: 64}}"
    else:
        yield "model: small               # trained from scratch, which a CPU can afford"
        yield "image_size: 40"
        yield "# Slower, and usually far more accurate: model: resnet18, image_size: 128 and"
        yield f"# {published}"
        yield f"train: {{epochs: {epochs}, batch_size: 32}}"
    yield "space:                     # any setting: a list, or an inclusive range"
    yield "  prime.depth: [0, 1, 2, 3]          # primitives in a chain; 0 turns PRIME off"
    yield "  prime.alpha: {low: 1, high: 6}     # Beta(alpha, beta) weighs the transformed image"
    yield "  prime.beta: {low: 1, high: 6}"
    yield "  zoom.max: {low: 1.0, high: 2.5}"
    yield f"search: {{trials: {trials}, seeds: 3}}  # run again with more trials to extend the sweep"


def _shown(value: object, folder: Path) -> object:
    """Makes a nearby path relative, so that the sweep file can be moved together with its data."""
    if isinstance(value, list):
        return [_shown(each, folder) for each in value]
    if not isinstance(value, Location):
        return value
    if value.is_remote:
        return value.uri
    relative = os.path.relpath(Path(value), folder)
    if relative.startswith("../../"):
        return str(value)
    return f"./{relative}" if relative.startswith("~") else relative
