"""A drawing surface, with the backdrop and the light that all the synthetic pictures share."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

OVERSAMPLING = 2


class Canvas:
    """Takes coordinates in output pixels, and draws at a higher resolution for anti-aliasing."""

    def __init__(self, width: int, height: int, random: np.random.Generator) -> None:
        self.random = random
        wall = random.uniform(40, 130) + random.normal(0, 10, 3)
        self._image = Image.new("RGB", (width * OVERSAMPLING, height * OVERSAMPLING), _ink(wall))
        self._pen = ImageDraw.Draw(self._image, "RGBA")
        horizon = height * random.uniform(0.4, 0.8)
        table = np.array([125, 88, 52]) * random.uniform(0.6, 1.2) + random.normal(0, 10, 3)
        self.polygon(
            np.array([[0, horizon], [width, horizon], [width, height], [0, height]]), table
        )
        for _ in range(random.integers(2, 7)):
            centre = random.uniform(0, 1, 2) * (width, height)
            self.ellipse(centre, random.uniform(3, 14, 2), random.uniform(20, 190, 3), alpha=110)

    def polygon(self, points: np.ndarray, colour: np.ndarray, alpha: float = 255) -> None:
        self._pen.polygon(_scaled(points), _ink(colour, alpha))

    def line(
        self, points: np.ndarray, width: float, colour: np.ndarray, alpha: float = 255
    ) -> None:
        self._pen.line(_scaled(points), _ink(colour, alpha), max(1, round(width * OVERSAMPLING)))

    def ellipse(
        self, centre: np.ndarray, radii: np.ndarray, colour: np.ndarray, alpha: float = 255
    ) -> None:
        self._pen.ellipse(_scaled(np.array([centre - radii, centre + radii])), _ink(colour, alpha))

    def photograph(self, gains: Sequence[float] = (1, 1, 1), noise: float = 2) -> Image.Image:
        """The picture under an uneven, tinted light, with a sensor's noise."""
        random = self.random
        pixels = np.asarray(self._image.reduce(OVERSAMPLING), np.float32)
        slope = np.linspace(-1, 1, pixels.shape[1])[:, None] * random.uniform(-0.2, 0.2)
        light = (random.uniform(0.85, 1.1) + slope) * random.normal(gains, 0.03)
        noisy = pixels * light + noise * random.standard_normal(pixels.shape, np.float32)
        return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def _scaled(points: np.ndarray) -> Sequence[float]:
    return (points * OVERSAMPLING).ravel().tolist()


def _ink(colour: np.ndarray, *alpha: float) -> tuple[int, ...]:
    return tuple(min(255, max(0, int(value))) for value in (*colour, *alpha))
