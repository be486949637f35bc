import json
import shutil

import numpy as np
import pytest

from pipelines.datasets.annotations import read_boxes
from pipelines.datasets.annotations.crops import ancestors
from pipelines.datasets.source_data import read_source
from pipelines.errors import InputError
from pipelines.images.decode import load
from pipelines.settings import Preprocessing, SourceSettings
from pipelines.storage import Location
from tests.layouts import voc_xml, write_image, write_imagenet


@pytest.fixture
def source(cache):
    return lambda data, **settings: read_source(SourceSettings(data=data, **settings), cache)


def rows(found):
    return [(r["label"], r["box"]) for r in found[0].to_pylist()]


def test_the_three_formats_give_the_same_273_crops(real_data, cache):
    top, preprocessing = (
        Location(real_data / "voc100"),
        Preprocessing(size=24, resize="pad", margin=0.2),
    )
    crops = {}
    for format in ("voc", "coco", "yolo"):
        examples = read_boxes(top, None, format, cache)[0].to_pylist()
        sizes = {row["path"]: row["frame"] for row in crops.get("voc", ([], 0))[0] or examples}
        for row in examples:
            row["pixels"] = np.rint(
                np.divide(row["box"], row["frame"] * 2) * (sizes[row["path"]] * 2)
            )
        examples.sort(key=lambda row: (row["path"], row["label"], *row["pixels"]))
        crops[format] = examples, np.array([load(row, preprocessing) for row in examples], int)
    for examples, pixels in crops.values():
        assert len(examples) == 273
        for row, first in zip(examples, crops["voc"][0], strict=True):
            assert (row["label"], list(row["pixels"])) == (first["label"], first["box"])
        assert np.median(np.abs(pixels - crops["voc"][1]).max((1, 2, 3))) <= 1
    with pytest.raises(InputError, match="voc and coco and yolo"):
        read_boxes(top, None, "auto", cache)


def test_the_real_voc_2005_has_its_published_counts(real_data, source):
    crops, whole = (
        source(real_data / "voc2005", crops=c).collection for c in ("dirty", "baseline")
    )
    assert (len(crops.manifest), len(whole.manifest), len(crops.classes)) == (1658, 1373, 4)


def test_no_ilsvrc_class_is_above_another_in_the_real_wordnet(real_data):
    lines = (real_data / "imagenet/LOC_synset_mapping.txt").read_text().splitlines()
    classes = {line.split()[0] for line in lines}
    above = ancestors(classes, Location(real_data / "imagenet/wordnet.is_a.txt"))
    assert not above & classes
    assert {"n02084071", "n00001740"} <= above  # dog, entity


def test_baseline_clean_and_dirty(tmp_path, source):
    top = write_imagenet(tmp_path / "imagenet")
    write_image(top / "n00000003/n00000003_99.JPEG", 0)  # Most photos have no XML.
    found = {crops: source(top, crops=crops) for crops in ("dirty", "clean", "baseline")}
    sizes = {name: (len(d.collection.manifest), d.collection.classes) for name, d in found.items()}
    kept = ["n00000002", "n00000003"]
    assert sizes == {
        "dirty": (48, ["n00000001", *kept]),
        "clean": (32, kept),
        "baseline": (16, kept),
    }
    assert found["baseline"].collection.manifest["box"].null_count == 16
    paths, split = (
        found["dirty"].collection.manifest["path"].to_numpy(),
        found["dirty"].splits["source"],
    )
    assert len(split.val) == 2
    assert not set(paths[split.val]) & set(paths[split.train])
    (top / "wordnet.is_a.txt").unlink()
    with pytest.raises(InputError, match=r"source\.hierarchy"):
        source(top, crops="clean")


