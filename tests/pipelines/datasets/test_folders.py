import shutil
import unicodedata
from pathlib import Path

import pytest

from pipelines.datasets import divide
from pipelines.datasets.readers.folders import Folders
from pipelines.errors import InputError
from pipelines.settings import PROTOCOLS
from tests.support import write_photos


def read(entry):
    collection = Folders(**entry).read(Path())
    return divide(
        "photos", collection, PROTOCOLS["holdout"], {name: name for name in collection.splits}
    )


def test_reads_the_real_office_photos(real_data):
    office = real_data / "office"
    dataset = read({"kind": "folders", "train": office / "amazon", "shifted": office / "webcam"})
    split = dataset.splits["webcam"]
    assert len(split.train) + len(split.in_domain) == 958
    assert len(split.val) + len(split.test) == 295
    assert len(dataset.collection.classes) == 10


def test_lists_frames_in_numeric_order_and_skips_what_is_hidden(tmp_path):
    entry = write_photos(tmp_path, train=12)
    red = tmp_path / "train" / "red"
    for name in ("._frame_0.png", "Thumbs.db", "notes.txt"):
        (red / name).write_text("x")
    shutil.copytree(red, tmp_path / "train" / ".ipynb_checkpoints")
    shutil.copytree(red, tmp_path / "train" / "__MACOSX")
    (red / "frame_3.png").rename(red / "frame_3.PNG")
    collection = read(entry).collection
    paths = [Path(p) for p in collection.manifest["path"].to_pylist() if "/train/red/" in p]
    assert [path.stem for path in paths] == [f"frame_{n}" for n in range(12)]
    assert collection.classes == ["blue", "green", "red"]


def test_labels_stay_as_typed_and_accents_match_across_systems(tmp_path):
    names = ["001", "NA", "None", "café", "no"]
    entry = write_photos(tmp_path, 2, 4, dict.fromkeys(names, 100))
    (tmp_path / "shifted/café").rename(tmp_path / "shifted" / unicodedata.normalize("NFD", "café"))
    assert read(entry).collection.classes == names


def test_one_class_map_serves_a_shifted_set_that_lacks_a_class(tmp_path):
    entry = write_photos(tmp_path)
    shutil.rmtree(tmp_path / "shifted" / "blue")
    dataset = read(entry)
    assert set(dataset.collection.labels[dataset.splits["shifted"].test]) == {1, 2}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda top: (top / "shifted/red").rename(top / "shifted/Red"), "'Red'"),
        (lambda top: (top / "train/loose.jpg").touch(), "loose.jpg"),
        (lambda top: shutil.rmtree(top / "train"), "is not a folder"),
        (lambda top: (top / "train/red/again").symlink_to(top / "train"), "links back"),
    ],
)
def test_a_bad_layout_is_named(tmp_path, damage, message):
    entry = write_photos(tmp_path)
    damage(tmp_path)
    with pytest.raises(InputError, match=message):
        read(entry)


def test_one_folder_cannot_be_both_parts(photos):
    with pytest.raises(InputError, match="overlap"):
        read(photos | {"shifted": photos["train"]})
