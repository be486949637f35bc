"""Finds pictures that look like a training picture, and tells copies from separate photos.

Two frames of a fixed camera can be closer than a photo is to its own JPEG, so no distance tells
them apart. But a frame is about as close to every other frame, wherever they show the background,
while a copy is much closer to its original than to anything else, all over the picture.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from PIL import Image

from pipelines.images.store import ImageStore

# Two pictures look alike if they are this close at 4 px and then at 24 px, as root mean squares of
# 255, and if the difference is also this small a part of the picture's own contrast. The parts of
# sweeps that version 0.1.0 recorded depend on these five values.
SKETCH_DISTANCE, DISTANCE, CONTRAST_SHARE = 1.5, 3.0, 0.06
_SIDE, _NEIGHBOURS = 24, 3

# A look-alike is compared with this many training pictures, in a grid of small tiles.
_COMPARED, _GRID, _TILE = 12, 16, 4
# A tile's rival is its third closest match in the other pictures: train may repeat the original.
_RIVAL_RANK = 3
# A tile points to the original if its squared error is under this part of the rival's. A copy has
# such tiles in most of the places where the pictures differ, and in a good part of the whole.
ERROR_SHARE, SHARE_OF_DIFFERING_TILES, SHARE_OF_ALL_TILES = 0.7, 0.5, 0.2
# In the reduced picture, resizing or compressing leaves less than this squared error in a plain tile.
VISIBLE_ERROR = 16.0
# Less than one pixel of a tile that is one level off, and more than float32 rounds to.
_NO_ERROR = 1e-4
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Lookalikes:
    """Compares the pictures of a store. Its pixels are read only if two sketches are close."""

    def __init__(self, store: ImageStore, labels: np.ndarray) -> None:
        self._sketches, self._labels = store.sketches(), labels
        self._pixels = cache(store.pixels)
        self._views = lru_cache(2048)(self._read_views)

    def find(self, rows: np.ndarray, trained: np.ndarray) -> dict[int, int]:
        """Each of `rows` that looks like one of `trained`, with that one.

        Within a class: where two classes look alike, the difference is the task.
        """

        def points(among: np.ndarray) -> np.ndarray:
            return np.column_stack([self._sketches[among], 1000 * self._labels[among]])

        reach = SKETCH_DISTANCE * np.sqrt(self._sketches.shape[1])
        distances, nearest = _tree(points(trained)).query(
            points(rows), _NEIGHBOURS, distance_upper_bound=reach
        )
        found: dict[int, int] = {}
        for at, rank in zip(*np.nonzero(np.isfinite(distances)), strict=True):
            row, other = int(rows[at]), int(trained[nearest[at, rank]])
            if row not in found and self._are_alike(row, other):
                found[row] = other
        return found

    def confirm(self, alike: dict[int, int], trained: np.ndarray) -> dict[int, int]:
        """Those that `find` gave which are clearly copies, each with its original."""
        if not alike:
            return {}
        sketches = self._sketches[list(alike)]
        _, nearest = _tree(self._sketches[trained]).query(sketches, min(_COMPARED, len(trained)))
        originals = {
            row: self._original_of(row, np.union1d(trained[near], [other]))
            for (row, other), near in zip(alike.items(), nearest, strict=True)
        }
        return {row: original for row, original in originals.items() if original is not None}

    def _are_alike(self, row: int, other: int) -> bool:
        picture = self._resized(row, _SIDE).astype(float)
        limit = min(DISTANCE, CONTRAST_SHARE * np.sqrt(picture.var((0, 1)).mean()))
        return bool(np.sqrt(np.square(picture - self._resized(other, _SIDE)).mean()) <= limit)

    def _original_of(self, row: int, others: np.ndarray) -> int | None:
        same_class = self._labels[others] == self._labels[row]
        views = np.stack([self._views(other) for other in others.tolist()], 1)
        # A variance, so that a change of brightness between frames counts for nothing.
        reduced, full = (views - self._views(row)[:, None]).var(3)
        for errors in (reduced, full):
            best = int(np.where(same_class, errors.mean(1), np.inf).argmin())
            if _stands_out(errors, best) and not _differs_somewhere(reduced, best):
                return int(others[best])
        return None

    def _read_views(self, row: int) -> np.ndarray:
        """``(2, tiles, pixels)``: the reduced picture, whose shapes survive resizing, and a sample
        of the full one, which holds the sensor's noise."""
        return np.stack([_tiles(self._resized(row, _GRID * _TILE)), _tiles(self._pixels()[row])])

    def _resized(self, row: int, side: int) -> np.ndarray:
        image = Image.fromarray(self._pixels()[row])
        return np.asarray(image.resize((min(side, image.width),) * 2, Image.Resampling.BILINEAR))


def _tree(points: np.ndarray) -> Any:
    from scipy.spatial import KDTree

    return KDTree(points, balanced_tree=False, compact_nodes=False)


def _tiles(picture: np.ndarray) -> np.ndarray:
    """The brightness in evenly spread tiles. Colour is left out because JPEG keeps little of it."""
    count = min(_GRID, len(picture) // _TILE)
    starts = np.arange(count) * (len(picture) // count)
    lines = np.add.outer(starts, np.arange(_TILE)).ravel()
    brightness = picture.take(lines, 0).take(lines, 1) @ _LUMA
    return brightness.reshape(count, _TILE, count, _TILE).swapaxes(1, 2).reshape(count**2, -1)


def _stands_out(errors: np.ndarray, best: int) -> bool:
    """Whether picture `best` has clearly the least error, of ``(pictures, tiles)``, all over."""
    rivals = _rivals(errors, best)
    differing = rivals > _NO_ERROR
    pointing = differing & (errors[best] < ERROR_SHARE * rivals)
    needed = max(SHARE_OF_DIFFERING_TILES * differing.sum(), SHARE_OF_ALL_TILES * len(rivals))
    return bool(pointing.sum() >= needed)


def _differs_somewhere(errors: np.ndarray, best: int) -> bool:
    """As where a small part has moved. A video codec may repeat all the rest exactly."""
    return bool(
        (errors[best] > np.maximum(VISIBLE_ERROR, ERROR_SHARE * _rivals(errors, best))).any()
    )


def _rivals(errors: np.ndarray, best: int) -> np.ndarray:
    return np.sort(np.delete(errors, best, 0), 0)[:_RIVAL_RANK][-1]
