"""Cups and glasses with a fill level, varied in shape, colour, light and occlusion."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from pipelines.datasets.synthetic.canvas import Canvas
from pipelines.images.decode import Box

# Increase this when the images change, so that older cached ones are not reused.
VERSION = 1
WIDTH, HEIGHT = 112, 96


class Shape(NamedTuple):
    radii: tuple[float, ...]  # from the bowl's bottom to its rim, in units of the whole height
    stem: float  # the share of the height under the bowl
    tint: tuple[int, int, int]
    opacity: int


CLEAR = (205, 215, 225)
SHAPES = {
    "red cup": Shape((0.27, 0.42), 0, (190, 30, 35), 255),
    "small white cup": Shape((0.3, 0.46), 0, (205, 205, 200), 255),
    "small transparent cup": Shape((0.3, 0.47), 0, CLEAR, 35),
    "green glass": Shape((0.32, 0.44, 0.47), 0, (30, 110, 45), 125),
    "wine glass": Shape((0.08, 0.33, 0.39, 0.37, 0.31), 0.35, CLEAR, 35),
    "champagne flute": Shape((0.03, 0.1, 0.15, 0.18), 0.25, CLEAR, 35),
    "beer cup": Shape((0.25, 0.31, 0.38), 0, CLEAR, 45),
    "cocktail glass": Shape((0.07, 0.25, 0.24, 0.17, 0.23), 0.25, CLEAR, 35),
}
# Each container has its own lighting: the gain of each channel, and the sensor noise.
LIGHTS = {
    "red cup": ((0.8, 0.8, 0.8), 2),
    "small white cup": ((1, 1, 1), 2),
    "small transparent cup": ((1, 1, 0.95), 2),
    "green glass": ((0.85, 0.85, 0.85), 2),
    "wine glass": ((0.95, 0.95, 1), 3),
    "champagne flute": ((1, 0.95, 0.9), 40),
    "beer cup": ((0.5, 0.52, 0.55), 4),
    "cocktail glass": ((1, 1, 1.05), 50),
}
# By C-CCM's filling types: pasta, rice and water. A colour, its opacity and the size of its grain.
FILLINGS = {
    1: ((205, 155, 55), 255, 1.6),
    2: ((220, 210, 185), 255, 0.6),
    3: ((150, 175, 200), 150, 0),
}
LEVEL_HEIGHTS = {1: (0.42, 0.58), 2: (0.84, 0.96)}


class Scene(NamedTuple):
    frame: Image.Image
    box: Box
    filling: int
    occluded: bool


def render(container: str, level: int, random: np.random.Generator) -> Scene:
    """A frame of `container`, empty (level 0), half full (1) or full (2)."""
    shape, canvas = SHAPES[container], Canvas(WIDTH, HEIGHT, random)
    height, tilt, girth = random.uniform(42, 58), random.normal(0, 0.08), random.uniform(0.9, 1.1)
    centre = np.array([WIDTH / 2, HEIGHT / 2]) + random.uniform(-6, 6, 2)
    axes = height * np.array([[np.cos(tilt), np.sin(tilt)], [np.sin(tilt), -np.cos(tilt)]])

    def place(across: np.ndarray, up: np.ndarray) -> np.ndarray:
        return centre + np.stack([across, up - 0.5], -1) @ axes

    def in_bowl(across: np.ndarray, up: np.ndarray) -> np.ndarray:
        radius = girth * np.interp(up, np.linspace(0, 1, len(shape.radii)), shape.radii)
        return place(across * radius, shape.stem + (1 - shape.stem) * up)

    def bowl(top: float) -> np.ndarray:
        up = np.linspace(0, top, 13)
        return in_bowl(np.repeat([-1, 1], len(up)), np.concatenate([up, up[::-1]]))

    filling = int(random.integers(1, 4)) if level else 0
    if level:
        colour, alpha, grain = FILLINGS[filling]
        top = random.uniform(*LEVEL_HEIGHTS[level])
        canvas.polygon(bowl(top), np.array(colour), alpha)
        grains = in_bowl(random.uniform(-0.9, 0.9, 30), random.uniform(0.05, top - 0.03, 30))
        for point in grains if grain else ():
            canvas.ellipse(point, np.full(2, grain), np.array(colour) * random.uniform(0.6, 0.95))
    tint, outline = np.array(shape.tint, float), bowl(1)
    canvas.polygon(outline, tint, shape.opacity)
    canvas.line(np.vstack([outline, outline[:1]]), 1, tint + 35, 190)
    canvas.line(
        in_bowl(np.full(5, random.uniform(-0.7, 0.7)), np.linspace(0.2, 0.9, 5)), 1, tint + 70, 90
    )
    foot = place(np.array([0, 0, -0.18, 0.18]), np.array([shape.stem, 0, 0, 0]))
    if shape.stem:
        canvas.line(foot, 2, tint, 190)
    if occluded := bool(random.random() < 0.4):
        side, grip = random.choice([-1, 1]), random.uniform(0.1, 0.45)
        skin = np.array([175, 120, 95]) * random.uniform(0.5, 1.1)
        for up in grip + 0.1 * np.arange(3):
            reach = np.array([0.75, random.uniform(-0.05, 0.2)]) * side
            canvas.line(place(reach, np.full(2, up)), 0.085 * height, skin)
        canvas.ellipse(
            place(np.array(0.75 * side), np.array(grip + 0.1)), np.full(2, 0.2 * height), skin
        )
    extent = np.vstack([outline, foot])
    left, upper, right, lower = np.round([*extent.min(0), *extent.max(0)], 1).tolist()
    return Scene(
        canvas.photograph(*LIGHTS[container]), (left, upper, right, lower), filling, occluded
    )
