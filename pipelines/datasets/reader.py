"""The settings that every entry under `data` shares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Literal

from pydantic import Field

from pipelines.datasets.listing import entries
from pipelines.datasets.manifest import Collection
from pipelines.datasets.samples.limit import limited
from pipelines.datasets.shifts.translation import translated
from pipelines.errors import InputError, listing
from pipelines.fields import BySplit, Flat, PathSetting, PathsSetting, Settings
from pipelines.storage import Location

MAX_ANNOTATION_BYTES = 2**31


class Reader(Settings, ABC):
    kind: str
    name: str | None = Field(None, min_length=1)
    splits: list[str] | None = Field(None, min_length=1)
    # A sweep file may list several values, and then gets one dataset for each.
    translate: float = Field(0.0, ge=0, lt=1)
    translate_parts: Literal["both", "shifted"] = "both"
    corrupt: bool = False
    limit: int | None = Field(None, ge=10)
    # Run settings for this dataset alone, by dotted name. A sweep file nests them in the entry.
    overrides: BySplit = Field(default_factory=dict)

    @property
    def title(self) -> str:
        return self.base_title + (f" tr{100 * self.translate:g}" if self.translate else "")

    @property
    def base_title(self) -> str:
        """Shared by a dataset's translated variants."""
        return self.name or self.default_title

    @property
    def default_title(self) -> str:
        return self.kind

    @property
    def defaults(self) -> Flat:
        """Run settings for this kind of data, where the sweep leaves them unset."""
        return {}

    @abstractmethod
    def read(self, cache: Location) -> Collection:
        """Lists the examples without decoding them."""

    def collection(self, cache: Location) -> Collection:
        found, both = self.read(cache), self.translate_parts == "both"
        if self.corrupt and not found.stand_in:
            raise InputError(
                f"{self.title} has shifted images, and `corrupt` is only for data that has none. "
                "Remove `corrupt`."
            )
        found = replace(limited(found, self.limit) if self.limit else found, corrupt=self.corrupt)
        return translated(found, self.translate, both) if self.translate else found

    def locations(self) -> set[str]:
        """The names of the path fields, whose values may change when the files are moved."""
        fields = type(self).model_fields
        given = {name: field.rebuild_annotation() for name, field in fields.items()}
        paths = (PathSetting, PathSetting | None, PathsSetting, PathsSetting | None)
        return {name for name, kind in given.items() if kind in paths}

    def paper_policy(self, split: str) -> Flat:
        """The published settings for `split` that differ from the usual `paper` baseline."""
        return {}


def folder_at(location: str) -> Location:
    folder = Location(location)
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Check the path in the sweep.")
    return folder


def matching(folder: Location, pattern: str) -> Location | None:
    """The first file or folder under `folder` that matches a glob such as ``*/rgb/*.png``."""
    first, _, rest = pattern.partition("/")
    for entry in entries(folder):
        if fnmatchcase(entry.name.lower(), first.lower()):
            if not rest:
                return Location(entry.path)
            if entry.is_dir and (found := matching(Location(entry.path), rest)):
                return found
    return None


def find_root(location: str, marker: str, advice: str) -> Location:
    """The dataset's root: `location`, or its one subfolder, in which the glob `marker` matches."""
    folder = folder_at(location)
    if matching(folder, marker):
        return folder
    inner = [Location(entry.path) for entry in entries(folder) if entry.is_dir]
    tops = [top for top in inner if matching(top, marker)]
    if len(tops) > 1:
        raise InputError(
            f"{folder} contains several copies of the dataset. Give the path of one:"
            + listing([*map(str, tops)])
        )
    if not tops:
        raise InputError(f"Neither {folder} nor any of its subfolders contains {marker}. {advice}")
    return tops[0]


def count_mismatch_notes(
    name: str, counts: Mapping[str, int], published: Mapping[str, Sequence[int]]
) -> tuple[str, ...]:
    """A note that lists the counts that differ from the published ones, if any do."""
    found = [
        f"{what} {counts[what]:,} (published {known[0]:,})"
        for what, known in published.items()
        if counts[what] not in known
    ]
    return (f"the counts differ from {name}'s: {', '.join(found)}",) if found else ()


def limited_bytes(file: Location, limit: int = MAX_ANNOTATION_BYTES) -> bytes:
    """Reads a file, but refuses one above `limit`, which is far larger than any real one."""
    if (size := file.state().size) > limit:
        raise InputError(f"{file} has {size:,} bytes, and the limit is {limit:,}.")
    return file.read_bytes()


def read_limited(file: Location, limit: int = MAX_ANNOTATION_BYTES) -> str:
    try:
        return limited_bytes(file, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None
