import json
from collections import Counter

import numpy as np
import pytest

from pipelines.datasets import divide
from pipelines.datasets.readers.c_ccm import ANNOTATIONS, CCcm
from pipelines.datasets.readers.rendered import Rendered
from pipelines.errors import InputError
from pipelines.settings import PROTOCOLS

SIZES = [1623, 1639, 1290, 1566, 1550, 1059, 787, 702]


@pytest.fixture
def top(tmp_path):
    """An annotation file with the published totals, beside empty frames."""
    random, top = np.random.default_rng(0), tmp_path / "download" / "C-CCM"
    containers = np.repeat(np.arange(1, 9), SIZES)
    levels = [
        *random.integers(3, size=3262),
        *random.permutation(np.repeat(range(3), [989, 3094, 2871])),
    ]
    annotations = [
        {
            "id": n,
            "containerID": int(c),
            "filling_level": int(level),
            "bbox": [600.5, 300, 640.5, 400],
        }
        | {"transparency": n % 2, "filling_type": 0}
        for n, (c, level) in enumerate(zip(containers, levels, strict=True), 1)
    ]
    (top / "rgb").mkdir(parents=True)
    (top / ANNOTATIONS).write_text(json.dumps({"annotations": annotations[::-1]}), "utf-8-sig")
    for number in range(1, len(annotations) + 1):
        (top / "rgb" / f"{number:06}.png").touch()
    return top


def read(path):
    return CCcm(kind="c-ccm", path=path).read(path)


def test_counts_are_the_published_ones(top):
    collection = read(top.parent)
    assert Counter(collection.manifest["label"].to_pylist()) == {
        "empty": 989,
        "half": 3094,
        "full": 2871,
        "unknown": 3262,
    }
    sizes = {name: tuple(map(len, rows)) for name, rows in collection.splits.items()}
    assert sizes == {"S1": (7668, 2548), "S2": (6905, 3311), "S3": (6240, 3976)}
    assert collection.notes == ()
    assert not collection.synthetic
    assert collection.manifest["box"][0].as_py() == [570.5, 300, 670.5, 400]


def test_every_shifted_container_is_in_val_and_in_test(top):
    collection = read(top)
    dataset = divide(
        "c", collection, PROTOCOLS["holdout"], {name: name for name in collection.splits}
    )
    for split in dataset.splits.values():
        assert set(collection.groups[split.val]) == set(collection.groups[split.test])
        assert len(set(collection.groups[split.val])) == 3
    unknown = collection.classes.index("unknown")
    has_unknown = [unknown in collection.labels[split.test] for split in dataset.splits.values()]
    assert has_unknown == [False, False, True]


def test_missing_frames_are_an_error(top):
    for number in range(9000, 10217):
        (top / "rgb" / f"{number:06}.png").unlink()
    with pytest.raises(InputError, match="lacks 1,217 of 10,216 frames"):
        read(top)


def test_other_counts_are_reported_and_bad_annotations_named(top):
    content = json.loads((top / ANNOTATIONS).read_text("utf-8-sig"))
    content["annotations"].pop()
    (top / ANNOTATIONS).write_text(json.dumps(content))
    assert "red cup 1,622 (published 1,623)" in read(top).notes[0]
    del content["annotations"][5]["bbox"]
    (top / ANNOTATIONS).write_text(json.dumps(content))
    with pytest.raises(InputError, match=r"annotations\.5\.bbox"):
        read(top)


def test_rendered_data_stays_labelled_synthetic_under_the_real_reader(cache):
    rendered = Rendered(kind="rendered", images=96).read(cache)
    again = read(cache / "rendered")
    assert again.synthetic
    assert again.manifest == rendered.manifest
    assert again.classes == ["empty", "full", "half", "unknown"]
