from dataclasses import replace

import numpy as np
import pytest

from pipelines.datasets import Collection, divide
from pipelines.datasets.manifest import PARTS, manifest_of
from pipelines.datasets.samples.limit import limited
from pipelines.datasets.samples.subsets import capped, for_refit, merged
from pipelines.datasets.shifts.folds import held_out
from pipelines.datasets.shifts.translation import translated
from pipelines.settings import PROTOCOLS


def collection_of(counts):
    """`counts` is (sets, classes): the training set, and then each shifted set."""
    counts = np.array(counts)
    sets, labels = (np.repeat(index.ravel(), counts.ravel()) for index in np.indices(counts.shape))
    manifest = manifest_of([f"{n}.jpg" for n in range(len(sets))], [f"c{c}" for c in labels])
    rows = [np.flatnonzero(sets == at) for at in range(len(counts))]
    splits = {f"s{at}": (rows[0], rows[at]) for at in range(1, len(counts))}
    return Collection(manifest, splits, one_model=True)


def divided(collection, protocol="holdout"):
    return divide("d", collection, PROTOCOLS[protocol], {name: name for name in collection.splits})


def class_counts(dataset, rows):
    return np.bincount(dataset.collection.labels[rows]).tolist()


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("seed", range(5))
def test_smaller_caps_are_nested_and_keep_every_class_and_two_clusters(seed, protocol):
    whole = divided(collection_of(np.random.default_rng(seed).integers(2, 90, (3, 4))), protocol)
    larger = whole
    for most in (10_000, 100, 37, 8, 1):
        smaller = capped(whole, most)
        for name, split in smaller.splits.items():
            for part in PARTS:
                rows = split.part(part)
                assert (np.diff(rows) > 0).all()
                assert set(rows) <= set(larger.splits[name].part(part))
                assert len(rows) <= max(most, 5)
                if part != "in_domain" and len(whole.splits[name].part(part)):
                    assert set(whole.collection.labels[rows]) == {0, 1, 2, 3}
            assert len(set(whole.clusters[split.part(PROTOCOLS[protocol].reported_part)])) >= 2
            assert split.train.tolist() == smaller.splits["s1"].train.tolist()
        larger = smaller
    assert capped(whole, None) is whole


def test_a_cap_balances_train_and_keeps_the_mix_of_val_and_test():
    dataset = capped(divided(collection_of([[900, 100, 5], [800, 160, 40], [800, 160, 40]])), 105)
    for split in dataset.splits.values():
        assert class_counts(dataset, split.train) == [50, 50, 5]
        assert len(split.in_domain) == 21
        for rows in (split.val, split.test):
            assert len(rows) == 52
            assert class_counts(dataset, rows) == pytest.approx([41.6, 8.3, 2.1], abs=1)


def test_merged_holds_the_val_and_test_of_every_set():
    dataset = divided(collection_of([[10, 10], [4, 4], [6, 6]]))
    split = merged(dataset)
    assert (split.name, len(split.val), len(split.test)) == ("s1", 10, 10)
    assert sorted([*split.val, *split.test]) == list(range(20, 40))
    with pytest.raises(ValueError, match="do not share"):
        merged(replace(dataset, one_model=False))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("share", [0, 0.2])
def test_a_refit_has_each_photo_once_and_knows_which_are_shifted(protocol, share):
    collection = collection_of([[30, 30], [4, 4], [6, 6]])
    dataset = divided(translated(collection, share, False) if share else collection, protocol)
    assert dataset.val_is_shifted == (protocol == "holdout" and not share)
    (split,) = for_refit(dataset, "s2").splits.values()
    assert (split.name, len(split.in_domain), len(split.test)) == ("s2", 0, 0)
    assert (split.train.tolist(), split.val.tolist()) == (list(range(60)), list(range(60, 80)))


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("corrupt", [False, True])
def test_a_refit_of_a_fold_trains_on_the_held_out_originals(protocol, corrupt):
    folds = replace(held_out(collection_of([[30, 30]]).manifest, 3), corrupt=corrupt)
    dataset = divided(folds, protocol)
    assert not dataset.val_is_shifted
    split = for_refit(dataset, "fold2").splits["fold2"]
    assert (split.train.tolist(), len(split.val)) == (list(range(60)), 0)


@pytest.mark.parametrize("classes", [2, 3, 7])
@pytest.mark.parametrize("sets", [1, 2])
def test_one_training_image_and_two_shifted_of_each_class_are_enough(classes, sets):
    dataset = divided(collection_of([[1] * classes] + [[2] * classes] * sets))
    for split in dataset.splits.values():
        for rows in (split.train, split.val, split.test):
            assert class_counts(dataset, rows) == [1] * classes


def test_single_images_are_divided_within_their_own_set():
    for split in divided(collection_of([[1] * 4] * 3)).splits.values():
        assert (len(split.val), len(split.test)) == (2, 2)


def test_a_limit_keeps_small_parts_and_rare_classes_whole():
    whole = collection_of([[9000, 3000, 20], [40, 30, 2]])
    sample = limited(whole, 1000)
    train, shifted = (sample.labels[rows] for rows in sample.splits["s1"])
    assert 990 <= len(sample.manifest) <= 1000
    assert np.bincount(shifted).tolist() == [40, 30, 2]
    common, middling, rare = np.bincount(train)
    assert rare == 20
    assert 2 * middling < common < 3 * middling
    assert "of the 12,092 images" in sample.notes[0]
    assert sample.manifest == limited(whole, 1000).manifest
    assert limited(whole, 12_092) is whole
