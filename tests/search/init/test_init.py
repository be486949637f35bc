import json

import jsonschema
import pytest
import yaml

from pipelines.errors import InputError
from search.init import draft, write_sweep_for
from search.inputs import Inputs
from search.report import report_of
from search.sweep.loading import SCHEMA, load_sweep
from tests.layouts import COLOURS, write_all, write_image
from tests.support import StandIn, augtune, run_here

CLASSES = ("cup", "mug", "pot")


def write(top, pattern, names=("",), each=6):
    """`pattern` places each class with each of `names`."""
    for name in names:
        for label, colour in zip(CLASSES, COLOURS, strict=True):
            for number in range(each):
                write_image(top / pattern.format(name=name, label=label) / f"{number}.png", colour)
    return top


@pytest.fixture
def init(tmp_path):
    def run(data, **options):
        file = tmp_path / "sweep.yaml"
        said = write_sweep_for(str(data), file, force=True, **options)
        jsonschema.validate(yaml.safe_load(file.read_text()), json.loads(SCHEMA.read_text()))
        return Inputs(load_sweep(file)), "\n".join(said)

    return run


def sizes(inputs):
    splits = [
        split for dataset in inputs.data.datasets.values() for split in dataset.splits.values()
    ]
    return {s.name: (len(s.train) + len(s.in_domain), len(s.val) + len(s.test)) for s in splits}


def test_class_folders_are_scored_on_corrupted_images_and_the_verdict_says_so(init, tmp_path):
    inputs, said = init(write(tmp_path / "my photos: 写真 #1", "{label}", each=10))
    assert sizes(inputs) == {"fold1": (24, 6)}
    assert "class folders" in said
    changes = "starts=null", "search.trials=2"
    record = run_here(tmp_path / "sweep.yaml", tmp_path / "out", *changes, execute=StandIn())
    assert "corrupt" in " ".join(report_of(record).notes)


@pytest.mark.parametrize(
    ("names", "val"),
    [(["train", "val", "test"], "val"), (["Training", "Valid", "Testing"], "Valid")],
)
def test_the_users_own_val_and_test_are_kept(init, tmp_path, names, val):
    inputs, _ = init(write(tmp_path / "d", "{name}/{label}", names))
    split = inputs.data.datasets[val].splits[val]
    paths = inputs.data.datasets[val].collection.manifest["path"]
    assert {path.split("/")[-3] for path in paths.take(split.val).to_pylist()} == {val}
    assert (len(split.val), len(split.test)) == (18, 18)


def test_an_unpacked_archive_with_train_and_test(init, tmp_path):
    write(tmp_path / "d/__MACOSX", "{label}")
    inputs, _ = init(write(tmp_path / "d", "archive/{name}/{label}", ["train", "test"]))
    assert sizes(inputs) == {"test": (18, 18)}


def test_the_largest_domain_trains_unless_another_is_named(init, tmp_path):
    top = write(write(tmp_path / "d", "{name}/{label}", ["no"]), "web/{label}", each=8)
    inputs, said = init(top)
    assert sizes(inputs) == {"no": (24, 18)}
    assert "--train no" in said
    assert sizes(init(top, train="no")[0]) == {"web": (18, 24)}
    with pytest.raises(InputError, match="Did you mean web"):
        init(top, train="wbe")


def test_instances_are_held_out(init, tmp_path):
    inputs, said = init(write(tmp_path / "d", "{label}/{label}_{name}", range(4)))
    assert sizes(inputs) == {"fold1": (36, 36)}
    assert "whole groups are held out" in said


@pytest.mark.parametrize("names", [range(4), ["day", "night"]])
def test_what_reads_both_ways_names_the_flag_that_settles_it(init, tmp_path, names):
    top = write(tmp_path / "d", "{label}/{name}", names)
    with pytest.raises(InputError, match=r"--layout domains.*--layout groups"):
        init(top)
    assert not (tmp_path / "sweep.yaml").exists()
    (dataset,) = init(top, layout="groups")[0].data.datasets.values()
    assert dataset.collection.classes == list(CLASSES)
    (dataset,) = init(top, layout="domains")[0].data.datasets.values()
    assert dataset.collection.classes == [str(name) for name in names]


def test_a_manifest_as_a_file_or_in_its_folder(init, tmp_path):
    top = write(tmp_path / "d", "images/{label}")
    rows = [
        f"images\\{label}\\{n}.png;{label};{'train' if n < 2 else 'shifted'}"
        for label in CLASSES
        for n in range(6)
    ]
    (top / "list.csv").write_text("\ufeffPath;Label;Split\r\n" + "\r\n".join(rows))
    (top / "notes.csv").write_text("who,when\n")
    assert sizes(init(top)[0]) == sizes(init(top / "list.csv")[0]) == {"list": (6, 12)}


def test_the_public_datasets(init, tmp_path):
    write_all(tmp_path)
    for kind in ("c-ccm", "rgbd", "jhuit", "icub"):
        assert [reader.kind for reader in init(tmp_path / kind)[0].sweep.data] == [kind]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([], "holds no images"),
        (["a.png", "b.png"], "unsorted images"),
        (["a.png", "labels.xlsx"], "Save its sheet as CSV"),
        (["cup/a.png", "mug/a.png", "stray.png"], "stray.png"),
    ],
)
def test_what_cannot_be_read_is_named(init, tmp_path, files, message):
    (top := tmp_path / "d").mkdir()
    for name in files:
        (top / name).parent.mkdir(exist_ok=True)
        (top / name).touch()
    with pytest.raises(InputError, match=message):
        init(top)


def test_the_real_photos(init, real_data):
    assert sizes(init(real_data / "office")[0]) == {"webcam": (958, 295)}
    assert sum(sizes(init(real_data / "eth80")[0])["fold1"]) == 3280
    assert "class/group folders" in init(real_data / "eth80", layout="groups")[1]


def test_a_huge_dataset_is_limited_to_what_the_minutes_can_decode(init, tmp_path, monkeypatch):
    monkeypatch.setattr(draft, "LEAST_LIMIT", 30)
    data = write(tmp_path / "d", "{name}/{label}", ["train", "shifted"], each=20)
    assert init(data)[0].sweep.data[0].limit is None
    inputs, _ = init(data, minutes=1e-5)
    assert sum(sizes(inputs)["shifted"]) == 30


def test_the_command_keeps_an_edited_file_and_the_file_moves_with_its_data(tmp_path):
    write(tmp_path / "here/photos", "{name}/{label}", ["train", "shifted"])
    assert "augtune run sweep.yaml" in augtune("init", "photos", cwd=tmp_path / "here").stdout
    assert "--force" in augtune("init", "photos", cwd=tmp_path / "here", expect=1).stderr
    (tmp_path / "here").rename(tmp_path / "there")
    assert sizes(Inputs(load_sweep(tmp_path / "there/sweep.yaml"))) == {"shifted": (18, 18)}