def test_kaggles_layout_leaves_out_its_validation_images(tmp_path, source):
    plain, top = write_imagenet(tmp_path / "plain"), tmp_path / "kaggle/ILSVRC"
    shutil.move(plain / "Annotation", top / "Annotations/CLS-LOC/train")
    shutil.copytree(plain, top / "Data/CLS-LOC/train", ignore=shutil.ignore_patterns("*.txt"))
    write_image(top / "Data/CLS-LOC/val/v1.JPEG", 0)
    (top / "Annotations/CLS-LOC/val").mkdir()
    (top / "Annotations/CLS-LOC/val/v1.xml").write_text(voc_xml([("n00000001", (1, 1, 9, 9))]))
    assert len(source(top.parent, crops="clean", format="imagenet").collection.manifest) == 48


def test_boxes_are_ordered_clamped_and_dropped_with_a_count(tmp_path, cache):
    top = tmp_path / "voc"
    write_image(top / "JPEGImages/a.jpg", 0)
    write_image(top / "SegmentationClass/a.png", 0)
    (top / "Annotations").mkdir()
    boxes = [("over", (-3, 4, "30.5", 9)), ("reversed", (9, 8, 2, 1)), ("empty", (5, 5, 5, 9))]
    (top / "Annotations/a.xml").write_text(voc_xml(boxes), "utf-8-sig")
    (top / "Annotations/lost.xml").write_text(voc_xml(boxes[:2]))
    found = read_boxes(Location(top), None, "auto", cache)
    assert rows(found) == [("over", [0, 4, 24, 9]), ("reversed", [2, 1, 9, 8])]
    assert sorted(found[1]) == [
        "1 boxes are empty, and were dropped",
        "2 boxes have no photo, and were dropped",
    ]
    (top / "Annotations/a.xml").write_text(voc_xml([("edited", (1, 2, 3, 4))], size=(0, 0)))
    assert rows(read_boxes(Location(top), None, "auto", cache)) == [("edited", [1, 2, 3, 4])]


def test_yolo_as_ultralytics_lays_it_out(tmp_path, cache):
    top = tmp_path / "yolo"
    for part, line in (("train", "0 .5 .5 .5 .5\r\n\r\n"), ("val", "1 0 0 1 0 1 0,5")):
        write_image(top / "images" / part / "a.jpg", 0)
        (top / "labels" / part).mkdir(parents=True)
        (top / "labels" / part / "a.txt").write_text(line)
    (top / "data.yaml").write_text("names: {0: no, 1: 001}")
    assert rows(read_boxes(Location(top), None, "auto", cache)) == [
        ("no", [0.25, 0.25, 0.75, 0.75]),
        ("001", [0, 0, 1, 0.5]),
    ]


NAMELESS = {
    "categories": [{"id": 1, "name": None}],
    "images": [{"id": 1, "file_name": "a.jpg"}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5]}],
}
BOMB = '<!DOCTYPE a [<!ENTITY b "bbbb"><!ENTITY c "&b;&b;">]><annotation>&c;</annotation>'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", BOMB.encode(), "entities"),
        ("a.xml", BOMB.encode("utf-16"), "entities"),
        ("a.xml", b"<annotation>", "not valid XML"),
        ("a.xml", b" " * 20_000_001, "the limit is"),
        ("a.xml", voc_xml([("a", (1, "", 3, 4))]).encode(), "should be numbers"),
        ("a.txt", b"0 10 10 5 5", "in pixels"),
        ("a.txt", b"0 .5 .5", "line 1 should be"),
        ("instances.json", json.dumps({"images": []}).encode(), "no 'categories'"),
        ("instances.json", b"[" * 100_000, "not a COCO"),
        ("instances.json", json.dumps(NAMELESS).encode(), "category 1 has no name"),
    ],
    ids=range(10),
)
def test_a_bad_annotation_is_named(tmp_path, cache, name, content, message):
    write_image(tmp_path / "data/a.jpg", 0)
    (tmp_path / "data" / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_boxes(Location(tmp_path / "data"), None, "auto", cache)
