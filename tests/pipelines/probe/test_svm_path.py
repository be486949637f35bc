import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC

from pipelines.probe import svm_path

GRID = [0.01, 0.1, 1, 10]


def problem(seed):
    """Features as after a ReLU, of any length, with classes of unequal size."""
    random = np.random.default_rng(seed)
    classes, width = random.integers(3, 8), random.choice([10, 300])
    labels = np.append(np.arange(classes), random.geometric(0.4, 150) % classes)
    features = random.normal(size=(classes, width))[labels] + random.normal(
        1, 2, (len(labels), width)
    )
    features = features.clip(0) * random.choice([0.3, 1, 3]) / width**0.5
    return features.astype(np.float32), labels, classes


@pytest.mark.parametrize("seed", range(6))
def test_each_solution_is_liblinears_within_the_tolerance(seed, device, monkeypatch):
    monkeypatch.setattr(svm_path, "TOLERANCE", 0.03)
    features, labels, classes = problem(seed)
    tensors = (torch.tensor(values, device=device) for values in (features, labels))
    for c, (weight, bias, solved) in zip(GRID, svm_path.path(*tensors, classes, GRID), strict=True):
        exact = LinearSVC(C=c, dual=False, tol=1e-8).fit(features.astype(float), labels)
        expected = np.column_stack([exact.coef_, exact.intercept_])
        found = torch.column_stack([weight, bias]).cpu().numpy()
        assert solved
        assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)


def test_too_few_steps_are_not_called_converged(monkeypatch):
    monkeypatch.setattr(svm_path, "MAX_STEPS", 1)
    features, labels, classes = problem(0)
    ((*_, solved),) = svm_path.path(torch.tensor(features), torch.tensor(labels), classes, [10])
    assert not solved
