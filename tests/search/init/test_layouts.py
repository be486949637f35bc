import pytest

from pipelines.storage import Location
from search.init.layouts import layout_of
from search.init.no_shift import with_stand_in
from search.inputs.datasets import SweepData
from search.sweep.loading import load_sweep

CLASSES = ("cup", "jug", "mug", "pot", "tin")


def write(top, *patterns, each=4, classes=CLASSES):
    for pattern in patterns:
        for label in classes:
            (folder := top / pattern.format(label)).mkdir(parents=True)
            for number in range(each):
                (folder / f"{number}.png").touch()
    return Location(top)


def dataset_at(top):
    (entry,) = layout_of(top, None, None).data
    sweep = load_sweep({"data": [with_stand_in(entry)[0]]})
    (dataset,) = SweepData(sweep, top).datasets.values()
    return dataset


def sizes(dataset):
    splits = dataset.splits.values()
    return {s.name: (len(s.train) + len(s.in_domain), len(s.val), len(s.test)) for s in splits}


@pytest.mark.parametrize(
    ("patterns", "trained"),
    [
        (["a/{}", "night/{}", "rain/{}"], 20),
        (["train/{}", "shifted/night/{}", "shifted/rain/{}"], 20),
        (["train/a/{}", "train/b/{}", "shifted/night/{}", "shifted/rain/{}"], 40),
    ],
)
def test_several_shifted_sets_share_one_model(tmp_path, patterns, trained):
    dataset = dataset_at(write(tmp_path, *patterns))
    assert dataset.one_model
    assert dataset.collection.classes == list(CLASSES)
    assert sizes(dataset) == dict.fromkeys(["night", "rain"], (trained, 10, 10))


def test_groups_within_shifted_classes_are_not_sets(tmp_path):
    dataset = dataset_at(write(tmp_path, "train/{}", "shifted/{}/night", "shifted/{}/rain"))
    assert sizes(dataset) == {"shifted": (20, 20, 20)}


@pytest.mark.parametrize("pattern", ["{}", "train/{}", "{}/images"])
def test_class_folders_hold_out_a_corrupted_fifth(tmp_path, pattern):
    top = write(tmp_path, pattern, each=20)
    if pattern.startswith("train"):
        (tmp_path / "preview.png").touch()
    (entry,) = layout_of(top, "groups", None).data
    (dataset,) = SweepData(load_sweep({"data": [with_stand_in(entry)[0]]}), top).datasets.values()
    assert sizes(dataset) == {"fold1": (80, 10, 10)}
    assert dataset.collection.manifest["corruption"].null_count == 100


@pytest.mark.parametrize("each", range(3, 9))
def test_a_few_images_of_two_classes_give_val_and_test_one_of_each(tmp_path, each):
    dataset = dataset_at(write(tmp_path, "{}", each=each, classes=CLASSES[:2]))
    assert sizes(dataset) == {"fold1": (2 * each - 4, 2, 2)}


@pytest.mark.parametrize(("groups", "held"), [(2, 1), (3, 1), (4, 2), (10, 2), (20, 4)])
def test_whole_groups_are_held_out_in_one_split(tmp_path, groups, held):
    dataset = dataset_at(write(tmp_path, *(f"{{0}}/{{0}}_{n}" for n in range(groups))))
    (split,) = dataset.splits.values()
    scored = set(dataset.collection.groups[[*split.val, *split.test]])
    assert len(scored) == held * len(CLASSES)
    assert not scored & set(dataset.collection.groups[split.train])
