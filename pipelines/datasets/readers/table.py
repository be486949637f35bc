"""A CSV or Parquet manifest: `path`, `label`, and optionally `group`, `split` and a box."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Literal
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from pipelines.datasets.listing import as_name
from pipelines.datasets.manifest import Collection, manifest_of
from pipelines.datasets.reader import Reader
from pipelines.datasets.readers.spreadsheet import Sheet, read_sheet
from pipelines.datasets.shifts.folds import Folds, held_out
from pipelines.errors import InputError, did_you_mean
from pipelines.fields import PathSetting
from pipelines.images.decode import Box
from pipelines.storage import Location, is_remote

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
EDGES = ("xmin", "ymin", "xmax", "ymax")
COLUMNS = ("path", "label", "group", "split", *EDGES)
PART_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "shifted": "shifted",
}


@dataclass(frozen=True)
class ParsedTable:
    manifest: pa.Table
    parts: np.ndarray | None  # each row's part, if there is a `split` column
    notes: tuple[str, ...]


class Table(Reader):
    kind: Literal["table"]
    path: PathSetting
    root: PathSetting | None = None  # base of relative paths; by default the table's folder
    folds: Folds = 5

    @property
    def default_title(self) -> str:
        file = Location(self.path)
        return file.parent.name if file.stem.lower() == "manifest" else file.stem

    def read(self, cache: Location) -> Collection:
        listed = read_table(Location(self.path), Location(self.root) if self.root else None)
        if (parts := listed.parts) is None:
            collection = held_out(listed.manifest, self.folds)
            return replace(collection, notes=collection.notes + listed.notes)
        given = set(parts)
        if "train" not in given or len(given) < 2 or ("shifted" in given and len(given) > 2):
            raise InputError(
                f"{self.path}: its split column holds {', '.join(sorted(given))}. It needs train "
                "and shifted, or train with val, test or both. Or remove the column, and groups "
                "are held out in folds."
            )
        splits = {self.title: (np.flatnonzero(parts == "train"), np.flatnonzero(parts != "train"))}
        in_test = parts == "test" if len(given) == 3 else None
        return Collection(listed.manifest, splits, notes=listed.notes, in_test=in_test)


def read_table(file: Location, root: Location | None = None, labelled: bool = True) -> ParsedTable:
    """Reads a manifest. With `labelled` false, labels are optional and default to empty strings."""
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give the manifest: a CSV or Parquet file.")
    sheet = read_sheet(file, ["path", "label"] if labelled else ["path"])
    others = [name for name in sheet.columns if name not in COLUMNS]
    for name in others:
        if hint := did_you_mean(name, set(COLUMNS) - sheet.columns.keys(), 0.8):
            raise InputError(f"{file} has a column {name}.{hint} If not, give it another name.")
    top = (root or file.parent).uri
    paths = [_resolved_path(path, top) for path in _required_cells(sheet, "path")]
    groups = _names(sheet, "group") if any(sheet.columns.get("group", ())) else None
    boxes = _boxes(sheet)
    in_fractions = boxes and max(max(box) for box in boxes if box) <= 1
    frames = [(1.0, 1.0)] * len(paths) if in_fractions else None
    labelled = labelled or any(sheet.columns.get("label", ()))
    labels = _names(sheet, "label") if labelled else [""] * len(paths)
    manifest = manifest_of(paths, labels, groups, boxes, frames)
    notes = (f"these columns of the manifest are not used: {', '.join(others)}",) if others else ()
    return ParsedTable(
        manifest, _parts(sheet) if any(sheet.columns.get("split", ())) else None, notes
    )


def _resolved_path(path: str, top: str) -> str:
    path = path.replace("\\", "/")
    if is_remote(path):
        return Location(path).uri
    if re.match("[A-Za-z]:/", path):  # A Windows path: the store will report it as missing.
        return path
    return posixpath.join(top, posixpath.normpath(path))


def _required_cells(sheet: Sheet, column: str) -> list[str]:
    cells = sheet.columns[column]
    if not all(cells):
        raise sheet.error_at(cells.index(""), f"{column} is empty")
    return cells


def _names(sheet: Sheet, column: str) -> list[str]:
    """The column's names, refusing two spellings of the same name.

    They would become two classes, or put one group in both training and evaluation.
    """
    names, spellings = [as_name(cell) for cell in _required_cells(sheet, column)], defaultdict(list)
    for name in dict.fromkeys(names):
        plain = re.sub(r"\x1b\[[0-9;]*m|[\0\u200b\ufeff]|\.$", "", normalize("NFKC", name))
        spellings[" ".join(plain.casefold().split()) if len(name) > 1 else name].append(name)
    for first, *later in spellings.values():
        if later:
            message = f"{column} {later[0]!r} is also spelled {first!r}. Use one spelling"
            raise sheet.error_at(names.index(later[0]), message)
    return names


def _parts(sheet: Sheet) -> np.ndarray:
    cells = _required_cells(sheet, "split")
    for row, cell in enumerate(cells):
        if cell.lower() not in PART_NAMES:
            raise sheet.error_at(row, f"split should be train, val, test or shifted, got {cell!r}")
    return np.array([PART_NAMES[cell.lower()] for cell in cells])


def _boxes(sheet: Sheet) -> list[Box | None] | None:
    given = [edge for edge in EDGES if any(sheet.columns.get(edge, ()))]
    if not given:
        return None
    if len(given) < len(EDGES):
        raise InputError(f"{sheet.file}: a box needs all of the columns {', '.join(EDGES)}.")
    boxes: list[Box | None] = []
    for row in range(len(sheet.lines)):
        if not any(sheet.columns[edge][row] for edge in EDGES):
            boxes.append(None)
            continue
        left, top, right, bottom = (sheet.number(edge, row) for edge in EDGES)
        if left >= right or top >= bottom:
            raise sheet.error_at(
                row, "xmax and ymax should be above xmin and ymin: they are coordinates, not sizes"
            )
        boxes.append((left, top, right, bottom))
    return boxes
