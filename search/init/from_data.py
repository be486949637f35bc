"""The sweep that `run` and `tune` are given: a file, a preset, or data for which one is written."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pipelines.datasets import Reader
from pipelines.datasets.readers.table import TABLE_SUFFIXES
from pipelines.errors import InputError
from pipelines.storage import Location
from search.init.draft import draft_for
from search.init.layouts import layout_of
from search.sweep import Sweep
from search.sweep.loading import load_sweep, preset_names
from search.sweep.settings import MAX_MINUTES
from search.sweep.yaml_text import parse_yaml

SWEEP_FILE = "sweep.yaml"

Changes = Sequence[str] | Mapping[str, Any]


def sweep_for(
    source: str | Path | Mapping[str, Any],
    out: Location,
    changes: Changes,
    minutes: float | None,
    say: Callable[[str], None],
    layout: str | None = None,
    train: str | None = None,
) -> Sweep:
    """For data, the sweep file is kept in `out`. One that is there already is used as it is."""
    if minutes is not None and not 0 < minutes <= MAX_MINUTES:
        raise InputError(f"minutes should be above 0 and at most {MAX_MINUTES:,}, got {minutes:g}.")
    if minutes is not None and isinstance(changes, Mapping):
        changes = {**changes, "minutes": minutes}
    elif minutes is not None:
        changes = [*changes, f"minutes={minutes}"]
    if isinstance(source, Mapping) or not _is_data(str(source)):
        if layout or train:
            raise InputError("--layout and --train are for a folder of photos, not a sweep file.")
        return load_sweep(source, changes)
    file = out / SWEEP_FILE
    if file.is_file():
        _check_same_data(_loaded(file, ()), str(source), file, layout, train)
        return _loaded(file, changes)
    if (out / "results").is_dir():
        raise InputError(f"{out} holds a sweep that was run from a file. Choose another --out.")
    draft = draft_for(str(source), layout, train, minutes)
    draft.write(file)
    for line in (*draft.findings, f"Wrote {file}."):
        say(line)
    return _loaded(file, changes)


def _is_data(source: str) -> bool:
    """A preset's name stays one, even beside a folder of that name, which is then ``./name``."""
    if source in preset_names():
        return False
    place = Location(source)
    return place.is_dir() or (place.suffix.lower() in TABLE_SUFFIXES and place.is_file())


def _loaded(file: Location, changes: Changes) -> Sweep:
    if file.is_remote:
        return load_sweep(parse_yaml(file.read_bytes(), str(file), Path.cwd()), changes)
    return load_sweep(Path(file), changes)


def _check_same_data(
    sweep: Sweep, data: str, file: Location, layout: str | None, train: str | None
) -> None:
    """Otherwise the user would get a verdict on other photos than those that they named."""
    top, named = Location(data), [path for reader in sweep.data for path in _paths(reader)]
    same = all(top.holds(Location(path)) for path in named)
    if same and (layout or train):
        found = load_sweep({"data": layout_of(top, layout, train).data})
        same = [path for reader in found.data for path in _paths(reader)] == named
    if not same:
        raise InputError(
            f"{file} is a sweep on other data than {data}. Choose another --out. If the data has "
            "only moved, correct its paths in that file."
        )


def _paths(reader: Reader) -> list[str]:
    values = [getattr(reader, name) for name in sorted(reader.locations())]
    return [path for v in values if v for path in (v if isinstance(v, list) else [v])]
