import numpy as np
import pytest
from PIL import Image

from pipelines.images.corruptions import CORRUPTIONS, corrupt

SIDE = 200
GREY = np.full((SIDE, SIDE, 3), 100, np.uint8)


def corrupted(pixels, name, seed=0):
    return np.asarray(corrupt(Image.fromarray(pixels), name, seed)).astype(float)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_corruption_is_repeatable_and_keeps_the_shape(name):
    pixels = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    result = corrupted(pixels, name)
    assert result.shape == pixels.shape
    assert (result == corrupted(pixels, name)).all()
    assert (result != pixels).any()


def test_noise_has_the_documented_deviation():
    result = corrupted(GREY, "noise")
    assert (result.mean(), result.std()) == pytest.approx((100, 20), abs=0.3)


def test_light_is_dark_or_bright_and_warm_or_cold():
    colours = {tuple(corrupted(GREY[:2, :2], "light", seed)[0, 0]) for seed in range(40)}
    expected = [(38, 45, 52), (52, 45, 38), (145, 170, 195), (195, 170, 145)]
    assert np.array(sorted(colours)) == pytest.approx(np.array(expected), abs=1)


def test_blur_spreads_a_line_by_the_documented_share_of_the_side():
    line = np.zeros_like(GREY)
    line[100] = 255
    profile = corrupted(line, "blur")[:, 100, 0]
    spread = np.sqrt(np.average((np.arange(SIDE) - 100) ** 2, weights=profile))
    assert spread == pytest.approx(0.012 * SIDE, rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_position_moves_the_picture_by_a_fifth(seed):
    dot = np.zeros_like(GREY)
    dot[100, 100] = 255
    (place,) = np.argwhere(corrupted(dot, "position", seed)[..., 0])
    assert np.hypot(*(place - 100)) == pytest.approx(SIDE / 5, abs=1)


def test_an_unknown_corruption_is_named():
    with pytest.raises(ValueError, match="'fog' is not one of blur"):
        corrupted(GREY, "fog")
