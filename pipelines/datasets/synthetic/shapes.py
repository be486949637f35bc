"""A small synthetic source dataset: flat shapes in class folders. It shows no container."""

from pathlib import Path

import numpy as np

from pipelines.datasets.synthetic.canvas import Canvas
from pipelines.keys import seed_of
from pipelines.storage import Location
from pipelines.storage.cache import build_once

# Increase this when the images change, so that older cached ones are not reused.
VERSION = 1
SIDE, PER_CLASS = 64, 100


def _ring(radii: list[float]) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    return np.stack([np.sin(angles), -np.cos(angles)], 1) * np.array(radii)[:, None]


OUTLINES = {
    "disc": _ring([0.9] * 24),
    "triangle": _ring([1.1] * 3),
    "diamond": _ring([1.0] * 4),
    "star": _ring([1.1, 0.45] * 5),
    "bar": np.array([[-1, -0.3], [1, -0.3], [1, 0.3], [-1, 0.3]]),
    "post": np.array([[-0.3, -1], [0.3, -1], [0.3, 1], [-0.3, 1]]),
}


def shapes_folder(cache: Location) -> Location:
    return build_once(cache / "rendered" / f"shapes-v{VERSION}", _write)


def _write(top: Path) -> None:
    for name, outline in OUTLINES.items():
        (top / name).mkdir(parents=True)
        for number in range(PER_CLASS):
            random = np.random.default_rng(seed_of("shapes", name, number))
            canvas, turn = Canvas(SIDE, SIDE, random), random.normal(0, 0.15)
            axes = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
            points = outline @ axes * random.uniform(16, 26) + SIDE / 2 + random.uniform(-6, 6, 2)
            colour = random.uniform(30, 250, 3)
            canvas.polygon(points, colour, random.uniform(120, 255))
            canvas.line(np.vstack([points, points[:1]]), 1, colour + 50)
            canvas.photograph().save(top / name / f"{number:03}.png", compress_level=1)
