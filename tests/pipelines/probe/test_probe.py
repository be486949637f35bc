from itertools import islice

import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from pipelines.images.views import evaluation_view
from pipelines.models.classifier import Classifier
from pipelines.models.weights import run_weights
from pipelines.models.zoo import load_trained
from pipelines.probe import svm
from pipelines.resources import Resources
from pipelines.settings import ProbeSettings
from pipelines.storage import Location
from pipelines.worker import execute
from search.engine.planner import Planner
from tests.layouts import write_rgbd
from tests.support import prepared, run_here, tiny_sweep


@pytest.fixture
def planned(tmp_path):
    entry = {"kind": "rgbd", "path": write_rgbd(tmp_path / "rgbd"), "method": "probe"}

    def plan(policy):
        inputs = prepared(tiny_sweep(entry))
        (only,) = Planner(inputs, Location(tmp_path)).plans(
            dict.fromkeys(inputs.data.splits, policy), 1, "verdict"
        )
        return only.job, inputs.data.datasets["rgbd"]

    return plan


def instances(seed, classes, count=600):
    """Features after a ReLU, of twelve instances of each class."""
    random = np.random.default_rng(seed)
    groups = random.integers(12 * classes, size=count)
    centres = random.normal(size=(classes, 40))[groups % classes] * 0.5
    features = centres + random.normal(size=(12 * classes, 40))[groups] * 0.5
    features = (features + random.normal(size=(count, 40))).clip(0).astype(np.float32)
    return features, groups % classes, groups


@pytest.mark.parametrize(("seed", "classes"), [(0, 2), (1, 5), (2, 9)])
def test_the_probe_agrees_with_scikit_learns_own_grid_search(seed, classes):
    features, labels, groups = instances(seed, classes)
    rows, folds = np.arange(len(labels)), svm.folds_of(labels, groups, 3)
    assert all(not set(groups[kept]) & set(groups[held]) for kept, held in folds)
    plain = GridSearchCV(LinearSVC(), {"C": [0.01, 0.1, 1, 10]}, cv=folds).fit(
        normalize(features), labels
    )
    ours = svm.fit_probe([(features, rows)], labels, groups, classes + 1, ProbeSettings(folds=3))
    scores = dict(zip(plain.param_grid["C"], plain.cv_results_["mean_test_score"], strict=True))
    assert ours.converged
    assert scores[ours.c] == pytest.approx(plain.best_score_, abs=0.003)
    assert ours.cv_accuracy == pytest.approx(plain.best_score_, abs=0.01)
    expected = LinearSVC(C=ours.c).fit(normalize(features), labels).predict(normalize(features))
    assert (ours.predict(features, rows) == expected).mean() > 0.99


def test_an_svm_that_did_not_converge_is_recorded(photos, tmp_path, monkeypatch):
    search = {"seeds": 1, "baselines": ["none"]}
    sweep = tiny_sweep(photos, method="probe", probe={"c": 100}, space={}, search=search)
    assert {row["converged"] for row in run_here(sweep, tmp_path / "a").rows("probes")} == {True}
    monkeypatch.setattr(svm, "MAX_ITERATIONS", 1)
    assert {row["converged"] for row in run_here(sweep, tmp_path / "b").rows("probes")} == {False}


def test_one_forward_pass_serves_every_layer_split_and_c(planned, monkeypatch):
    seen, forward = [], Classifier.forward
    monkeypatch.setattr(Classifier, "forward", lambda m, x: seen.append(len(x)) or forward(m, x))
    for layer in ("avg", "max", "stage2"):
        outcomes = list(execute(*planned({"probe.copies": 0, "probe.layer": layer}), Resources()))
        assert [(o.split, o.svm.layer) for o in outcomes] == [
            (f"trial{n}", layer) for n in (1, 2, 3)
        ]
        assert all(outcome.score == 1 and outcome.svm.cv_accuracy for outcome in outcomes)
    assert sum(count for count in seen if count > 1) == 48


def test_a_kept_probe_predicts_what_was_recorded(planned, device):
    job, dataset = planned({"prime.depth": 3, "probe.folds": 0, "probe.c": 1e-3})
    images = torch.from_numpy(job.store.pixels()).permute(0, 3, 1, 2) / 255
    for outcome in execute(job, dataset, Resources(gpu_share=float(device.type == "cuda"))):
        model = load_trained(job.settings, 3, run_weights(job.weights, job.runs[outcome.split]))
        scores = model(evaluation_view(job.settings)(images[dataset.splits[outcome.split].test]))
        assert np.array_equal(scores.argmax(1), outcome.predictions["test"])
    assert len((job.weights / "backbones").entries()) == 2  # one, and its lock


def test_the_policy_shapes_the_copies_and_nothing_without_them(planned):
    def weights(policy):
        job, dataset = planned(policy)
        next(execute(job, dataset, Resources()))
        return run_weights(job.weights, job.runs["trial1"])["probe.weight"]

    assert not torch.equal(weights({"prime.depth": 3}), weights({"prime.depth": 0}))
    plain, idle = (planned({"probe.copies": 0, "prime.depth": depth})[0] for depth in (0, 3))
    assert plain.id == idle.id


def test_a_restored_probe_keeps_the_splits_that_it_had_fitted(planned):
    job, dataset = planned({})
    before = list(islice(execute(job, dataset, Resources(checkpoint_seconds=0)), 2))
    after = list(execute(job, dataset, Resources()))
    assert [o.svm for o in after[:2]] == [o.svm for o in before]  # with the same timings
    assert np.array_equal(after[1].predictions["val"], before[1].predictions["val"])
