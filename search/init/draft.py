"""Writes a short, commented sweep file, after checking that the sweep can read the data."""

import math
import os
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from pipelines.errors import InputError
from pipelines.storage import Location
from pipelines.storage.cache import default_cache
from search.display import counted
from search.init.layouts import layout_of
from search.init.no_shift import Entry, with_stand_in
from search.inputs.datasets import SweepData
from search.sweep.loading import SCHEMA, load_sweep
from search.sweep.settings import DEFAULT_MINUTES

# Every image that is listed is decoded, so a huge dataset is sampled to what the time allows:
# this many images for each minute and core, which is a small part of the time.
IMAGES_PER_CORE_MINUTE, LEAST_LIMIT = 500, 5000


@dataclass(frozen=True)
class Draft:
    entries: list[Entry]  # the sweep's `data`
    comments: list[str]
    findings: list[str]  # what to tell the user
    minutes: float

    def write(self, file: Location) -> None:
        folder = None if file.is_remote else Path(file).parent
        file.write_bytes("".join(f"{line}\n" for line in self._lines(folder)).encode())

    def _lines(self, folder: Path | None) -> Iterator[str]:
        yield f"# yaml-language-server: $schema={SCHEMA.as_uri()}"
        yield "# Paths start from this file."
        yield from (f"# {line}" for line in self.comments)
        data = [{k: _shown(value, folder) for k, value in entry.items()} for entry in self.entries]
        yield "data:"
        text = yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=math.inf)
        yield textwrap.indent(text, "  ").rstrip("\n")
        yield f"minutes: {self.minutes:g}  # for the whole command; more extends the sweep"
        yield "starts: auto  # the pre-trained networks to race, or a list such as [resnet18.tv_in1k]"
        yield "space:  # what fine-tuning searches, where there is time: lists, or inclusive ranges"
        yield "  prime.depth: [0, 1, 2, 3]       # distortions in a row; 0 turns PRIME off"
        yield "  prime.alpha: {low: 1, high: 6}  # Beta(alpha, beta) blends in the distorted image"
        yield "  prime.beta: {low: 1, high: 6}"
        yield "  zoom.max: {low: 1.0, high: 2.5}"


def draft_for(
    data: str, layout: str | None = None, train: str | None = None, minutes: float | None = None
) -> Draft:
    """Raises if the sweep could not read the data."""
    minutes = minutes or DEFAULT_MINUTES
    found = layout_of(Location(data), layout, train)
    entries, measured = zip(*map(with_stand_in, found.data), strict=True)
    datasets = SweepData(load_sweep({"data": list(entries)}), default_cache()).datasets.values()
    manifests = [dataset.collection.manifest for dataset in datasets]
    paths = {path for manifest in manifests for path in manifest["path"].to_pylist()}
    classes = {name for dataset in datasets for name in dataset.collection.classes}
    findings = [
        f"Found {found.found}.",
        f"That is {counted(len(paths), 'image')} in {len(classes):,} classes.",
        *found.hints,
        *([" ".join(measured[0])] if measured[0] else []),
    ]
    limit = max(
        LEAST_LIMIT, round(IMAGES_PER_CORE_MINUTE * minutes * (os.process_cpu_count() or 1))
    )
    limited = [
        entry | {"limit": limit} if len(manifest) > limit else entry
        for entry, manifest in zip(entries, manifests, strict=True)
    ]
    return Draft(limited, measured[0], findings, minutes)


def write_sweep_for(
    data: str,
    out: Path,
    layout: str | None = None,
    train: str | None = None,
    force: bool = False,
    minutes: float | None = None,
) -> list[str]:
    """Returns what to tell the user. Nothing is written unless the data can be read."""
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file, such as {out / 'sweep.yaml'}.")
    if out.exists() and not force:
        raise InputError(f"{out} exists. Name another file with --out, or pass --force.")
    draft = draft_for(data, layout, train, minutes)
    draft.write(Location(out.absolute().parent.resolve() / out.name))
    name = shlex.quote(str(out))
    return [
        *draft.findings,
        f"Wrote {out}. Next:",
        f"  augtune check {name}",
        f"  augtune run {name} --out {shlex.quote(f'sweeps/{out.stem}')}",
    ]


def _shown(value: object, folder: Path | None) -> object:
    """Makes a nearby path relative, so that the sweep file can be moved together with its data."""
    if isinstance(value, list):
        return [_shown(each, folder) for each in value]
    if not isinstance(value, Location):
        return value
    if value.is_remote or folder is None:
        return value.uri
    relative = os.path.relpath(Path(value), folder)
    if relative.startswith("../../"):
        return str(value)
    return f"./{relative}" if relative.startswith("~") else relative
