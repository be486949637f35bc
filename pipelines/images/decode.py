"""Decodes a file's bytes into the square image that the image store holds."""

import io
import math
import warnings
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pipelines.images.corruptions import corrupt
from pipelines.settings import Preprocessing
from pipelines.storage import read_bytes

Box = tuple[float, float, float, float]

# The columns of a manifest that decide an example's picture.
EXAMPLE_COLUMNS = ["path", "box", "frame", "shift", "corruption"]
MAX_PIXELS = 256_000_000
# Detected from the content, not the extension. Pillow's other decoders, such as EPS, run external
# programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM", "GIF", "AVIF")
# The EXIF orientations that swap the axes, and those that then reverse each.
_QUARTER_TURNS, _MIRRORS_X, _MIRRORS_Y = (5, 6, 7, 8), (2, 3, 6, 7), (3, 4, 7, 8)


def open_image(content: bytes) -> Image.Image:
    """Reads the header alone, and refuses more than `MAX_PIXELS`."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
        return Image.open(io.BytesIO(content), formats=FORMATS)


def load(example: Mapping[str, Any], preprocessing: Preprocessing) -> np.ndarray:
    """uint8 ``(S, S, 3)`` for a row of a manifest, or of the record's `examples`."""
    return np.asarray(picture(read_bytes(example["path"]), example, preprocessing))


def picture(
    content: bytes, example: Mapping[str, Any], preprocessing: Preprocessing
) -> Image.Image:
    """Decodes a file to a square, upright RGB image, as the example's columns describe it."""
    image, window = open_image(content), (0.0, 0.0, 1.0, 1.0)
    # Pillow turns a TIFF upright as it opens it.
    orientation = 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)
    full = image.size[::-1] if orientation in _QUARTER_TURNS else image.size
    if box := example.get("box"):
        window = _with_margin(
            _fractions(box, example.get("frame"), full, orientation), preprocessing.margin
        )
    # A JPEG decodes several times faster at 1/2, 1/4 or 1/8 of its size.
    shorter = min((window[2] - window[0]) * full[0], (window[3] - window[1]) * full[1])
    needed = [math.ceil(side * preprocessing.size / shorter) for side in image.size]
    stored, drafted = image.width, image.draft(None, (needed[0], needed[1]))
    width, height = (side * (drafted[1][2] / stored if drafted else 1) for side in full)
    ImageOps.exif_transpose(image, in_place=True)
    # After a reduced-size decode the last pixel may extend past the image's edge, and the EXIF
    # rotation may move that pixel to the start.
    x = max(0, image.width - width) if orientation in _MIRRORS_X else 0
    y = max(0, image.height - height) if orientation in _MIRRORS_Y else 0
    right, bottom = (
        min(x + window[2] * width, image.width),
        min(y + window[3] * height, image.height),
    )
    image, window = _as_rgb(image), (x + window[0] * width, y + window[1] * height, right, bottom)
    if shift := example.get("shift"):
        image, window = _shifted(image, window, shift)
    square = _square(image, window, preprocessing)
    if corruption := example.get("corruption"):
        return corrupt(square, corruption, seed=zlib.crc32(content))
    return square


def preprocess_image(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    """Preprocesses a whole PIL image as the image store would."""
    upright = _as_rgb(ImageOps.exif_transpose(image))
    return _square(upright, (0, 0, *upright.size), preprocessing)


def _fractions(
    box: Sequence[float], frame: Sequence[float] | None, size: Sequence[int], orientation: int
) -> Box:
    """`box` in fractions of the upright image. `frame` is the size that its annotation assumed."""
    width, height = frame or size
    left, top, right, bottom = box[0] / width, box[1] / height, box[2] / width, box[3] / height
    if orientation in _QUARTER_TURNS and (width - height) * (size[0] - size[1]) < 0:
        # The box was drawn on the unrotated pixels, by a tool that ignores the EXIF rotation.
        left, top, right, bottom = top, left, bottom, right
        left, right = (1 - right, 1 - left) if orientation in _MIRRORS_X else (left, right)
        top, bottom = (1 - bottom, 1 - top) if orientation in _MIRRORS_Y else (top, bottom)
    elif orientation in _QUARTER_TURNS and max(right, bottom) > 1.05 >= max(
        box[2] / height, box[3] / width
    ):
        raise ValueError(
            "its box fits the image only before the EXIF rotation; give the box in the upright "
            "image, as a viewer displays it"
        )
    left, top, right, bottom = (min(max(edge, 0), 1) for edge in (left, top, right, bottom))
    if left >= right or top >= bottom:
        raise ValueError(f"its box {list(box)} is empty or outside its {width:g}x{height:g} pixels")
    return left, top, right, bottom


def _with_margin(box: Box, margin: float) -> Box:
    left, top, right, bottom = box
    dx, dy = margin * (right - left), margin * (bottom - top)
    return max(left - dx, 0), max(top - dy, 0), min(right + dx, 1), min(bottom + dy, 1)


def _shifted(image: Image.Image, window: Box, shift: Sequence[float]) -> tuple[Image.Image, Box]:
    """Moves the window by fractions of its own size. Past the image's edge, the edge repeats."""
    left, top, right, bottom = window
    dx, dy = shift[0] * (right - left), shift[1] * (bottom - top)
    x, y = math.floor(left + dx), math.floor(top + dy)
    columns = np.arange(x, math.ceil(right + dx) + 1).clip(0, image.width - 1)
    rows = np.arange(y, math.ceil(bottom + dy) + 1).clip(0, image.height - 1)
    part = Image.fromarray(np.asarray(image).take(rows, 0).take(columns, 1))
    return part, (left + dx - x, top + dy - y, right + dx - x, bottom + dy - y)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16 bits to white.
        values = np.asarray(image)
        grey = (values / 257).round().clip(0, 255)
        grey[values == image.info.get("transparency", -1)] = 255
        image = Image.fromarray(grey.astype(np.uint8))
    elif image.mode == "F":
        image = Image.fromarray((np.asarray(image).clip(0, 1) * 255).round().astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _square(image: Image.Image, window: Box, preprocessing: Preprocessing) -> Image.Image:
    size = preprocessing.size
    left, top, right, bottom = window
    sides = right - left, bottom - top
    width = height = size
    if preprocessing.resize == "crop":
        dx, dy = ((side - min(sides)) / 2 for side in sides)
        window = left + dx, top + dy, right - dx, bottom - dy
    elif preprocessing.resize == "pad":
        width, height = (max(1, round(side * size / max(sides))) for side in sides)
    image = image.resize((width, height), Image.Resampling.BILINEAR, box=window)
    if (width, height) == (size, size):
        return image
    gaps = [(gap // 2, gap - gap // 2) for gap in (size - height, size - width, 0)]
    return Image.fromarray(np.pad(np.asarray(image), gaps, mode="edge"))
