"""Collects the inputs of `augtune predict`, and builds its table of predictions."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from pipelines.datasets.listing import as_name, images_under
from pipelines.datasets.reader import limited_bytes
from pipelines.datasets.readers.table import TABLE_SUFFIXES, read_table
from pipelines.errors import InputError
from pipelines.images.decode import Box
from pipelines.inference.prediction import Prediction
from pipelines.storage import Location, is_remote

Row = Mapping[str, Any]


class _ExampleRow(BaseModel, coerce_numbers_to_str=True):
    """A row of the record's `examples`."""

    path: str = Field(min_length=1)
    label: str | None = None
    box: Box | None = None
    frame: tuple[float, float] | None = None
    shift: tuple[float, float] | None = None
    corruption: str | None = None


def examples_at(
    locations: Iterable[str], classes: Sequence[str], say: Callable[[str], None]
) -> list[Row]:
    """The examples at `locations`: image files, folders, manifests, or a query's JSON output."""
    examples: list[Row] = []
    for place in map(Location, locations):
        if place.is_dir():
            found = _in_folder(place, classes)
        elif not place.is_file():
            raise InputError(f"There is no {place}. Give images, folders of them, or a table.")
        elif place.suffix in (*TABLE_SUFFIXES, ".xlsx", ".xls", ".ods"):
            listed = read_table(place, labelled=False)
            found = listed.manifest.to_pylist()
            for note in listed.notes:
                say(f"{place.name}: {note}.")
        else:
            found = _in_json(place) if place.suffix == ".json" else [{"path": place.uri}]
        if not found:
            raise InputError(f"{place} holds no images.")
        examples += found
    return examples


def table_of_answers(examples: Sequence[Row], answers: Sequence[Prediction]) -> pa.Table:
    """A row for each example. `box`, `label` and `error` are there only if some row has one."""
    given = ("path", "box", "label")
    columns = {name: [example.get(name) or None for example in examples] for name in given}
    columns |= {n: [getattr(a, n) for a in answers] for n in ("predicted", "score", "error")}
    optional = ("box", "label", "error")
    return pa.table({k: v for k, v in columns.items() if k not in optional or any(v)})


def remarks_on(answers: pa.Table, classes: Sequence[str]) -> Iterator[str]:
    """Lines that report unknown labels, and the accuracy on the labelled, readable images."""
    if "label" not in answers.column_names:
        return
    rows = answers.select(["label", "predicted"]).drop_null().to_pylist()
    if unknown := sorted({row["label"] for row in rows} - set(classes)):
        yield f"The model has no class {', '.join(map(repr, unknown[:5]))}, so those count as wrong."
    if rows:
        right = sum(row["label"] == row["predicted"] for row in rows)
        yield f"Accuracy: {right / len(rows):.2%} ({right:,} of {len(rows):,} labelled images)"


def _in_folder(folder: Location, classes: Sequence[str]) -> list[Row]:
    """Every image under `folder`. If all subfolders are named after classes, they give the labels."""
    paths = list(images_under(folder))
    tops = [as_name(PurePath(path).relative_to(folder.uri).parts[0]) for path in paths]
    labelled = set(tops) <= set(classes)
    return [{"path": p, "label": t if labelled else None} for p, t in zip(paths, tops, strict=True)]


def _in_json(file: Location) -> list[Row]:
    try:
        rows = TypeAdapter(list[_ExampleRow]).validate_python(json.loads(limited_bytes(file)))
    except ValueError as error:
        where = error.errors()[0]["loc"][:2] if isinstance(error, ValidationError) else ()
        fault = f" Check {where[1]} in object {int(where[0]) + 1}." if len(where) == 2 else ""
        raise InputError(
            f"{file} should be a JSON list of objects, each with a path and perhaps a box of four "
            f"numbers, as `augtune query --format json` prints.{fault}"
        ) from None
    return [
        dict(row) | {"path": row.path if is_remote(row.path) else (file.parent / row.path).uri}
        for row in rows
    ]
