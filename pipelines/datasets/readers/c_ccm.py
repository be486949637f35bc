"""C-CCM (Modas, Xompero, Sanchez-Matilla, Frossard and Cavallaro): filling levels of containers."""

from collections import Counter
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from pipelines.datasets.listing import entries
from pipelines.datasets.manifest import Collection, manifest_of
from pipelines.datasets.reader import Reader, count_mismatch_notes, find_root, read_limited
from pipelines.errors import InputError, listing
from pipelines.fields import Flat, PathSetting
from pipelines.images.decode import Box
from pipelines.storage import Location

ANNOTATIONS = "c_ccm_annotations.json"
CONTAINERS = {
    1: "red cup",
    2: "small white cup",
    3: "small transparent cup",
    4: "green glass",
    5: "wine glass",
    6: "champagne flute",
    7: "beer cup",
    8: "cocktail glass",
}
OPAQUE = (1, 2)
LEVELS = ("empty", "half", "full")
SHIFTED = {"S1": (6, 7, 8), "S2": (5, 6, 8), "S3": (1, 4, 7)}
PUBLISHED_COUNTS = {
    **dict(zip(CONTAINERS.values(), (1623, 1639, 1290, 1566, 1550, 1059, 787, 702), strict=True)),
    "empty": 989,
    "half": 3094,
    "full": 2871,
    "unknown": 3262,
}
PAPER_POLICIES: dict[str, Flat] = {
    "S1": {"source.epsilon": 0.05},
    "S2": {"source.epsilon": 0.5, "prime.depth": 1},
    "S3": {"source.epsilon": 0.5, "prime.alpha": 6.0, "prime.beta": 2.0},
}


class _Annotation(BaseModel):
    id: int
    container: int = Field(alias="containerID", ge=1, le=8)
    filling_level: int
    bbox: Box

    @property
    def label(self) -> str:
        return "unknown" if self.container in OPAQUE else LEVELS[self.filling_level]


class _Annotations(BaseModel):
    annotations: list[_Annotation] = Field(min_length=1)
    synthetic: bool = False


class CCcmLayout(Reader):
    """Base class for datasets in C-CCM's file layout."""

    def paper_policy(self, split: str) -> Flat:
        return PAPER_POLICIES.get(split, {})


class CCcm(CCcmLayout):
    kind: Literal["c-ccm"]
    path: PathSetting

    def read(self, cache: Location) -> Collection:
        return read_c_ccm(find_root(self.path, ANNOTATIONS, "Run: augtune fetch c-ccm"))


def read_c_ccm(top: Location) -> Collection:
    content = _parse(top / ANNOTATIONS)
    annotations = sorted(content.annotations, key=lambda annotation: annotation.id)
    names = [f"{annotation.id:06}.png" for annotation in annotations]
    present = {entry.name for entry in entries(top / "rgb")}
    if missing := [name for name in names if name not in present]:
        raise InputError(
            f"{top / 'rgb'} lacks {len(missing):,} of {len(names):,} frames. Unpack all four "
            "c_ccm_rgb archives there, or run: augtune fetch c-ccm" + listing(missing, most=5)
        )
    labels = [annotation.label for annotation in annotations]
    groups = [CONTAINERS[annotation.container] for annotation in annotations]
    manifest = manifest_of(
        [f"{top}/rgb/{name}" for name in names],
        labels,
        groups,
        [_squared(annotation.bbox) for annotation in annotations],
    )
    containers = np.array([annotation.container for annotation in annotations])
    held_out = {name: np.isin(containers, ids) for name, ids in SHIFTED.items()}
    splits = {name: (np.flatnonzero(~out), np.flatnonzero(out)) for name, out in held_out.items()}
    published = {name: (count,) for name, count in PUBLISHED_COUNTS.items()}
    notes = (
        ()
        if content.synthetic
        else count_mismatch_notes("C-CCM", Counter(labels + groups), published)
    )
    return Collection(manifest, splits, content.synthetic, notes)


def _parse(file: Location) -> _Annotations:
    try:
        content = _Annotations.model_validate_json(read_limited(file))
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, e['loc'])) or 'file'}: {e['msg']}" for e in error.errors()]
    else:
        repeats = Counter(annotation.id for annotation in content.annotations)
        faults = [f"id {number} is given {n} times" for number, n in repeats.items() if n > 1]
        faults += [
            f"id {a.id}: filling_level should be 0, 1 or 2, got {a.filling_level}"
            for a in content.annotations
            if a.container not in OPAQUE and a.filling_level not in range(len(LEVELS))
        ]
        if not faults:
            return content
    raise InputError(f"{file} is not C-CCM's annotation file:" + listing(faults, most=5))


def _squared(box: Box) -> Box:
    """The square around a box, as in the authors' crops, so that a narrow glass is not stretched."""
    left, top, right, bottom = box
    x, y = (left + right) / 2, (top + bottom) / 2
    half = max(abs(right - left), abs(bottom - top)) / 2
    return x - half, y - half, x + half, y + half
