"""The Washington RGB-D Object dataset (Lai, Bo, Ren and Fox): ten trials of held-out instances."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np

from pipelines.datasets.listing import files_under
from pipelines.datasets.manifest import Collection, manifest_of
from pipelines.datasets.reader import (
    Reader,
    count_mismatch_notes,
    find_root,
    matching,
    read_limited,
)
from pipelines.errors import InputError
from pipelines.fields import Flat, PathSetting
from pipelines.images.decode import Box, open_image
from pipelines.storage import Location, read_bytes

TRIALS = "testinstance_ids.txt"
PUBLISHED = {"photos": (41_942, 41_877), "categories": (51,), "instances": (300,), "trials": (10,)}
_PHOTO = re.compile(
    r"/(?P<instance>(?P<category>[^/]+)_[0-9]+)_[0-9]+_(?P<frame>[0-9]+)_crop\.png$"
)
_ADVICE = "Run: augtune fetch rgbd"


class Rgbd(Reader):
    kind: Literal["rgbd"]
    path: PathSetting
    trials: PathSetting | None = None  # testinstance_ids.txt, if it is not with the photos
    frames: PathSetting | None = None  # the full frames, from which translated crops are cut

    @property
    def defaults(self) -> Flat:
        return {"probe.folds": 3, "margin": 0.0}

    def read(self, cache: Location) -> Collection:
        top = find_root(self.path, "*/*_*/*_crop.png", _ADVICE)
        named = (_PHOTO.search(path) for path in files_under(top))
        photos = [match for match in named if match and int(match["frame"]) % 5 == 1]
        paths, boxes = [match.string for match in photos], None
        labels, groups = ([match[part] for match in photos] for part in ("category", "instance"))
        if self.frames and self.translate:
            full = find_root(self.frames, "*/*_*/*_[0-9]*.png", "Give rgbd-dataset_full's folder.")
            with ThreadPoolExecutor(16) as pool:
                boxes = list(pool.map(_box_in_frame, paths))
            paths = [
                f"{full}{path[len(top.uri) :].removesuffix('_crop.png')}.png" for path in paths
            ]
        instances, trials = np.array(groups), self._trials(top)
        splits = {}
        for name, held in trials.items():
            out = np.isin(instances, held)
            splits[name] = np.flatnonzero(~out), np.flatnonzero(out)
        counts = len(paths), len(set(labels)), len(set(groups)), len(trials)
        notes = count_mismatch_notes("RGB-D", dict(zip(PUBLISHED, counts, strict=True)), PUBLISHED)
        return Collection(manifest_of(paths, labels, groups, boxes), splits, notes=notes)

    def _trials(self, top: Location) -> dict[str, list[str]]:
        file = Location(self.trials) if self.trials else None
        file = file or matching(top, TRIALS) or matching(top.parent, TRIALS)
        if not file:
            raise InputError(f"{TRIALS}, a separate download, is not beside {top}. {_ADVICE}")
        _, *blocks = re.split(r"(?i)\*+\s*trial\s*([0-9]+)\s*\*+", read_limited(file))
        if not blocks:
            raise InputError(f"{file} has no line like: ****** trial 1 ******. {_ADVICE}")
        return {
            f"trial{n}": text.split() for n, text in zip(blocks[::2], blocks[1::2], strict=True)
        }


def _box_in_frame(crop: str) -> Box:
    corner = f"{crop.removesuffix('_crop.png')}_loc.txt"
    try:
        x, y = (int(number) - 1 for number in read_bytes(corner).split(b","))  # counted from 1
    except ValueError:
        raise InputError(f"{corner} should contain the crop's top-left corner as x,y.") from None
    width, height = open_image(read_bytes(crop)).size
    return x, y, x + width, y + height
