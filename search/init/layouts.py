"""Recognises how a user's data is laid out, from the names of its folders and files."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pipelines.datasets.listing import as_name, entries, images_under, is_image
from pipelines.datasets.reader import matching
from pipelines.datasets.readers.c_ccm import ANNOTATIONS
from pipelines.datasets.readers.spreadsheet import read_sheet
from pipelines.datasets.readers.table import PART_NAMES, TABLE_SUFFIXES
from pipelines.errors import InputError, did_you_mean, listing
from pipelines.storage import Location
from search.display import counted

# Each public dataset's title, and a path pattern that identifies it, as in its reader.
PUBLIC = {
    "c-ccm": ("C-CCM", ANNOTATIONS),
    "rgbd": ("the RGB-D Object dataset", "*/*_*/*_[0-9]*_[0-9]*_crop.png"),
    "jhuit": ("JHUIT-50", "*/*_rgbcrop.*"),
    "icub": ("iCubWorld", "human/train"),
}


@dataclass(frozen=True)
class Layout:
    """A description of the layout, the sweep's `data` for it, and hints on other ways to read it."""

    found: str
    data: list[dict[str, Any]]
    hints: list[str] = field(default_factory=list)


def layout_of(top: Location, wanted: str | None, train: str | None) -> Layout:
    if top.is_file() and not is_image(top.name):
        return _manifest(top, [])
    if not top.is_dir():
        raise InputError(f"{top} is not a folder or a manifest.")
    listed = entries(top)
    folders = {as_name(entry.name): Location(entry.path) for entry in listed if entry.is_dir}
    files = [Location(entry.path) for entry in listed if not entry.is_dir]
    if not wanted and not train and (public := _public(top, folders)):
        return public
    tables = [f for f in files if f.suffix.lower() in (*TABLE_SUFFIXES, ".xlsx", ".xls", ".ods")]
    considered = tables if wanted == "manifest" or not (wanted or train) else []
    if manifest := _manifest_among(considered, required=wanted == "manifest", top=top):
        hint = "To read the folders instead, pass --layout groups or --layout domains."
        return _manifest(manifest, [hint] if len(folders) > 1 else [])
    images = {name: list(images_under(folder)) for name, folder in folders.items()}
    folders = {name: folder for name, folder in folders.items() if images[name]}
    loose = [str(file) for file in files if is_image(file.name)]
    if [PART_NAMES.get(name.lower()) for name in folders] == ["train"]:
        return layout_of(next(iter(folders.values())), wanted, train)
    if len(folders) < 2 and tables and not wanted:
        _manifest_among(tables, required=True, top=top)  # Raises with what is wrong.
    if len(folders) == 1 and not loose:  # An unpacked archive often has one top folder.
        return layout_of(next(iter(folders.values())), wanted, train)
    if len(folders) < 2:
        raise InputError(
            f"{top} holds {'no' if not loose else 'unsorted'} images. Put them in a folder for each "
            "class, or list them in a CSV file with the columns path and label."
        )
    places = {
        name: [as_name(path[len(str(folder)) + 1 :]).split("/") for path in images[name]]
        for name, folder in folders.items()
    }
    layout = _folders(top, folders, places, wanted, train)
    unused = [f"{table.name} is not used: --layout manifest says why." for table in tables]
    return Layout(layout.found, layout.data, layout.hints + ([] if wanted else unused))


def _public(top: Location, folders: dict[str, Location]) -> Layout | None:
    for kind, (title, marker) in PUBLIC.items():
        if matching(top, marker) or (len(folders) < 3 and matching(top, f"*/{marker}")):
            return Layout(title, [{"kind": kind, "path": top}])
    return None


def _manifest_among(tables: list[Location], required: bool, top: Location) -> Location | None:
    readable = []
    for table in tables:
        alone = len(tables) == 1 and (required or table.stem.lower() == "manifest")
        with suppress(*(() if alone else (InputError,))):
            read_sheet(table, ["path", "label"])
            readable.append(table)
    if len(readable) > 1:
        raise InputError(
            f"{top} holds several manifests. Give one as DATA, or join them with a split column:"
            + listing([*map(str, readable)])
        )
    if required and not readable:
        raise InputError(f"{top} holds no CSV or Parquet file with the columns path and label.")
    return next(iter(readable), None)


def _manifest(file: Location, hints: list[str]) -> Layout:
    return Layout(f"the manifest {file.name}", [{"kind": "table", "path": file}], hints)


