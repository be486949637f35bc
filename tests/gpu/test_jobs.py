"""Whole jobs, as a worker runs them."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from pipelines.images.store import ImageStore
from pipelines.images.views import evaluation_view
from pipelines.jobs import Pretraining
from pipelines.models.weights import run_weights
from pipelines.models.zoo import load_trained
from pipelines.resources import Resources
from pipelines.storage import Location
from pipelines.worker import execute
from tests.support import build_store_here, training_job

SHARED = {"image_size": 16, "prime.depth": 2, "zoom.max": 1.5}
METHODS = {
    "finetune": SHARED | {"train.epochs": 8, "train.batch_size": 16},
    "probe": SHARED | {"method": "probe", "probe.folds": 0},
    "probe_with_grid": SHARED | {"method": "probe", "probe.folds": 3},
}


@pytest.fixture
def resources(device):
    return Resources(gpu_share=float(device.type == "cuda"))


def test_learns_an_easy_task(photos, tmp_path, resources):
    *epochs, outcome = execute(*training_job(photos, tmp_path, METHODS["finetune"]), resources)
    assert outcome.score == epochs[-1].score > 0.95
    assert epochs[-1].loss < epochs[0].loss / 2
    assert set(outcome.predictions) == {"in_domain", "val", "test"}


@pytest.mark.parametrize("method", METHODS)
def test_saved_weights_predict_the_same_on_the_cpu(method, photos, tmp_path, resources):
    job, dataset = training_job(photos, tmp_path, METHODS[method])
    *_, outcome = execute(job, dataset, resources)
    model = load_trained(job.settings, 3, run_weights(job.weights, job.id))
    images = torch.from_numpy(job.store.pixels()).permute(0, 3, 1, 2) / 255
    scores = model(evaluation_view(job.settings)(images[dataset.splits[outcome.split].test]))
    assert outcome.score > 0.9
    assert np.array_equal(scores.argmax(1), outcome.predictions["test"])


def test_a_job_resumes_from_its_checkpoint(photos, tmp_path, resources):
    job, dataset = training_job(photos, tmp_path, METHODS["finetune"], protocol="paper")
    before = list(islice(execute(job, dataset, replace(resources, checkpoint_seconds=0)), 3))
    *epochs, outcome = execute(job, dataset, resources)
    assert epochs[:3] == before
    assert outcome.score == max(epoch.score for epoch in epochs) > 0.95


def test_a_loss_that_is_not_finite_is_diverged(photos, tmp_path, resources):
    job, dataset = training_job(photos, tmp_path, METHODS["finetune"] | {"train.lr": 1e30})
    *_, outcome = execute(job, dataset, resources)
    assert outcome.status == "diverged"


def test_adversarial_pretraining_learns_from_shards(photos, tmp_path, resources):
    job, dataset = training_job(photos, tmp_path, METHODS["finetune"])
    folder, manifest = Location(tmp_path), dataset.collection.manifest
    store = ImageStore.of(manifest, job.settings.preprocessing, folder, "encoded")
    build_store_here(store, dataset)
    target = folder / "source.safetensors"
    job = Pretraining(
        "source", job.settings, 1, job.dataset, store, None, job.checkpoint, 1, target
    )
    *_, outcome = execute(job, dataset, resources)
    assert outcome.score > 0.95
    assert all(value.isfinite().all() for value in load_file(target).values())
