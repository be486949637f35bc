"""Class folders of synthetic JPEG files, for timing only."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

CLASSES, SIZE = 4, (320, 240)


def write_jpegs(top, train, shifted):
    """Smooth shapes with some grain, which take about as long to decode as photos. A dataset entry."""
    files = [
        top / part / f"class{number % CLASSES}" / f"{number}.jpg"
        for part, count in (("train", train), ("shifted", shifted))
        for number in range(count)
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(write_jpeg, files, range(len(files))))
    return {"kind": "folders", "train": str(top / "train"), "shifted": str(top / "shifted")}


def write_jpeg(file, seed):
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(240, size=(12, 16, 3), dtype=np.uint8))
    grain = random.integers(16, size=(*SIZE[::-1], 1), dtype=np.uint8)
    pixels = np.asarray(coarse.resize(SIZE, Image.Resampling.BILINEAR)) + grain
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(file, quality=85)
