"""Photos in class folders: ``<class>/<photo>``, or ``<class>/<group>/<photo>``."""

from collections import Counter
from dataclasses import replace
from itertools import permutations
from typing import Literal

import numpy as np
import pyarrow as pa

from pipelines.datasets.listing import as_name, images_under
from pipelines.datasets.manifest import Collection, manifest_of
from pipelines.datasets.reader import Reader, folder_at
from pipelines.datasets.shifts.folds import Folds, held_out
from pipelines.errors import InputError, listing
from pipelines.fields import PathSetting, PathsSetting
from pipelines.storage import Location


class Folders(Reader):
    kind: Literal["folders"]
    train: PathsSetting
    # A list gives a split for each folder. Without any, `folds` hold out groups of `train`.
    shifted: PathsSetting | None = None
    test: PathSetting | None = None  # if given, all of `shifted` is used as val
    folds: Folds = 5

    @property
    def default_title(self) -> str:
        named = self.shifted if isinstance(self.shifted, str) else self.train
        return "+".join(_distinct_names(_as_list(named)))

    def read(self, cache: Location) -> Collection:
        train, shifted = _as_list(self.train), _as_list(self.shifted)
        if self.test and not shifted:
            raise InputError(
                "`test` needs `shifted` too, which the search uses as its validation set. "
                "If you have only one evaluation folder, give it as `shifted`."
            )
        if self.test and len(shifted) > 1:
            raise InputError(
                "`test` goes with one `shifted` folder. Remove it, and each shifted folder is "
                "divided into val and test."
            )
        tables = _read_separate([*train, *shifted, *_as_list(self.test)])
        manifest = pa.concat_tables(tables)
        folder = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        collection = (
            self._with_splits(manifest, folder) if shifted else held_out(manifest, self.folds)
        )
        if len(train) == 1:
            return collection
        domain = np.where(folder < len(train), folder, -1)
        return replace(collection, domains=tuple(_distinct_names(train)), domain=domain)

    def _with_splits(self, manifest: pa.Table, folder: np.ndarray) -> Collection:
        """`folder` is each row's index among the folders of train, shifted and test."""
        names = _distinct_names(self.shifted) if isinstance(self.shifted, list) else [self.title]
        first = len(_as_list(self.train))
        train, in_test = np.flatnonzero(folder < first), folder == first + len(names)
        splits = {
            name: (train, np.flatnonzero((folder == first + at) | in_test))
            for at, name in enumerate(names)
        }
        return Collection(
            manifest,
            splits,
            in_test=in_test if self.test else None,
            one_model=isinstance(self.shifted, list),
        )


def _as_list(paths: str | list[str] | None) -> list[str]:
    return [paths] if isinstance(paths, str) else paths or []


def _distinct_names(paths: list[str]) -> list[str]:
    """Each folder's name. Equal names get their parents' names in front, or else a number."""
    folders = [Location(path) for path in paths]
    counts = Counter(folder.name for folder in folders)
    names = [f"{f.parent.name}-{f.name}" if counts[f.name] > 1 else f.name for f in folders]
    if len(set(names)) == len(names):
        return names
    return [f"{name}-{number}" for number, name in enumerate(names, 1)]


def _read_separate(paths: list[str]) -> list[pa.Table]:
    folders = [folder_at(path) for path in paths]
    for one, other in permutations(folders, 2):
        if one.holds(other):
            raise InputError(
                f"{one} and {other} overlap, so the scores would come from images already "
                "seen. Give separate folders."
            )
    return [read_class_folders(folder) for folder in folders]


def read_class_folders(folder: Location) -> pa.Table:
    paths = list(images_under(folder))
    if not paths:
        raise InputError(f"{folder} holds no images. It needs a folder of images for each class.")
    start = len(str(folder)) + 1
    places = [as_name(path[start:]).split("/") for path in paths]
    if loose := [path for path, place in zip(paths, places, strict=True) if len(place) == 1]:
        raise InputError(
            f"{folder} holds images outside any class folder. Move or remove them:" + listing(loose)
        )
    groups = ["/".join(place[:2]) if len(place) > 2 else None for place in places]
    return manifest_of(paths, [place[0] for place in places], groups)
