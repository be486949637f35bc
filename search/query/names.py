"""Opens several sweeps, each under a name of its own."""

import os
from collections.abc import Iterable
from pathlib import PurePath

from pipelines.errors import InputError
from pipelines.storage import Location
from search.record import Record

SweepLocation = str | os.PathLike[str] | Record


def named_records(locations: Iterable[SweepLocation]) -> dict[str, Record]:
    """A sweep goes by its folder's name, with as many of its parents as tell it from the others."""
    records: dict[tuple[str, ...], Record] = {}
    for location in locations:
        record = location if isinstance(location, Record) else Record(Location(location))
        record.last_launch()
        records.setdefault(PurePath(os.path.normpath(str(record.folder))).parts, record)
    if not records:
        raise InputError("Name a sweep: the folder that `augtune run` had as --out.")
    named = {}
    for parts, record in records.items():
        depth = 1
        while any(other[-depth:] == parts[-depth:] for other in records if other != parts):
            depth += 1
        named[PurePath(*parts[-depth:]).as_posix()] = record
    return named
