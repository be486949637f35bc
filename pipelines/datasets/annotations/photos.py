"""Shared by the annotation formats: a parsed box, and the lookup of its photo."""

import math
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pipelines.datasets.listing import as_name
from pipelines.errors import InputError, listing
from pipelines.images.decode import Box

# If a dataset has one of these folders, the images outside it are masks and previews.
_PHOTO_FOLDERS = ("/jpegimages/", "/images/")


class Annotation(NamedTuple):
    """One box. `path` is None if its photo is missing.

    `frame` is the image size that the coordinates refer to, if the annotation gives it.
    """

    path: str | None
    label: str
    box: Box
    frame: tuple[float, float] | None


class Photos:
    def __init__(self, paths: Sequence[str], top: str) -> None:
        within = [p for p in paths if any(f in p[len(top) :].lower() for f in _PHOTO_FOLDERS)]
        self.by_stem: dict[str, list[str]] = defaultdict(list)
        for path in within or paths:
            self.by_stem[stem_of(path)].append(path)

    def find(self, name: str, beside: str = "") -> str | None:
        """Finds a photo by its file stem.

        If several match, picks the one that shares the most path components with `name` and with
        `beside`, the path of the annotation file.
        """
        found = self.by_stem.get(stem_of(name), [])
        if len(found) < 2:
            return found[0] if found else None
        parts = set(f"{beside}/{name}".replace("\\", "/").split("/"))
        shared = [len(parts.intersection(path.split("/"))) for path in found]
        if shared.count(max(shared)) > 1:
            raise InputError(
                f"{beside or name} matches several photos. Keep only one:{listing(found)}"
            )
        return found[shared.index(max(shared))]


def stem_of(path: str) -> str:
    return as_name(posixpath.splitext(path.replace("\\", "/").rpartition("/")[2])[0])


def numbers(values: Sequence[object], where: str) -> list[float]:
    """Parses finite floats. Accepts a decimal comma, which tools in some locales write."""
    try:
        found = [float(v.replace(",", ".") if isinstance(v, str) else v) for v in values]  # type: ignore[arg-type]
    except (TypeError, ValueError):
        found = [math.nan]
    if not all(map(math.isfinite, found)):
        raise InputError(f"{where}: a box or a size should be numbers, got {list(values)}.")
    return found


def frame_of(width: object, height: object, where: str) -> tuple[float, float] | None:
    """The annotated image size, or None: some tools write no size, or 0 by 0."""
    sides = numbers([width or 0, height or 0], where)
    return (sides[0], sides[1]) if min(sides) > 0 else None
