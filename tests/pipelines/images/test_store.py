import os
from pathlib import Path

import numpy as np
import pytest

from pipelines.datasets.readers.folders import read_class_folders as read_place
from pipelines.images.build import on_ray_data, prepare
from pipelines.images.decode import load
from pipelines.images.store import ImageStore
from pipelines.settings import Preprocessing
from pipelines.storage import Location
from search.runtime.local.start import local_ray
from tests.support import write_photos

PREPROCESSING = Preprocessing(size=18, resize="squash", margin=0.2)


def read_class_folders(folder):
    return read_place(Location(folder))


@pytest.fixture(scope="module")
def _ray():
    with local_ray():
        yield


@pytest.fixture
def folder(tmp_path):
    return Path(write_photos(tmp_path, train=100, shifted=0)["train"])


@pytest.mark.usefixtures("_ray")
def test_rows_follow_the_manifest_and_are_decoded_once(folder, cache):
    manifest, counts = read_class_folders(folder), []
    store = ImageStore.of(manifest, PREPROCESSING, cache)
    for _ in range(2):
        prepare(store, manifest, counts.append, on_ray_data)
    assert np.array_equal(
        store.pixels(), [load(row, PREPROCESSING) for row in manifest.to_pylist()]
    )
    assert sum(counts) == len(set(store.digests())) == 300


@pytest.mark.usefixtures("_ray")
def test_all_bad_files_are_named_at_once(folder, cache):
    good = (folder / "red/frame_0.png").read_bytes()
    for name, content in {"cut.png": good[:200], "empty.jpg": b"", "page.jpg": b"<html>"}.items():
        (folder / "red" / name).write_bytes(content)
    manifest = read_class_folders(folder)
    store = ImageStore.of(manifest, PREPROCESSING, cache)
    prepare(store, manifest, lambda _: None, on_ray_data)
    cut, empty, page = store.faults().values()
    assert "cut.png: image file is truncated" in cut
    assert empty.endswith("empty.jpg: the file is empty")
    assert page.endswith("page.jpg: not an image")


def test_the_key_covers_the_files_and_the_preprocessing(folder, cache):
    def key(**changes):
        return ImageStore.of(
            read_class_folders(folder), PREPROCESSING.model_copy(update=changes), cache
        ).folder

    keys = [key(), key(size=20), key(resize="pad")]
    assert key(margin=0.5) == keys[0]  # There are no boxes.
    file = folder / "red/frame_0.png"
    before = file.stat()
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    keys.append(key())
    file.unlink()
    assert len({*keys, key()}) == 5
