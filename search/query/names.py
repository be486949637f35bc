"""Opens several sweeps, each under a name of its own."""

import os
from collections.abc import Iterable
from pathlib import PurePath

from pipelines.errors import InputError
from pipelines.storage import Location
from search.record import Record

SweepLocation = str | os.PathLike[str] | Record


def named_records(locations: Iterable[SweepLocation]) -> dict[str, Record]:
    """Names each sweep after its folder, adding parent folders until the names are unique."""
    records: dict[tuple[str, ...], Record] = {}
    for location in locations:
        record = location if isinstance(location, Record) else Record(Location(location))
        record.last_launch()
        records.setdefault(PurePath(os.path.normpath(str(record.folder))).parts, record)
    if not records:
        raise InputError("Name a sweep: the --out folder of an `augtune run`.")
    named = {}
    for parts, record in records.items():
        depth = 1
        while any(other[-depth:] == parts[-depth:] for other in records if other != parts):
            depth += 1
        named[PurePath(*parts[-depth:]).as_posix()] = record
    return named
