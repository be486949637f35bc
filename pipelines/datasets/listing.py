"""Lists the images under a folder in natural order, with frame_2 before frame_10."""

import os
import re
import unicodedata
from collections.abc import Iterator

from pipelines.errors import InputError
from pipelines.storage import Entry, Location

# HEIC cannot be decoded. It is listed so that it is reported: skipping it would silently lose data.
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif"),
)
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__", "lost+found"})
_DIGITS = re.compile(r"([0-9]+)")


def entries(folder: Location) -> list[Entry]:
    """The entries of `folder` in natural order, without hidden files and system folders."""
    visible = [e for e in folder.entries() if _is_visible(e.name)]
    return sorted(visible, key=lambda entry: natural_order(entry.name))


def natural_order(name: str) -> tuple[str, str]:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name), name


def is_image(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def images_under(folder: Location) -> Iterator[str]:
    return filter(is_image, files_under(folder))


def files_under(folder: Location, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every visible file at any depth, following links."""
    if folder.is_remote:  # One listing, however many folders there are.
        paths = [name.split("/") for name in folder.file_sizes()]
        for names in sorted(paths, key=lambda names: list(map(natural_order, names))):
            if all(map(_is_visible, names)):
                yield "/".join([folder.uri, *names])
        return
    real = os.path.realpath(folder)
    if real in _above:
        raise InputError(f"{folder} links back to one of its parent folders. Remove the link.")
    for entry in entries(folder):
        if entry.is_dir:
            yield from files_under(Location(entry.path), (*_above, real))
        elif entry.path.isascii() or not re.search("[\ud800-\udfff]", entry.path):
            yield entry.path
        elif is_image(entry.name):
            raise InputError(f"{entry.path!a} has a name that is not valid UTF-8. Rename it.")


def as_name(text: str) -> str:
    """Normalises Unicode to NFC, because macOS stores accented letters decomposed."""
    return unicodedata.normalize("NFC", text)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS
