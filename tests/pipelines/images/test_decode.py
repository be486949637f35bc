import io

import numpy as np
import png
import pytest
from PIL import Image

from pipelines.images.decode import picture
from pipelines.settings import Preprocessing

SQUASH = Preprocessing(size=32, resize="squash", margin=0)


def decode(content, box, preprocessing, **example):
    return np.asarray(picture(content, {"box": box} | example, preprocessing))


def encoded(image, kind="PNG", **options):
    content = io.BytesIO()
    image.save(content, kind, **options)
    return content.getvalue()


def distance(a, b):
    return np.abs(a.astype(int) - b).mean()


@pytest.fixture
def marked():
    """Black, 400 x 200, with a white box."""
    image = Image.new("RGB", (400, 200))
    image.paste("white", (40, 20, 140, 120))
    return image


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (Image.new("L", (9, 9), 77), "JPEG", 77),
        (Image.new("1", (9, 9), 1), "PNG", 255),
        (Image.new("RGB", (9, 9), (255, 0, 0)).convert("P"), "GIF", (255, 0, 0)),
        (Image.new("RGBA", (9, 9), (0, 0, 255, 0)), "PNG", 255),
        (Image.new("LA", (9, 9), (0, 128)), "PNG", 127),
        (Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "JPEG", (255, 0, 0)),
        (Image.new("I;16", (9, 9), 257 * 100), "PNG", 100),
        (Image.new("I;16", (9, 9), 257 * 100), "TIFF", 100),
        (Image.new("I;16", (9, 9), 257 * 100), "PPM", 100),
        (Image.new("F", (9, 9), 0.2), "TIFF", 51),
        *(
            (Image.new("RGB", (9, 9), (9, 99, 199)), k, (9, 99, 199))
            for k in ("WEBP", "BMP", "PPM")
        ),
    ],
)
def test_every_mode_gives_what_a_viewer_shows(image, kind, expected):
    assert distance(decode(encoded(image, kind), None, SQUASH), expected) < 2


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "stored"), [(1, None), (3, 3), (6, 2), (8, 4), (5, 5)])
def test_a_box_stays_on_its_object_in_a_turned_photo(marked, kind, orientation, stored):
    exif = Image.Exif()
    exif[274] = orientation
    content = encoded(marked.transpose(stored) if stored else marked, kind, exif=exif)
    assert decode(content, (44, 24, 136, 116), SQUASH).mean() > 245
    assert distance(decode(content, None, SQUASH), decode(encoded(marked), None, SQUASH)) < 4


@pytest.mark.parametrize(("orientation", "stored"), [(5, 5), (6, 2), (7, 6), (8, 4)])
def test_a_box_drawn_on_the_stored_pixels_is_turned_with_them(marked, orientation, stored):
    exif, raw = Image.Exif(), marked.transpose(stored)
    exif[274] = orientation
    content, box = encoded(raw, exif=exif), raw.getbbox()
    assert decode(content, box, SQUASH, frame=raw.size).mean() > 245
    if box[3] > marked.height:
        with pytest.raises(ValueError, match="EXIF rotation"):
            decode(content, box, SQUASH)


def test_a_box_is_scaled_from_its_annotations_size(marked):
    assert decode(encoded(marked), (80, 40, 280, 240), SQUASH, frame=(800, 400)).mean() > 245


def test_a_shift_moves_a_box_in_its_frame_and_repeats_the_edge_past_it(marked):
    moved = decode(encoded(marked), (40, 20, 140, 120), SQUASH, shift=(0.25, 0))
    assert (moved[1:-1, :23].min(), moved[:, 25:].max()) == (255, 0)
    ramp = Image.fromarray(np.tile(np.arange(32, dtype=np.uint8) * 8, (32, 1)))
    moved = decode(encoded(ramp), None, SQUASH, shift=(-0.25, 0.5))
    assert np.array_equal(moved[5, :, 0], 8 * (np.arange(32) - 8).clip(0))


def test_the_margin_is_added_on_each_side_and_clamped(marked):
    wider = SQUASH.model_copy(update={"margin": 0.2})
    assert decode(encoded(marked), (40, 20, 140, 120), wider).mean() / 255 == pytest.approx(
        1 / 1.4**2, abs=0.01
    )
    widest = SQUASH.model_copy(update={"margin": 9})
    assert np.array_equal(
        decode(encoded(marked), (40, 20, 140, 120), widest), decode(encoded(marked), None, SQUASH)
    )
    with pytest.raises(ValueError, match="outside"):
        decode(encoded(marked), (500, 0, 600, 50), SQUASH)


@pytest.mark.parametrize(("resize", "white"), [("squash", 1 / 8), ("crop", 0.1), ("pad", 1 / 16)])
def test_each_way_to_make_a_square(marked, resize, white):
    pixels = decode(encoded(marked), None, SQUASH.model_copy(update={"resize": resize, "size": 64}))
    assert pixels.shape == (64, 64, 3)
    assert pixels.mean() / 255 == pytest.approx(white, abs=0.005)


def test_too_many_pixels_are_refused_from_the_header():
    with pytest.raises(Exception, match="exceeds limit"):
        decode(b"P5 20000 20000 255 ", None, SQUASH)


def test_real_photos_in_all_orientations_agree(real_data):
    files = sorted((real_data / "image-formats").rglob("*.jpg"))
    first, *others = (decode(file.read_bytes(), None, SQUASH) for file in files)
    assert len(others) == 7
    assert all(distance(other, first) < 5 for other in others)


def test_the_png_suite_agrees_with_pypng(real_data):
    files = sorted((real_data / "image-formats").rglob("*.png"))
    assert len(files) == 161
    for file in files:
        pixels = decode(file.read_bytes(), None, SQUASH)
        if file.name.startswith("basn") and file.stem.endswith(("g08", "c08", "a08", "16")):
            width, height, rows, info = png.Reader(bytes=file.read_bytes()).asRGBA()
            reference = np.reshape(list(rows), (height, width, 4)) / (2 ** info["bitdepth"] - 1)
            alpha = reference[..., 3:]
            assert distance(pixels, 255 * (reference[..., :3] * alpha + 1 - alpha)) < 1, file.name
