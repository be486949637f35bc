"""Unpacks a zip archive without letting it write outside its folder or fill the disk."""

import shutil
import stat
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath, PureWindowsPath

from pipelines.errors import InputError

# A guard against zip bombs. Photos hardly compress, and raw pixels only by a factor of a few.
MAX_EXPANSION = 100


def unpack(
    archive: Path, folder: Path, place: Callable[[PurePosixPath], PurePosixPath]
) -> dict[str, int]:
    """Checks every member before writing any. Returns the files' sizes, by their relative paths."""
    try:
        with zipfile.ZipFile(archive) as source:
            members = {
                place(safe_name(member.filename, archive.name)): member
                for member in source.infolist()
                if not member.is_dir() and not member.filename.startswith("__MACOSX/")
            }
            _check(archive, folder, list(members.values()))
            for name, member in members.items():
                target = folder / name
                target.parent.mkdir(parents=True, exist_ok=True)
                draft = target.with_name(".unpacking")
                with source.open(member) as packed, draft.open("wb") as file:
                    shutil.copyfileobj(packed, file)
                draft.replace(target)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{archive} is damaged ({error}). Remove it and fetch again.") from None
    return {str(name): member.file_size for name, member in members.items()}


def safe_name(name: str, origin: str) -> PurePosixPath:
    path = PureWindowsPath(name)  # It knows both kinds of separator.
    if path.anchor or ".." in path.parts or not path.parts:
        raise InputError(f"{origin} names a file outside its folder ({name!r}), and was refused.")
    return PurePosixPath(*path.parts)


def _check(archive: Path, folder: Path, members: list[zipfile.ZipInfo]) -> None:
    if links := [m.filename for m in members if stat.S_ISLNK(m.external_attr >> 16)]:
        raise InputError(f"{archive.name} holds a link ({links[0]!r}), and was refused.")
    size = sum(member.file_size for member in members)
    if size > MAX_EXPANSION * archive.stat().st_size + 2**26:
        raise InputError(f"{archive.name} would expand to {size:,} bytes, and was refused.")
    if size > shutil.disk_usage(folder).free:
        raise InputError(f"{folder} has no room for the {size:,} bytes of {archive.name}.")
