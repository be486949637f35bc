import numpy as np
import pytest

from pipelines.datasets import Collection, divide
from pipelines.datasets.manifest import PARTS, manifest_of
from pipelines.datasets.protocol import SAME_OBJECTS
from pipelines.datasets.shifts.folds import held_out
from pipelines.settings import PROTOCOLS


def collection_of(seed, held_out):
    """Classes of 8 instances, and three splits that each hold `held_out` of them out."""
    random = np.random.default_rng(seed)
    classes = random.integers(3, 6)
    rows = [(c, i) for c in range(classes) for i in range(8) for _ in range(random.integers(6, 40))]
    labels, instances = np.array(rows).T
    manifest = manifest_of(
        [f"{n}.jpg" for n in range(len(rows))], [str(c) for c in labels], [str(r) for r in rows]
    )
    shifted = [np.isin(instances, np.arange(held_out) + start) for start in range(3)]
    splits = {f"s{n}": (np.flatnonzero(~out), np.flatnonzero(out)) for n, out in enumerate(shifted)}
    return Collection(manifest, splits)


def divided(collection, protocol="holdout", names=("s0", "s1", "s2")):
    return divide("d", collection, PROTOCOLS[protocol], {name: name for name in names})


@pytest.mark.parametrize("held_out", [1, 2, 3])
@pytest.mark.parametrize("seed", range(8))
def test_holdout_never_lets_the_search_see_a_test_image(seed, held_out):
    collection = collection_of(seed, held_out)
    dataset = divided(collection)
    val, test = (np.concatenate([s.part(p) for s in dataset.splits.values()]) for p in PARTS[2:])
    assert not set(val) & set(test)
    assert (SAME_OBJECTS in dataset.notes) == (held_out == 1)
    if held_out > 1:
        assert not set(collection.groups[val]) & set(collection.groups[test])
    for name, split in dataset.splits.items():
        train, shifted = collection.splits[name]
        assert sorted([*split.train, *split.in_domain]) == list(train)
        assert sorted([*split.val, *split.test]) == list(shifted)
        assert 0 < len(split.in_domain) <= len(train) / 10
        assert set(collection.labels[split.val]) == set(collection.labels[split.test])
    assert np.array_equal(
        divided(collection, names=["s1"]).splits["s1"].test, dataset.splits["s1"].test
    )


def test_blocks_are_neighbouring_files():
    dataset = divided(collection_of(0, 1))
    rows = dataset.splits["s0"].test
    for cluster in np.unique(dataset.clusters[rows]):
        assert (np.diff(rows[dataset.clusters[rows] == cluster]) == 1).all()


def test_the_papers_protocol_trains_on_all_and_selects_on_all():
    collection = collection_of(0, 2)
    split = divided(collection, "paper").splits["s0"]
    assert np.array_equal(split.train, collection.splits["s0"][0])
    assert np.array_equal(split.val, collection.splits["s0"][1])
    assert len(split.test) == len(split.in_domain) == 0


@pytest.mark.parametrize("folds", [2, 3, 5, 10])
@pytest.mark.parametrize("each", [20, 33, 400])
def test_every_fold_of_files_has_every_class_in_val_and_in_test(folds, each):
    labels = [name for name in "abc" for _ in range(each)]
    collection = held_out(manifest_of([*map(str, range(len(labels)))], labels), folds)
    dataset = divide(
        "d", collection, PROTOCOLS["holdout"], {name: name for name in collection.splits}
    )
    for split in dataset.splits.values():
        assert {*collection.labels[split.val]} == {*collection.labels[split.test]} == {0, 1, 2}
