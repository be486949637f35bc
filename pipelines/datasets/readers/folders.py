"""Photos in class folders: ``<class>/<photo>``, or ``<class>/<group>/<photo>``."""

from itertools import permutations
from typing import Literal

import numpy as np
import pyarrow as pa

from pipelines.datasets.folds import Folds, held_out
from pipelines.datasets.listing import as_name, images_under
from pipelines.datasets.manifest import Collection, manifest_of
from pipelines.datasets.reader import Reader, folder_at
from pipelines.errors import InputError, listing
from pipelines.fields import PathSetting
from pipelines.storage import Location


class Folders(Reader):
    kind: Literal["folders"]
    train: PathSetting
    shifted: PathSetting | None = None  # without it, `folds` hold out groups of `train`
    test: PathSetting | None = None  # if given, all of `shifted` is used as val
    folds: Folds = 5

    @property
    def default_title(self) -> str:
        return Location(self.shifted or self.train).name

    def read(self, cache: Location) -> Collection:
        if self.test and not self.shifted:
            raise InputError(
                "`test` needs `shifted` too, which the search uses as its validation set. "
                "If you have only one evaluation folder, give it as `shifted`."
            )
        folders = [folder_at(folder) for folder in (self.train, self.shifted, self.test) if folder]
        for one, other in permutations(folders, 2):
            if one.holds(other):
                raise InputError(
                    f"{one} and {other} overlap, so the scores would come from images already "
                    "seen. Give separate folders."
                )
        tables = [read_class_folders(folder) for folder in folders]
        if not self.shifted:
            return held_out(tables[0], self.folds)
        parts = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        splits = {self.title: (np.flatnonzero(parts == 0), np.flatnonzero(parts))}
        return Collection(
            pa.concat_tables(tables), splits, in_test=parts == 2 if self.test else None
        )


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
