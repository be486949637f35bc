import shutil

import numpy as np
import pytest
from PIL import Image

from pipelines.datasets.copies.removal import without_copies
from pipelines.errors import InputError
from pipelines.settings import PROTOCOLS
from search.inputs import Inputs
from search.sweep.loading import load_sweep
from tests.pipelines.datasets.belt import write_belt
from tests.support import build_store_here, prepared, run_here, tiny_sweep, write_photos


def copies(entry, **changes):
    (dataset,) = prepared(tiny_sweep(entry, **changes)).data.datasets.values()
    names = [path.rpartition("/")[2] for path in dataset.collection.manifest["path"].to_pylist()]
    assert not set(dataset.copies) & scored(dataset)
    return {names[copy]: names[original] for copy, original in dataset.copies.items()}


def examined(entry, size, **options):
    """The dataset without its copies, and the name of each row's file."""
    inputs = Inputs(load_sweep(tiny_sweep(entry, image_size=size), ()))
    (dataset,), (store,) = inputs.data.datasets.values(), inputs.stores.values()
    build_store_here(store, dataset)
    names = [path.rpartition("/")[2] for path in dataset.collection.manifest["path"].to_pylist()]
    return without_copies(dataset, store, PROTOCOLS["holdout"], **options), names


def scored(dataset):
    (split,) = dataset.splits.values()
    return {*split.val.tolist(), *split.test.tolist()}


@pytest.mark.parametrize("size", [16, 40, 96])
@pytest.mark.parametrize(
    "camera",
    [{}, {"noise": 0.5}, {"flicker": 0.01}, {"suffix": "jpg"}, {"part": 24, "spread": 0.05}],
    ids=str,
)
def test_frames_of_a_fixed_camera_are_scored_and_named_as_doubtful(tmp_path, camera, size):
    dataset, _ = examined(write_belt(tmp_path, **camera), size)
    assert (dataset.copies, len(scored(dataset))) == ({}, 90)
    assert len(dataset.doubtful_copies) >= 15
    assert f"{len(dataset.doubtful_copies)} shifted images look like" in dataset.notes[-1]


def test_a_copy_is_told_from_the_other_frames_of_its_camera(tmp_path):
    entry = write_belt(tmp_path, noise=4)
    Image.open(tmp_path / "train/empty/3.png").save(tmp_path / "shifted/empty/again.bmp")
    Image.open(tmp_path / "train/nut/4.png").save(tmp_path / "shifted/nut/again.jpg", quality=95)
    dataset, names = examined(entry, 96)
    found = {names[copy]: names[original] for copy, original in dataset.copies.items()}
    assert found == {"again.bmp": "3.png", "again.jpg": "4.png"}


def test_a_frame_that_repeats_all_but_a_small_part_is_scored(tmp_path):
    entry = write_belt(tmp_path)
    frame = np.array(Image.open(tmp_path / "train/nut/0.png"))
    frame[20:23, 5:8] += 50
    Image.fromarray(frame).save(tmp_path / "shifted/nut/two.png")
    dataset, names = examined(entry, 96)
    assert not dataset.copies
    assert names.index("two.png") in dataset.doubtful_copies


def test_dropping_the_doubtful_too_leaves_out_both_kinds_and_no_others(tmp_path):
    entry = write_belt(tmp_path)
    Image.open(tmp_path / "train/nut/3.png").save(tmp_path / "shifted/nut/again.bmp")
    (now, _), (before, _) = examined(entry, 40), examined(entry, 40, drop_doubtful=True)
    assert len(now.copies) == 1
    assert before.copies.keys() == now.copies.keys() | now.doubtful_copies.keys()
    assert scored(before) == scored(now) - now.doubtful_copies.keys()
    assert not before.doubtful_copies


def test_a_class_that_is_all_copies_is_named(tmp_path):
    entry = write_photos(tmp_path)
    shutil.rmtree(tmp_path / "shifted/red")
    shutil.copytree(tmp_path / "train/red", tmp_path / "shifted/red")
    assert examined(entry, 16)[0].notes[-2:] == tuple(
        f"no image of 'red' is scored in {part}, because all of them are copies"
        for part in ("val", "test")
    )


def test_a_training_file_is_never_scored_under_any_name_or_class(tmp_path):
    entry = write_photos(tmp_path)
    shutil.copy(tmp_path / "train/red/frame_0.png", tmp_path / "shifted/blue/other.png")
    Image.open(tmp_path / "train/red/frame_19.png").save(tmp_path / "shifted/red/again.bmp")
    assert copies(entry) == {"other.png": "frame_0.png", "again.bmp": "frame_19.png"}
    (whole,) = prepared(tiny_sweep(entry, protocol="paper")).data.datasets.values()
    assert (len(whole.splits["shifted"].val), len(whole.copies)) == (122, 2)
    assert "protocol paper scores them" in whole.notes[-1]


def test_a_file_that_val_holds_is_not_scored_in_test(tmp_path):
    entry = write_photos(tmp_path)
    shutil.copy(tmp_path / "shifted/blue/frame_0.png", tmp_path / "shifted/blue/frame_99.png")
    assert copies(entry) == {"frame_99.png": "frame_0.png"}


def test_a_training_file_that_repeats_is_trained_on_and_not_scored_in_domain(tmp_path):
    entry = write_photos(tmp_path)
    shutil.copy(tmp_path / "train/red/frame_0.png", tmp_path / "train/red/frame_19.png")
    split = prepared(tiny_sweep(entry)).data.datasets["shifted"].splits["shifted"]
    assert (len(split.train), len(split.in_domain)) == (55, 5)


def test_a_shifted_set_that_is_all_copies_is_an_error(tmp_path):
    entry = write_photos(tmp_path, shifted=0)
    shutil.copytree(entry["train"], entry["shifted"])
    with pytest.raises(InputError, match="too few shifted images"):
        copies(entry)


@pytest.mark.parametrize("size", [40, 224])
def test_real_photos_are_known_when_resized_or_saved_again_and_no_others(real_data, tmp_path, size):
    shutil.copytree(real_data / "office/webcam", tmp_path / "webcam")
    planted = {}
    for at, file in enumerate(sorted((real_data / "office/amazon").glob("*/*.jpg"))[::32]):
        image, name = Image.open(file), f"copy_{at}.jpg"
        side = (image.width, 160, 500)[at % 3]
        image.resize((side, side)).save(tmp_path / "webcam" / file.parent.name / name, quality=70)
        planted[name] = file.name
    entry = {
        "kind": "folders",
        "train": real_data / "office/amazon",
        "shifted": tmp_path / "webcam",
    }
    dataset, names = examined(entry, size)
    assert {names[row] for row in dataset.copies | dataset.doubtful_copies} == planted.keys()
    assert len(dataset.doubtful_copies) <= 1


def test_unreadable_files_are_all_named_or_skipped_by_choice(tmp_path):
    sweep = tiny_sweep(write_photos(tmp_path), space={}, search={"seeds": 1, "baselines": []})
    (tmp_path / "train/red/empty.jpg").touch()
    (tmp_path / "shifted/blue/page.png").write_text("<html>")
    with pytest.raises(InputError, match=r"(?s)2 images.*unreadable=skip.*page.png.*empty.jpg"):
        prepared(sweep)
    launch = run_here(sweep, tmp_path / "out", "unreadable=skip").last_launch()
    (dataset,) = launch.datasets
    assert (launch.settings["unreadable"], len(dataset.skipped)) == ("skip", 2)
    assert sum(dataset.splits["shifted"].values()) == 180
