"""Lists and clears the sections of a cache."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pipelines.errors import InputError
from pipelines.storage import Location
from pipelines.storage.cache import SECTIONS, default_cache

# Not cleared by default: a source model may have taken days to train. The other sections are
# rebuilt in minutes.
EXPENSIVE_SECTIONS = ("sources",)
_OURS = re.compile(r"[0-9a-f]{16}|^\.upload-")


@dataclass(frozen=True)
class Section:
    name: str
    location: str
    entries: int
    bytes: int


def sections_of(cache: str | None, names: Sequence[str] = SECTIONS) -> list[Section]:
    """`cache` may also be the --out folder of a cluster sweep, which contains its own cache."""
    if unknown := [name for name in names if name not in SECTIONS]:
        raise InputError(f"A cache has no section {unknown[0]}, only {', '.join(SECTIONS)}.")
    top = Location(cache) if cache else default_cache()
    if cache and not top.is_dir():
        raise InputError(f"There is no folder {top}. Give a sweep's `cache`, or leave --cache out.")
    top = top / "cache" if (top / "results" / "launches").is_dir() else top
    sections = []
    for name in names:
        entries = _entries(top / name)
        visible = sum(not entry.name.startswith(".") for entry in entries)
        sections.append(Section(name, str(top / name), visible, sum(e.size() for e in entries)))
    return sections


def clear(cache: str | None, names: Sequence[str]) -> list[Section]:
    """Returns the sections as they were. With no names, clears those that are cheap to rebuild."""
    sections = sections_of(
        cache, names or [name for name in SECTIONS if name not in EXPENSIVE_SECTIONS]
    )
    for section in sections:
        for entry in _entries(Location(section.location)):
            entry.remove()
    return sections


def _entries(folder: Location) -> list[Location]:
    """Only entries named like augtune's, so that a folder given by mistake loses no files."""
    return [Location(entry.path) for entry in folder.entries() if _OURS.search(entry.name)]
