"""Lists of folders, protocol source, and corruptions in place of a shifted set."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pipelines.datasets.copies.removal import without_copies
from pipelines.datasets.image_ids import image_ids
from pipelines.errors import InputError
from pipelines.images.corruptions import CORRUPTIONS
from pipelines.images.decode import load
from pipelines.settings import PROTOCOLS
from search.inputs.datasets import SweepData
from search.report import report_of
from search.sweep.loading import load_sweep
from tests.support import StandIn, prepared, run_here, tiny_sweep, write_photos, write_sweep

CLASSES = ("cup", "mug", "pot")


def write(top, each=10, classes=CLASSES, groups=("",)):
    """Smooth random pictures, which survive being compressed again."""
    random = np.random.default_rng(list(str(top).encode()[-12:]))
    for label in classes:
        for group in groups:
            (top / label / group).mkdir(parents=True, exist_ok=True)
            for number in range(each):
                image = Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8))
                image.resize((64, 64)).save(top / label / group / f"{number}.png")
    return str(top)


def read(protocol="holdout", **entry):
    sweep = tiny_sweep({"kind": "folders"} | entry, protocol=protocol, image_size=64)
    inputs = prepared(sweep)
    (dataset,), (store,) = inputs.data.datasets.values(), inputs.stores.values()
    return dataset, store


def column(dataset, name, rows):
    return dataset.collection.manifest[name].take(rows).to_pylist()


def folders_of(dataset, rows):
    return Counter(Path(path).parents[1].name for path in column(dataset, "path", rows))


def test_each_shifted_folder_is_a_split_of_one_model(tmp_path):
    train = [write(tmp_path / name) for name in ("web", "studio")]
    shifted = [write(tmp_path / name, 4) for name in ("a/night", "b/night", "rain")]
    dataset, _ = read(train=train, shifted=shifted)
    assert (dataset.name, dataset.one_model, dataset.val_is_shifted) == ("web+studio", True, True)
    assert list(dataset.splits) == ["a-night", "b-night", "rain"]
    for split, folder in zip(dataset.splits.values(), shifted, strict=True):
        assert folders_of(dataset, np.append(split.train, split.in_domain)) == {
            "web": 30,
            "studio": 30,
        }
        for rows in (split.val, split.test):
            assert all(path.startswith(folder) for path in column(dataset, "path", rows))
            assert Counter(column(dataset, "label", rows)) == dict.fromkeys(CLASSES, 2)


def test_listed_paths_start_from_the_sweep_file_or_the_working_folder(tmp_path, monkeypatch):
    file = write_sweep(tmp_path, tiny_sweep({"kind": "folders", "train": ["a", "b"]}))
    monkeypatch.chdir(tmp_path.parent)
    (reader,) = load_sweep(file, ["data.shifted=[c, d]"]).data
    assert reader.train == [str(tmp_path / name) for name in "ab"]
    assert reader.shifted == [str(tmp_path.parent / name) for name in "cd"]
    assert reader.locations() == {"train", "shifted", "test"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (lambda e: {"shifted": []}, "one or more paths"),
        (lambda e: {"shifted": [e["shifted"]] * 2}, "overlap"),
        (lambda e: {"shifted": [e["shifted"], "b"], "test": "c"}, "one `shifted` folder"),
        (lambda e: {"corrupt": True}, "Remove `corrupt`"),
    ],
)
def test_a_bad_entry_is_refused(tmp_path, changes, message):
    entry = write_photos(tmp_path, 2, 2)
    with pytest.raises(InputError, match=message):
        SweepData(load_sweep(tiny_sweep(entry | changes(entry))), tmp_path)


def test_source_holds_out_a_training_domain_but_not_its_own_classes(tmp_path):
    train = [write(tmp_path / "web", 20), write(tmp_path / "studio", 5, (*CLASSES, "jug"))]
    dataset, _ = read("source", train=train, shifted=write(tmp_path / "night"))
    (split,) = dataset.splits.values()
    assert folders_of(dataset, split.val) == {"studio": 15}
    assert folders_of(dataset, split.test) == {"night": 30}
    assert column(dataset, "label", split.train).count("jug") == 5
    assert not set(dataset.clusters[split.val]) & set(dataset.clusters[split.test])
    assert "training domain studio" in " ".join(dataset.notes)


def test_source_holds_out_whole_groups(tmp_path):
    train = write(tmp_path / "web", 3, groups="abcde")
    dataset, _ = read("source", train=train, shifted=write(tmp_path / "night"))
    (split,) = dataset.splits.values()
    held, trained = (set(column(dataset, "group", rows)) for rows in (split.val, split.train))
    assert sorted(group[:3] for group in held) == list(CLASSES)
    assert len(trained - held) == len(trained) == 12


def test_source_chooses_the_same_whatever_the_shifted_images_are(tmp_path):
    train, seen = write(tmp_path / "web", 25), []
    for name, each in (("night", 4), ("rain", 9)):
        dataset, store = read("source", train=train, shifted=write(tmp_path / name, each))
        (split,) = dataset.splits.values()
        assert folders_of(dataset, split.test) == {name: 3 * each}
        assert Counter(column(dataset, "corruption", split.val)) == dict.fromkeys(CORRUPTIONS, 3)
        seen.append([column(dataset, "path", split.part(p)) for p in ("train", "in_domain", "val")])
        seen[-1].append(store.pixels()[split.val].tobytes())
    assert seen[0] == seen[1]


def test_one_image_of_each_class_leaves_nothing_to_hold_out(tmp_path):
    train = write(tmp_path / "web", 1)
    with pytest.raises(InputError, match="Add two photos of each class"):
        read(train=train)
    with pytest.raises(InputError, match="Add a second image"):
        read("source", train=train, shifted=write(tmp_path / "night"))


def test_held_out_images_get_each_corruption_equally_and_are_not_trained_on(tmp_path):
    dataset, store = read(train=write(tmp_path / "web", 20), folds=2, corrupt=True)
    pixels, originals = store.pixels(), dataset.collection.originals
    for split in dataset.splits.values():
        trained = np.append(split.train, split.in_domain)
        assert set(column(dataset, "corruption", trained)) == {None}
        for rows in (split.val, split.test):
            pairs = zip(column(dataset, "label", rows), column(dataset, "group", rows), strict=True)
            assert sorted(pairs) == sorted((c, kind) for c in CLASSES for kind in CORRUPTIONS)
            assert not set(column(dataset, "path", rows)) & set(column(dataset, "path", trained))
            change = np.abs(pixels[rows].astype(int) - pixels[originals[rows]]).mean((1, 2, 3))
            assert change.min() > 0


def test_a_corruption_does_not_hide_a_copy(tmp_path):
    train = write(tmp_path / "web", 20)
    Image.open(tmp_path / "web/cup/15.png").save(tmp_path / "web/cup/0.png", "JPEG", quality=95)
    dataset, _ = read(train=train, folds=2, splits=["fold1"], corrupt=True)
    assert column(dataset, "path", list(dataset.copies)) == [f"{train}/cup/0.png"]


def test_image_ids_are_equal_exactly_where_pixels_are(tmp_path):
    train = write(tmp_path / "web")
    moved = shutil.copytree(train, tmp_path / "elsewhere")
    entries = [{"train": moved}, {"corrupt": True}, {"translate": 0.2}, {"translate": 0.3}]
    pairs = set()
    for entry in entries:
        dataset, store = read(**{"train": train, "folds": 2} | entry)
        pairs |= set(
            zip(image_ids(dataset, store).tolist(), map(bytes, store.pixels()), strict=True)
        )
    assert len(pairs) == len(dict(pairs)) == len({pixels for _, pixels in pairs}) == 4 * 30


def test_a_copy_of_any_sets_val_image_leaves_test_if_val_is_trained_on(tmp_path):
    entry = {"train": write(tmp_path / "web"), "shifted": [write(tmp_path / n) for n in "ab"]}
    dataset, _ = read(**entry)
    original = column(dataset, "path", dataset.splits["a"].val)[0]
    row = int(dataset.splits["b"].test[0])
    Image.open(original).save(column(dataset, "path", [row])[0], "JPEG", quality=95)
    dataset, store = read(**entry)
    for trains_on_val in (False, True):
        kept = without_copies(dataset, store, PROTOCOLS["holdout"], trains_on_val=trains_on_val)
        assert (row in kept.splits["b"].test) != trains_on_val
    assert column(kept, "path", list(kept.copies.values())) == [original]


@pytest.mark.parametrize("metric", ["accuracy", "worst_group"])
@pytest.mark.parametrize("protocol", ["holdout", "source"])
def test_a_sweep_records_its_corruptions_and_reaches_a_verdict(tmp_path, protocol, metric):
    entry = {"kind": "folders", "train": write(tmp_path / "web", 50)}
    if protocol == "source":
        entry["shifted"] = [write(tmp_path / name) for name in ("night", "rain")]
    else:
        entry |= {"splits": ["fold1"], "corrupt": True}
    sweep = tiny_sweep(entry, protocol=protocol)
    record = run_here(sweep, tmp_path / "out", f"search.metric={metric}", execute=StandIn())
    report = report_of(record)
    assert report.recommended
    assert "one corruption" in " ".join(report.notes)
    (store,) = prepared(sweep).stores.values()
    examples = [row for row in record.rows("examples") if row["corruption"]]
    assert len(examples) == 30
    for row in examples:
        assert (load(row, store.preprocessing) == store.pixels()[row["example"]]).all()
