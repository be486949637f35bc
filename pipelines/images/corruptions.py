"""A fixed suite of moderate corruptions, which stands in for a shift where there is none to see.

Lengths are fractions of the image's side, so a corruption looks alike at every image size.
"""

import io
import math
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter

BLUR_RADIUS = 0.012
NOISE_DEVIATION = 20.0  # on a scale of 0 to 255
DARK_GAIN, BRIGHT_GAIN, COLOUR_CAST = 0.45, 1.7, 0.15
JPEG_QUALITY = 15
POSITION_SHIFT = 0.2


def _blur(image: Image.Image, random: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(BLUR_RADIUS * image.width))


def _noise(image: Image.Image, random: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image)
    return _as_image(pixels + random.normal(0, NOISE_DEVIATION, pixels.shape))


def _light(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Too dark or too bright, and too warm or too cold."""
    gain, cast = random.choice([DARK_GAIN, BRIGHT_GAIN]), random.choice([-COLOUR_CAST, COLOUR_CAST])
    return _as_image(np.asarray(image) * gain * np.array([1 + cast, 1, 1 - cast]))


def _jpeg(image: Image.Image, random: np.random.Generator) -> Image.Image:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=JPEG_QUALITY)
    return Image.open(content, formats=["JPEG"]).convert("RGB")


def _position(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Moves the picture in a random direction. Its edge pixels repeat into the gap."""
    angle, lines = random.uniform(0, 2 * math.pi), np.arange(image.width)
    rows, columns = (
        (lines + round(POSITION_SHIFT * image.width * share)).clip(0, image.width - 1)
        for share in (math.sin(angle), math.cos(angle))
    )
    return Image.fromarray(np.asarray(image).take(rows, 0).take(columns, 1))


def _as_image(values: np.ndarray) -> Image.Image:
    return Image.fromarray(values.round().clip(0, 255).astype(np.uint8))


CORRUPTIONS: dict[str, Callable[[Image.Image, np.random.Generator], Image.Image]] = {
    "blur": _blur,
    "noise": _noise,
    "light": _light,
    "jpeg": _jpeg,
    "position": _position,
}


def corrupt(image: Image.Image, name: str, seed: int) -> Image.Image:
    """A square RGB image under the corruption `name`."""
    if name not in CORRUPTIONS:
        raise ValueError(f"its corruption {name!r} is not one of {', '.join(CORRUPTIONS)}")
    return CORRUPTIONS[name](image, np.random.default_rng(seed))
