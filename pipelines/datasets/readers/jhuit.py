"""JHUIT-50 (Li, Reiter and Hager): fifty tools, trained on three sequences and scored on the rest."""

import re
from typing import Literal

import numpy as np

from pipelines.datasets.listing import as_name, files_under
from pipelines.datasets.manifest import Collection, manifest_of
from pipelines.datasets.reader import Reader, count_mismatch_notes, find_root
from pipelines.errors import InputError
from pipelines.fields import PathSetting
from pipelines.storage import Location

TRAINING_SEQUENCES = 3
PUBLISHED = {"objects": (50,), "photos, to the nearest hundred,": (14_700,)}
_PHOTO = re.compile(r"/(?P<object>[^/]+)/[^/]*_(?P<sequence>[0-9]+)_[0-9]+_rgbcrop\.(png|jpe?g)$")


class Jhuit(Reader):
    kind: Literal["jhuit"]
    path: PathSetting

    def read(self, cache: Location) -> Collection:
        top = find_root(
            self.path, "*/*_rgbcrop.*", "Give the folder that contains JHUIT-50's object folders."
        )
        photos = [match for path in files_under(top) if (match := _PHOTO.search(path))]
        labels = [as_name(match["object"]) for match in photos]
        sequences = np.array([int(match["sequence"]) for match in photos])
        shifted = sequences > TRAINING_SEQUENCES
        if shifted.all() or not shifted.any():
            raise InputError(
                f"{top} needs photos named <object>_<sequence>_<frame>_rgbcrop.png, of sequences "
                f"1 to {TRAINING_SEQUENCES} and of later ones."
            )
        groups = [f"{label}/{number}" for label, number in zip(labels, sequences, strict=True)]
        counts = dict(zip(PUBLISHED, (len(set(labels)), round(len(photos), -2)), strict=True))
        return Collection(
            manifest_of([match.string for match in photos], labels, groups),
            {self.title: (np.flatnonzero(~shifted), np.flatnonzero(shifted))},
            notes=count_mismatch_notes("JHUIT-50", counts, PUBLISHED),
        )