def _folders(
    top: Location,
    folders: dict[str, Location],
    places: dict[str, list[list[str]]],
    wanted: str | None,
    train: str | None,
) -> Layout:
    """`places` holds each image's path below the folder that it is in."""
    inner = {name: {p[0] for p in own if len(p) > 1} for name, own in places.items()}
    parts = {PART_NAMES[name.lower()]: name for name in folders if name.lower() in PART_NAMES}
    if wanted != "groups" and not train and "train" in parts and len(parts) > 1:
        return _parts(folders, parts, places)
    sizes = {name: len(own) for name, own in places.items()}
    if wanted == "domains" or (not wanted and (train or "train" in parts)):
        return _domains(folders, sizes, train or parts.get("train"), [])
    names = Counter(name for own in inner.values() for name in own)
    shared = [name for name, count in names.items() if count > 1]
    if not wanted and all(inner.values()) and 2 * len(shared) >= len(names):
        # Shared subfolder names suggest classes. But numbered names may be object instances, and a
        # few names may be conditions such as day and night.
        numbered = len({re.sub("[0-9]+", "", name) for name in names}) == 1
        if numbered or len(names) <= len(folders):
            example = f"{next(iter(folders))}/{min(inner[next(iter(folders))])}"
            raise InputError(
                f"{top} can be read in two ways. If {example} is a domain and a class, pass "
                "--layout domains. If it is a class and one of its objects or conditions, pass "
                "--layout groups."
            )
        hint = f"If {', '.join(list(folders)[:3])} are classes instead, pass --layout groups."
        return _domains(folders, sizes, None, [hint])
    found = "class/group folders" if names else "class folders"
    return Layout(found, [{"kind": "folders", "train": top}])


def _parts(
    folders: dict[str, Location], parts: dict[str, str], places: dict[str, list[list[str]]]
) -> Layout:
    scored = [parts[part] for part in ("shifted", "val", "test") if part in parts]
    if "shifted" in parts and "val" in parts:
        scored.remove(parts["val"])
    train_depth, shifted_depth = _class_depths(places[parts["train"]], places[scored[0]])
    used = [parts["train"], *(scored[:1] if shifted_depth else scored)]
    entry: dict[str, Any] = {}
    roles = {"train": train_depth, "shifted": shifted_depth, "test": 0}
    for (role, depth), name in zip(roles.items(), used, strict=False):
        entry[role] = _subfolders(folders[name], places[name]) if depth else folders[name]
    hints = [f"The folder {name} is not used." for name in folders if name not in used]
    if "shifted" not in parts:
        hints.append(
            f"{' and '.join(scored)} {'are' if scored[1:] else 'is'} taken to be the shifted data. "
            "If those photos are like the training ones, the verdict says nothing about a shift."
        )
    return Layout(f"the folders {', '.join(used)}", [{"kind": "folders"} | entry], hints)


def _class_depths(train: list[list[str]], shifted: list[list[str]]) -> tuple[int, int]:
    """How many folders are above the classes on each side: 1 where it holds several sets.

    A level counts as sets only if none of its names is a class, and most names below it are.
    """

    def names(places: list[list[str]], depth: int) -> set[str]:
        is_deep_enough = not depth or all(len(place) > depth + 1 for place in places)
        return {place[depth] for place in places} if is_deep_enough else set()

    if not names(train, 0) & names(shifted, 0):
        for depths in ((0, 1), (1, 0), (1, 1)):
            trained, scored = names(train, depths[0]), names(shifted, depths[1])
            if 2 * len(trained & scored) > len(scored):
                return depths
    return 0, 0


def _subfolders(folder: Location, places: list[list[str]]) -> list[Location]:
    """Those that hold images."""
    names = {place[0] for place in places}
    return [Location(entry.path) for entry in entries(folder) if as_name(entry.name) in names]


def _domains(
    folders: dict[str, Location], sizes: dict[str, int], train: str | None, hints: list[str]
) -> Layout:
    chosen = as_name(train).rstrip("/") if train else max(sizes, key=sizes.__getitem__)
    if chosen not in folders:
        known = list(folders)
        raise InputError(
            f"--train {train}: the domains are {', '.join(known)}.{did_you_mean(chosen, known)}"
        )
    others = [name for name in folders if name != chosen]
    if not train:
        hints = [
            f"The sweep trains on the largest domain, {chosen}. "
            f"To change that, pass --train {others[0]}.",
            *hints,
        ]
    named = ", ".join(f"{name} ({counted(size, 'image')})" for name, size in sizes.items())
    shifted = [folders[name] for name in others] if others[1:] else folders[others[0]]
    data = [{"kind": "folders", "train": folders[chosen], "shifted": shifted}]
    return Layout(f"domain/class folders: {named}", data, hints)
