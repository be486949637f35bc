"""Preparing images: beside Ray Data's own reader, and at ten times the size."""

import io
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from pipelines.storage import Location
from search.inputs import Inputs
from search.runtime.local.start import local_ray
from search.sweep.loading import load_sweep
from tests.benchmarks.memory import peak_memory

CLASSES = 50


def write_photos(top, count, size):
    """Synthetic JPEGs with a photo's falling spectrum. Each has its own colours and bytes."""
    random = np.random.default_rng(count)
    textures = [
        sum(
            np.asarray(Image.fromarray(random.integers(0, 40, (n, n, 3), np.uint8)).resize(size, 2))
            for n in (16, 64, 256)
        )
        for _ in range(20)
    ]
    for number in range(count):
        folder = top / ("shifted" if number % 5 == 0 else "train") / f"c{number // 5 % CLASSES}"
        folder.mkdir(parents=True, exist_ok=True)
        colours = Image.fromarray(random.integers(0, 136, (4, 4, 3), np.uint8)).resize(size, 0)
        content = io.BytesIO()
        Image.fromarray(textures[number % 20] + np.asarray(colours)).save(
            content, "JPEG", quality=90
        )
        (folder / f"{number}.jpg").write_bytes(content.getvalue())
    return {"kind": "folders", "train": top / "train", "shifted": top / "shifted"}


def prepare(entry, size, cache):
    """All that a sweep does before its first trial: list, check, decode, store, find copies."""
    sweep = load_sweep({"data": [entry], "image_size": size, "store_size": size})
    Inputs(sweep, Location(cache)).build_stores(
        lambda store, dataset: store.build(dataset.collection.manifest, lambda _: None)
    )


def read_images(top, size, file):
    """The same pixels into one file, with none of the checks."""
    import ray.data

    data = ray.data.read_images(str(top), size=(size, size), mode="RGB", include_paths=True)
    with file.open("wb") as stream:
        for batch in data.iter_batches(batch_size=None):
            stream.write(batch["image"].tobytes())
        os.fsync(stream.fileno())


def seconds_of(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def beside_read_images(scratch, count):
    for photo, stored, share in (
        ((500, 375), 256, 1),
        ((500, 375), 46, 1),
        ((2048, 1536), 256, 10),
    ):
        top = scratch / f"{photo[0]}-{stored}"
        entry, images = write_photos(top, max(500, count // share), photo), max(500, count // share)
        rounds = []
        for _ in range(3):  # Whoever goes first pays for the object store's fresh pages.
            with tempfile.TemporaryDirectory(dir=scratch) as out:
                own = seconds_of(partial(prepare, entry, stored, out))
                rounds.append(
                    [own, seconds_of(partial(read_images, top, stored, Path(out, "all")))]
                )
        ours, theirs = np.median(rounds, 0)
        print(
            f"{images:,} JPEGs of {photo[0]}x{photo[1]} to {stored} px: {images / ours:,.0f} "
            f"images/s, read_images {images / theirs:,.0f}, ours is {theirs / ours:.2f}x",
            flush=True,
        )


def at_ten_times(scratch, count):
    for images in (count, 10 * count):
        entry = write_photos(scratch / str(images), images, (128, 96))
        with peak_memory() as peak:
            first = seconds_of(partial(prepare, entry, 64, scratch / "cache"))
        again = seconds_of(partial(prepare, entry, 64, scratch / "cache"))
        print(
            f"{images:,} JPEGs of 128x96 to 64 px: {first:.1f} s, and {again:.2f} s when ready; at "
            f"most {peak.own / 1e6:,.0f} MB in the driver, {peak.all / 1e6:,.0f} MB with Ray's",
            flush=True,
        )


def main(options):
    count = 10_000 if options.size == "full" else 500
    with tempfile.TemporaryDirectory() as folder, local_ray():
        scratch = Path(folder)
        entry = write_photos(scratch / "warm", 500, (64, 64))  # Starts the workers, for both.
        prepare(entry, 32, scratch / "cache")
        read_images(scratch / "warm", 32, scratch / "pixels")
        at_ten_times(scratch, count)
        beside_read_images(scratch, count // 2)
