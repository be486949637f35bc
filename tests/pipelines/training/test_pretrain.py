import pickle
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pipelines.images import store as stores
from pipelines.images.batches import epoch_order, images_of
from pipelines.images.build import prepare
from pipelines.images.decode import load
from pipelines.images.stream import Shards
from pipelines.resources import Resources
from pipelines.settings import TrainSettings
from pipelines.storage import Location
from pipelines.training.schedule import Plateau, has_ended, rate_at
from pipelines.worker import execute
from search.engine.planner import Planner
from tests.layouts import write_imagenet
from tests.support import prepared, tiny_sweep

# Saves each rank's own weights: first with its gradients left unshared, then as augtune trains.
RANK = """
import math, pickle, sys, torch
from pathlib import Path
from unittest.mock import patch
from pipelines.training import distributed
from pipelines.resources import Resources
from pipelines.worker import execute

folder, rank = Path(sys.argv[1]), int(sys.argv[2])
torch.distributed.init_process_group("gloo", f"file://{folder}/group", world_size=2, rank=rank)
job, dataset = pickle.loads((folder / "job").read_bytes())
for name, wrap in (("unshared", lambda model: model), ("shared", distributed.data_parallel)):
    if rank == 0 and job.target.exists():
        job.target.remove()
    with patch.object(distributed, "data_parallel", side_effect=wrap) as spy:
        *epochs, outcome = execute(job, dataset, Resources(checkpoint_seconds=math.inf))
    (model,) = spy.call_args.args
    torch.save(model.state_dict(), folder / f"{name}{rank}.pt")
torch.distributed.destroy_process_group()
print([(epoch.loss, epoch.score) for epoch in epochs], outcome.status)
"""


@pytest.fixture
def planned(photos, tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "SHARD_ROWS", 4)
    data = write_imagenet(tmp_path / "imagenet", each=20)

    def plan(**source):
        source = {
            "kind": "pretrain",
            "data": data,
            "train": {"epochs": 4, "batch_size": 8},
        } | source
        inputs = prepared(tiny_sweep(photos, source=source))
        (only,) = Planner(inputs, Location(tmp_path)).plans({"shifted": {}}, 1, "verdict")
        return only.pretraining, inputs.data.source_datasets[only.pretraining.dataset]

    return plan


def test_shards_give_each_row_its_picture_and_are_read_once_an_epoch(planned, monkeypatch):
    reads, read = [], Shards._read
    monkeypatch.setattr(Shards, "_read", lambda self, n: reads.append(n) or read(self, n))
    job, dataset = planned(store="encoded")
    images, random = (
        images_of(job.store, torch.device("cpu"), Resources()),
        np.random.default_rng(0),
    )
    rows, examples = np.arange(120), dataset.collection.manifest.to_pylist()
    order = images.in_reading_order(
        epoch_order(dataset.collection.labels, 8, False, random), rows, random
    )
    streamed = torch.cat(list(images.batches(torch.from_numpy(order)))).permute(0, 2, 3, 1) * 255
    expected = np.array([load(examples[row], job.store.preprocessing) for row in order.ravel()])
    assert sorted(order.ravel()) == list(rows)
    assert np.abs(streamed.numpy() - expected).mean((1, 2, 3)).max() < 6  # JPEG's loss on noise
    assert sorted(reads) == list(range(30))


def test_a_killed_build_keeps_its_shards(planned):
    job, dataset = planned(store="encoded")
    store, digests = job.store, job.store.digests()
    store.index.remove(), store.shard(7).remove()
    states = [store.shard(number).state() for number in range(7)]
    prepare(store, dataset.collection.manifest, lambda _: None, map)
    assert [store.shard(number).state() for number in range(7)] == states
    assert store.shard(7).exists()
    assert np.array_equal(store.digests(), digests)


def test_a_streamed_pretraining_learns_and_resumes_exactly(planned):
    train = {"epochs": 5, "batch_size": 8, "schedule": "plateau", "patience": 1, "lr": 0.05}
    job, dataset = planned(store="encoded", epsilon=0.5, zoom={"max": 2}, train=train)
    *_, outcome = execute(job, dataset, Resources(node_cache_bytes=10**6))
    expected = {key: value.clone() for key, value in load_file(job.target).items()}
    job.target.remove()
    list(islice(execute(job, dataset, Resources(checkpoint_seconds=0)), 3))
    list(execute(job, dataset, Resources()))
    assert outcome.score == 1
    torch.testing.assert_close(load_file(job.target), expected, rtol=0, atol=0)


def test_each_crop_variant_margin_and_zoom_is_another_source_model(planned):
    changes = [{}, {"margin": 0}, {"crops": "clean"}, {"crops": "baseline"}, {"zoom": {"max": 2}}]
    ids = [planned(**change)[0].id for change in changes]
    assert len(set(ids)) == len(changes)
    assert planned(crops="baseline", margin=1)[0].id == ids[3]


@pytest.mark.parametrize(
    ("settings", "losses", "rates"),
    [
        ({"drops": 1}, [3, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 0], [0.01] * 6 + [0.01 / 3] * 5),
        (
            {"patience": 1, "divisor": 10, "drops": 2},
            [3, 2, 4, 1, 2, 2, 0],
            [0.01] * 3 + [1e-3] * 2 + [1e-4],
        ),
    ],
    ids=["alexnet", "inception"],
)
def test_the_papers_schedules(settings, losses, rates):
    train, plateau, used = TrainSettings(lr=0.01, schedule="plateau", **settings), Plateau(), []
    while not has_ended(train, len(used), plateau):
        used.append(rate_at(train, len(used), plateau))
        plateau.update(losses[len(used) - 1], train)
    assert used == pytest.approx(rates)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_ranks_train_one_model(planned, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    job, dataset = planned(epsilon=0.5)
    (tmp_path / "job").write_bytes(pickle.dumps((job, dataset)))
    commands = [[sys.executable, "-Werror::FutureWarning", "-c", RANK, tmp_path, r] for r in "01"]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    first, second = (rank.communicate(timeout=300)[0].splitlines()[-1] for rank in ranks)
    assert first == second
    assert first.endswith("1.0)] complete")
    shared, unshared = (
        [torch.load(tmp_path / f"{name}{rank}.pt", weights_only=True) for rank in "01"]
        for name in ("shared", "unshared")
    )
    torch.testing.assert_close(*shared, rtol=0, atol=0)
    assert all(torch.equal(value, shared[1][key]) for key, value in load_file(job.target).items())
    with pytest.raises(AssertionError, match="not equal"):  # The comparison does notice drift.
        torch.testing.assert_close(*unshared, rtol=0, atol=0)
