from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

from pipelines import worker
from pipelines.frozen.embedding import FrozenFeatures
from pipelines.frozen.feature_cache import FeatureCache
from pipelines.images.views import evaluation_view
from pipelines.jobs import Outcome
from pipelines.models.classifier import Embedding
from pipelines.models.weights import run_weights, save_weights
from pipelines.models.zoo import build_model, load_trained, model_for
from pipelines.resources import Resources
from pipelines.storage import Location
from tests.support import training_job


def head_job(photos, folder, changes):
    """A job on a random backbone, which is enough to tell three colours apart."""
    job, dataset = training_job(photos, folder, {"image_size": 32} | changes)
    start = Location(folder) / "start.safetensors"
    save_weights(model_for(job.settings, 3).backbone(), start)
    return replace(job, start=start, features=Location(folder) / "features"), dataset


def resources_on(device):
    return Resources(gpu_share=float(device.type == "cuda"))


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "resnet18", "mobilenetv3_small_050"])
def test_the_fast_embedding_agrees_with_timm_in_float32(name, device):
    model = build_model(name, 3, 64).eval()
    options = {"img_size": 64} if name.startswith("vit") else {}
    reference = timm.create_model(name, num_classes=0, **options).eval()
    reference.load_state_dict(model.network.state_dict(), strict=False)
    images = torch.rand(4, 3, 64, 64)
    with torch.no_grad():
        expected = reference((images - model.mean) / model.std).double()
        found = Embedding(model.placed(device)).for_speed()(images.to(device)).cpu()
    assert found.dtype == torch.float32
    assert ((found - expected).norm(dim=1) / expected.norm(dim=1)).max() < 0.05


def test_the_cache_returns_rows_in_the_order_asked_from_any_files(tmp_path):
    cache, ids = (
        FeatureCache(Location(tmp_path), Resources()),
        np.array([9, 2**63 + 5, 4, 7], np.uint64),
    )
    features = np.arange(8, dtype=np.float32).reshape(4, 2)
    cache.add(ids[:2], features[:2])
    assert cache.holds(ids).tolist() == [True, True, False, False]
    cache.add(ids[1:], features[1:])
    np.testing.assert_array_equal(cache.features(ids[[3, 0, 1, 0]]), features[[3, 0, 1, 0]])


def test_embedding_stops_at_its_deadline_and_never_repeats_an_image(photos, tmp_path):
    job, dataset = head_job(photos, tmp_path, {"method": "frozen", "image_size": 224})
    features, rows = FrozenFeatures(job, dataset, Resources()), np.arange(30)
    first = features.extract(rows, seconds=0)
    assert 0 < first.done < 30
    assert features.cache.holds(features.ids[rows]).tolist() == (rows < first.done).tolist()
    assert features.extract(rows).done == 30
    assert features.extract(rows).seconds_per_image is None
    assert features.extract(rows, timed=True).seconds_per_image > 0


@pytest.mark.parametrize("changes", [{"method": "frozen"}, {"method": "lp_ft", "train.epochs": 2}])
def test_the_saved_model_repeats_the_runs_answers_on_test(photos, tmp_path, changes, device):
    job, dataset = head_job(photos, tmp_path, changes | {"source.kind": "file", "source.path": "x"})
    *_, outcome = worker.execute(job, dataset, resources_on(device))
    assert isinstance(outcome, Outcome)
    (split,) = dataset.splits.values()
    assert (outcome.predictions["test"] == dataset.collection.labels[split.test]).mean() > 0.9
    assert outcome.head.shifted_images == len(split.val)
    model = load_trained(job.settings, 3, run_weights(job.weights, job.id)).to(device)
    pixels = torch.from_numpy(job.store.pixels()[split.test]).permute(0, 3, 1, 2).to(device) / 255
    with torch.no_grad():
        answers = model(evaluation_view(job.settings)(pixels)).argmax(1).cpu().numpy()
    assert (answers == outcome.predictions["test"]).mean() > 0.97


def test_fine_tuning_starts_from_the_fitted_head(photos, tmp_path, device):
    """With a rate of almost 0, only a fitted head can already be right."""
    changes = {"method": "lp_ft", "train.epochs": 1, "train.lr": 1e-9, "train.freeze": 4}
    job, dataset = head_job(photos, tmp_path, changes | {"source.kind": "file", "source.path": "x"})
    epoch, _ = worker.execute(job, dataset, resources_on(device))
    assert epoch.score > 0.9
