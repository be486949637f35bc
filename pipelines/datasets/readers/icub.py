"""Hello iCubWorld (Fanello, Ciliberto, Natale and Metta): objects held by a human or the robot."""

from typing import Literal

import numpy as np
import pyarrow as pa

from pipelines.datasets.manifest import Collection, manifest_of
from pipelines.datasets.reader import Reader, count_mismatch_notes, find_root, matching
from pipelines.datasets.readers.folders import read_class_folders
from pipelines.errors import InputError
from pipelines.fields import PathSetting
from pipelines.storage import Location

MODES = ("human", "robot")
PUBLISHED_PER_PART = 7 * 500
_ADVICE = "Run: augtune fetch icub"


class Icub(Reader):
    kind: Literal["icub"]
    path: PathSetting

    def read(self, cache: Location) -> Collection:
        top = find_root(self.path, "human/train", _ADVICE)
        tables, rows, start = [], {}, 0
        for mode in MODES:
            for part in ("train", "test"):
                if not (folder := matching(top, f"{mode}/{part}")):
                    raise InputError(f"{top} has no folder {mode}/{part}. {_ADVICE}")
                found = read_class_folders(folder)
                paths, labels = (found[column].to_pylist() for column in ("path", "label"))
                tables.append(manifest_of(paths, labels, [f"{mode}/{name}" for name in labels]))
                rows[f"{mode}/{part}"] = start + np.arange(len(found))
                start += len(found)
        counts = {name: len(own) for name, own in rows.items()}
        return Collection(
            pa.concat_tables(tables),
            {mode: (rows[f"{mode}/train"], rows[f"{mode}/test"]) for mode in MODES},
            notes=count_mismatch_notes(
                "iCubWorld", counts, dict.fromkeys(counts, (PUBLISHED_PER_PART,))
            ),
        )
