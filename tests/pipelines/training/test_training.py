import io
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import balanced_accuracy_score

from pipelines.images.batches import Images, epoch_order
from pipelines.metrics import cells_of, score_of
from pipelines.resources import Resources
from pipelines.storage import Location
from pipelines.training import trainer as training
from pipelines.training.loop import starting_model, trainer_for
from pipelines.training.trainer import Trainer
from pipelines.worker import execute
from search.engine.planner import Planner
from tests.devices import OneDevice
from tests.support import prepared, tiny_sweep

POLICY = {"prime.depth": 2, "zoom.max": 1.5}


@pytest.fixture
def planned(photos, tmp_path):
    def plan(policy=POLICY, seed=1, trial_id=None, **changes):
        inputs = prepared(tiny_sweep(photos, **changes))
        (only,) = Planner(inputs, Location(tmp_path)).plans(
            {"shifted": policy}, seed, "verdict" if trial_id is None else "search", trial_id
        )
        return only.job, inputs.data.datasets["shifted"]

    return plan


def weights_of(job):
    return load_file(job.weights / f"{job.id}.safetensors")


def test_a_search_run_never_looks_at_test(planned):
    *_, outcome = execute(*planned(trial_id=0), Resources())
    assert set(outcome.predictions) == {"in_domain", "val"}


def test_the_same_seed_gives_the_same_run(planned):
    def losses(seed):
        return [epoch.loss for epoch in list(execute(*planned(seed=seed), Resources()))[:-1]]

    assert losses(1) == losses(1) != losses(2)


@pytest.mark.parametrize("protocol", ["holdout", "paper"])
def test_a_restored_run_ends_as_an_unbroken_one(planned, protocol):
    job, dataset = planned(train={"epochs": 5, "batch_size": 16}, protocol=protocol)
    *whole, ending = execute(job, dataset, Resources())
    expected = {key: value.clone() for key, value in weights_of(job).items()}
    before = list(islice(execute(job, dataset, Resources(checkpoint_seconds=0)), 3))
    *resumed, outcome = execute(job, dataset, Resources())
    assert resumed[:3] == before  # The same timings: these were not trained again.
    assert [e.loss for e in resumed] == [e.loss for e in whole]
    assert (outcome.score, outcome.epoch) == (ending.score, ending.epoch)
    assert all(torch.equal(value, expected[key]) for key, value in weights_of(job).items())


@pytest.mark.parametrize("protocol", ["holdout", "paper"])
def test_val_is_predicted_again_only_after_a_checkpoint(planned, protocol, monkeypatch):
    job, dataset = planned(train={"epochs": 3, "batch_size": 16}, protocol=protocol, trial_id=0)
    val, logits, passes = dataset.splits["shifted"].val, Trainer.logits, []

    def counted(trainer, rows):
        passes.append(np.array_equal(rows, val))
        return logits(trainer, rows)

    monkeypatch.setattr(Trainer, "logits", counted)
    *_, unbroken = execute(job, dataset, Resources(checkpoint_seconds=0))
    assert sum(passes) == 3
    *_, restored = execute(job, dataset, Resources())
    assert sum(passes) == 4
    assert np.array_equal(restored.predictions["val"], unbroken.predictions["val"])


def test_the_papers_protocol_keeps_the_best_epoch(planned):
    job, dataset = planned(train={"epochs": 6, "batch_size": 16}, protocol="paper")
    *epochs, outcome = execute(job, dataset, Resources())
    scores, labels = [e.score for e in epochs], dataset.collection.labels
    assert outcome.epoch == np.argmax(scores) + 1 < 6
    assert (outcome.predictions["val"] == labels[dataset.splits["shifted"].val]).mean() == max(
        scores
    )


def test_a_loss_that_is_not_finite_is_diverged(planned):
    *_, outcome = execute(*planned(POLICY | {"train.lr": 1e30}), Resources())
    assert (outcome.status, outcome.score) == ("diverged", None)


