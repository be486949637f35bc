import gzip
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from pipelines.datasets.readers.icub import Icub
from pipelines.datasets.readers.jhuit import Jhuit
from pipelines.datasets.readers.rgbd import Rgbd
from pipelines.errors import InputError
from pipelines.images.decode import load
from pipelines.settings import Preprocessing
from search.inputs import Inputs
from search.sweep.loading import load_sweep
from tests.layouts import write_icub, write_image, write_jhuit, write_rgbd


def sizes(collection):
    return {name: tuple(map(len, rows)) for name, rows in collection.splits.items()}


def test_the_real_rgbd_names_give_the_published_split_sizes(real_data, tmp_path, cache):
    top = tmp_path / "rgbd-dataset"
    names = (
        gzip.decompress((real_data / "rgbd/eval_rgb_files.txt.gz").read_bytes()).decode().split()
    )
    for folder in {name.rpartition("/")[0] for name in names}:
        (top / folder).mkdir(parents=True)
    for name in names:
        os.close(os.open(f"{top}/{name}", os.O_CREAT))
    shutil.copy(real_data / "rgbd/testinstance_ids.txt", tmp_path)
    collection = Rgbd(kind="rgbd", path=tmp_path).read(cache)
    found = sizes(collection)
    assert [found[f"trial{n}"] for n in (1, 2, 10)] == [(34900, 7042), (34809, 7133), (34887, 7055)]
    assert (len(found), len(collection.classes), len(collection.group_names)) == (10, 51, 300)
    assert collection.notes == ()


@pytest.mark.parametrize("inner", ["", "rgbd-dataset"])
def test_rgbd_keeps_every_fifth_photo_and_no_depth_or_mask(tmp_path, cache, inner):
    collection = Rgbd(kind="rgbd", path=write_rgbd(tmp_path) / inner).read(cache)
    assert collection.classes == ["apple", "bell_pepper", "food_can"]
    assert set(sizes(collection).values()) == {(36, 12)}
    assert "photos 48 (published 41,942)" in collection.notes[0]
    (tmp_path / "testinstance_ids.txt").unlink()
    with pytest.raises(InputError, match="separate download"):
        Rgbd(kind="rgbd", path=tmp_path).read(cache)


def test_a_translated_rgbd_crop_moves_in_its_full_frame(tmp_path, cache):
    crops, full = write_rgbd(tmp_path / "crops") / "rgbd-dataset", tmp_path / "full"
    for crop in crops.rglob("*_crop.png"):
        frame = Image.new("RGB", (80, 60), "white")
        frame.paste(Image.open(crop), (30, 20))
        (folder := full / crop.parent.relative_to(crops)).mkdir(parents=True, exist_ok=True)
        frame.save(folder / crop.name.replace("_crop", ""))
        crop.with_name(crop.name.replace("crop.png", "loc.txt")).write_text("31,21\n")
    reader = Rgbd(kind="rgbd", path=crops, frames=full, translate=0.3)
    example = reader.collection(cache).manifest.to_pylist()[0]
    assert example["box"] == [30, 20, 54, 40]
    white = load(example, Preprocessing(size=96, resize="squash", margin=0)).min(2) > 200
    dx, dy = np.abs(example["shift"])
    assert white.mean() == pytest.approx(1 - (1 - dx) * (1 - dy), abs=0.04)


def test_jhuit_trains_on_its_first_three_sequences(tmp_path, cache):
    write_image(tmp_path / "JHUIT50/hammer/hammer_10_0_rgbcrop.png", 0)
    collection = Jhuit(kind="jhuit", path=write_jhuit(tmp_path)).read(cache)
    assert (sizes(collection), collection.classes) == (
        {"jhuit": (27, 28)},
        ["drill_1", "hammer", "mallet_2"],
    )


def test_icub_has_a_split_for_each_mode(tmp_path, cache):
    collection = Icub(kind="icub", path=write_icub(tmp_path)).read(cache)
    assert sizes(collection) == {"human": (18, 18), "robot": (18, 18)}
    paths = collection.manifest["path"].to_numpy()
    assert all("/robot/test/" in path for path in paths[collection.splits["robot"][1]])


@pytest.mark.parametrize("parts", ["both", "shifted"])
def test_each_translation_is_a_dataset_with_the_same_division(tmp_path, parts):
    entry = {"kind": "rgbd", "path": write_rgbd(tmp_path), "translate_parts": parts}
    datasets = Inputs(load_sweep({"data": [entry | {"translate": [0, 0.1, 0.3]}]})).data.datasets
    assert list(datasets) == ["rgbd", "rgbd tr10", "rgbd tr30"]
    plain, moved = datasets["rgbd"], datasets["rgbd tr30"]
    for still, split in zip(plain.splits.values(), moved.splits.values(), strict=True):
        test, train = (moved.collection.manifest.take(rows) for rows in (split.test, split.train))
        assert test["path"] == plain.collection.manifest["path"].take(still.test)
        assert np.hypot(*np.array(test["shift"].to_pylist()).T) == pytest.approx(0.3)
        assert train["shift"].null_count == (len(train) if parts == "shifted" else 0)
