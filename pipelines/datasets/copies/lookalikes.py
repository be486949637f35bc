"""Finds near-duplicates of training images, and distinguishes copies from separate photos.

Two frames from a fixed camera can be closer than a photo is to its own re-encoded JPEG, so no
distance threshold separates the two cases. But a frame is about equally close to every other frame
wherever they show the background, while a copy is much closer to its original than to any other
image, across the whole picture.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from PIL import Image

from pipelines.images.store import ImageStore

# Two images look alike if their RMS difference (on a 0 to 255 scale) is within SKETCH_DISTANCE at 4
# px, within DISTANCE at 24 px, and within CONTRAST_SHARE of the image's own contrast. The splits of
# sweeps recorded by version 0.1.0 depend on these five values.
SKETCH_DISTANCE, DISTANCE, CONTRAST_SHARE = 1.5, 3.0, 0.06
_SIDE, _NEIGHBOURS = 24, 3

# A look-alike is compared with this many training pictures, in a grid of small tiles.
_COMPARED, _GRID, _TILE = 12, 16, 4
# A tile's reference error is that of its third closest match among the other images. The closest is
# not used, because the training set may contain the original more than once.
_REFERENCE_RANK = 3
# A tile matches the original if its squared error is below this fraction of the reference error. In
# a copy, most of the tiles where the images differ match, and so does a good share of all tiles.
ERROR_SHARE, SHARE_OF_DIFFERING_TILES, SHARE_OF_ALL_TILES = 0.7, 0.5, 0.2
# In the downscaled image, resizing or compression leaves less than this squared error in a plain
# tile.
VISIBLE_ERROR = 16.0
# Below the error of a tile with one pixel off by one level, and above float32 rounding error.
_NO_ERROR = 1e-4
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Lookalikes:
    """Compares the images of a store. Pixels are read only if two sketches (thumbnails) are close."""

    def __init__(self, store: ImageStore, labels: np.ndarray, shown: np.ndarray) -> None:
        """`shown` gives, for each row, the row of the store whose picture stands for it."""
        self._sketches, self._labels, self._shown = store.sketches()[shown], labels, shown
        self._pixels = cache(store.pixels)
        self._views = lru_cache(2048)(self._read_views)

    def find(self, rows: np.ndarray, trained: np.ndarray) -> dict[int, int]:
        """Maps each of `rows` that looks like a row of `trained` to that row.

        Only images of the same class are compared: if two classes look alike, their small
        difference is what the classifier has to learn.
        """

        def points(among: np.ndarray) -> np.ndarray:
            return np.column_stack([self._sketches[among], 1000 * self._labels[among]])

        radius = SKETCH_DISTANCE * np.sqrt(self._sketches.shape[1])
        distances, nearest = _tree(points(trained)).query(
            points(rows), _NEIGHBOURS, distance_upper_bound=radius
        )
        found: dict[int, int] = {}
        for at, rank in zip(*np.nonzero(np.isfinite(distances)), strict=True):
            row, other = int(rows[at]), int(trained[nearest[at, rank]])
            if row not in found and self._are_alike(row, other):
                found[row] = other
        return found

    def confirm(self, alike: dict[int, int], trained: np.ndarray) -> dict[int, int]:
        """Keeps the results of `find` that are clearly copies, and maps each to its original."""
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
        # The variance of the difference ignores a uniform change of brightness between frames.
        reduced, full = (views - self._views(row)[:, None]).var(3)
        for errors in (reduced, full):
            best = int(np.where(same_class, errors.mean(1), np.inf).argmin())
            if _is_clear_best_match(errors, best) and not _has_local_difference(reduced, best):
                return int(others[best])
        return None

    def _read_views(self, row: int) -> np.ndarray:
        """Two tilings of an image, as ``(2, tiles, pixels)``.

        The first is of the downscaled image, whose shapes survive resizing. The second samples the
        full-size image, which keeps the sensor noise.
        """
        return np.stack([_tiles(self._resized(row, _GRID * _TILE)), _tiles(self._picture(row))])

    def _picture(self, row: int) -> np.ndarray:
        return self._pixels()[self._shown[row]]

    def _resized(self, row: int, side: int) -> np.ndarray:
        image = Image.fromarray(self._picture(row))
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


def _is_clear_best_match(errors: np.ndarray, best: int) -> bool:
    """Whether image `best` has clearly the lowest error all over. `errors` is (images, tiles)."""
    reference = _reference_errors(errors, best)
    differing = reference > _NO_ERROR
    matching = differing & (errors[best] < ERROR_SHARE * reference)
    needed = max(SHARE_OF_DIFFERING_TILES * differing.sum(), SHARE_OF_ALL_TILES * len(reference))
    return bool(matching.sum() >= needed)


def _has_local_difference(errors: np.ndarray, best: int) -> bool:
    """Whether any tile clearly differs from image `best`, as when a small object has moved.

    A video codec may repeat the rest of the frame exactly.
    """
    return bool(
        (
            errors[best] > np.maximum(VISIBLE_ERROR, ERROR_SHARE * _reference_errors(errors, best))
        ).any()
    )


def _reference_errors(errors: np.ndarray, best: int) -> np.ndarray:
    return np.sort(np.delete(errors, best, 0), 0)[:_REFERENCE_RANK][-1]