@pytest.fixture
def trainer_with(planned, monkeypatch):
    """Makes trainers that scale their loss as a device of the given half precision would.

    The arithmetic stays in float32, where scaling by a power of two changes no result.
    """
    job, dataset = planned()
    monkeypatch.setattr(training, "autocast", lambda device: nullcontext())

    def make(half):
        monkeypatch.setattr(training, "half_precision", lambda device: half)
        trainer = trainer_for(job, dataset, dataset.splits["shifted"], Resources())
        assert trainer.scaler.is_enabled() == (half == torch.float16)
        return trainer

    return make


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("restored", [False, True], ids=["new", "restored"])
def test_an_overflowing_first_epoch_is_skipped_whole(trainer_with, restored, monkeypatch):
    plain, scaled = trainer_with(None), trainer_with(torch.float16)
    if restored:
        scaled.restore(through_a_file(plain.state()))
    first = next(scaled.model.parameters())
    overflow = first.register_hook(lambda gradient: gradient + torch.inf)
    with monkeypatch.context() as patch:  # Uninitialised memory can hold anything.
        patch.setattr(torch, "empty_like", lambda like: torch.full_like(like, torch.nan))
        scaled.train_epoch()
    overflow.remove()
    assert scaled.scaler.get_scale() < 2**16
    plain.epoch = scaled.epoch
    plain.train_epoch(), scaled.train_epoch()
    torch.testing.assert_close([*scaled.model.parameters()], [*plain.model.parameters()])


@pytest.mark.parametrize("after", [None, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("before", [None, torch.bfloat16, torch.float16], ids=str)
def test_a_checkpoint_resumes_in_any_precision(trainer_with, before, after):
    unbroken, resumed = trainer_with(before), trainer_with(after)
    unbroken.train_epoch()
    resumed.restore(through_a_file(unbroken.state()))
    unbroken.train_epoch(), resumed.train_epoch()
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict())
    if before == after:
        assert resumed.scaler.state_dict() == unbroken.scaler.state_dict()


@pytest.mark.parametrize("room", [0, 1e9], ids=["streamed", "resident"])
def test_an_epoch_never_waits_for_the_device_or_mixes_devices(planned, room):
    """A meta tensor has no values, so reading one, as a synchronisation would, raises."""
    job, dataset = planned()
    images = Images.place(job.store.pixels(), torch.device("meta"), room)
    rows, labels = dataset.splits["shifted"].train, dataset.collection.labels
    trainer = Trainer(
        starting_model(job, 3, Resources()), images, labels, rows, job.settings, 0, radius=0.5
    )
    assert images.pixels.is_meta == bool(room)
    with OneDevice():
        assert trainer.train_epoch().is_meta
        assert trainer.logits(rows).shape == (len(rows), 3)


def test_frozen_stages_keep_their_weights_and_statistics(planned, tmp_path):
    first, dataset = planned()
    list(execute(first, dataset, Resources()))
    start = weights_of(first)
    file = str(first.weights / f"{first.id}.safetensors")
    job, dataset = planned(POLICY | {"train.freeze": 2}, source={"kind": "file", "path": file})
    list(execute(replace(job, seed=5), dataset, Resources()))
    for key, value in weights_of(job).items():
        if key.startswith("network.") and "num_batches" not in key:
            assert torch.equal(value, start[key]) == (key.split(".")[1] in ("stage1", "stage2")), (
                key
            )


@pytest.mark.parametrize("seed", range(5))
def test_balanced_epochs_give_each_class_an_equal_share(seed):
    random = np.random.default_rng(seed)
    labels = random.choice([0, 2, 3], 500, p=[0.8, 0.15, 0.05])
    order = epoch_order(labels, 32, True, random)
    assert order.shape == (16, 32)
    assert np.ptp(np.bincount(labels[order].ravel())[[0, 2, 3]]) <= 2
    assert len(np.unique(epoch_order(labels, 50, False, random))) == 500


def test_metrics_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    labels, predicted, groups = random.choice([0, 1, 4], (3, 300), p=[0.7, 0.2, 0.1])
    correct = labels == predicted

    def score(metric):
        return score_of(metric, correct, cells_of(metric, labels, groups))

    assert score("accuracy") == pytest.approx(correct.mean())
    assert score("balanced") == pytest.approx(balanced_accuracy_score(labels, predicted))
    assert score("worst_group") == pytest.approx(
        min(correct[groups == g].mean() for g in (0, 1, 4))
    )


def test_training_imports_neither_ray_nor_search():
    code = "import sys, pipelines.worker; assert not {'ray', 'search'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
