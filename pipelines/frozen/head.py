"""Fits a linear head on embeddings of training images and, optionally, of shifted photos."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from pipelines.settings.sections.head import HeadKind


@dataclass(frozen=True)
class Examples:
    """Embeddings of unit length ``(N, D)``, and their class numbers."""

    features: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "Examples":
        return Examples(self.features[rows], self.labels[rows])


@dataclass(frozen=True)
class Recipe:
    """`HeadSettings` with every value filled in."""

    kind: HeadKind
    penalty: float
    shifted_weight: float
    centre: bool


@dataclass(frozen=True)
class Head:
    weight: np.ndarray  # (classes, D)
    bias: np.ndarray

    def predict(self, features: np.ndarray) -> np.ndarray:
        return (features @ self.weight.T + self.bias).argmax(1).astype(np.int32)


def fit_head(recipe: Recipe, train: Examples, shifted: Examples, classes: int) -> Head:
    """Minimises the weighted mean loss, plus `penalty` times the squared norm of the weights.

    For logistic regression it is half that norm. Every class of `train` has the same total weight,
    and each shifted photo counts as `shifted_weight` training images.
    """
    counts = np.bincount(train.labels, minlength=classes)
    weights = len(train) / np.count_nonzero(counts) / counts[train.labels]
    features, labels = train.features, train.labels
    if recipe.shifted_weight and len(shifted):
        if recipe.centre:
            features = features + domain_offset(train, shifted)
        features = np.concatenate([features, shifted.features])
        labels = np.concatenate([labels, shifted.labels])
        weights = np.concatenate([weights, np.full(len(shifted), recipe.shifted_weight)])
    known, labels = np.unique(labels, return_inverse=True)
    fit = _ridge if recipe.kind == "ridge" else _logistic
    own_weight, own_bias = fit(features, labels, weights, recipe.penalty * weights.sum())
    # A class that only other splits have is never predicted.
    weight = np.zeros((classes, features.shape[1]), np.float32)
    bias = np.full(classes, -1e4, np.float32)
    weight[known], bias[known] = own_weight, own_bias
    return Head(weight, bias)


def domain_offset(train: Examples, shifted: Examples) -> np.ndarray:
    """The mean step from a class's training images to its shifted photos.

    The plain difference of the two means would also hold the difference in their class mix. If one
    class made up most of the shifted photos, it would move every class onto that one.
    """
    shares = np.bincount(shifted.labels, minlength=train.labels.max() + 1) / len(shifted)
    matched = shares[train.labels] / np.bincount(train.labels)[train.labels]
    return (shifted.features.mean(0) - matched @ train.features).astype(np.float32)


def _ridge(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    one_hot = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    model = Ridge(alpha=alpha).fit(features, one_hot, sample_weight=weights)
    return model.coef_, model.intercept_


def _logistic(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, alpha: float
) -> tuple[np.ndarray, np.ndarray]:
    # With one image a class, scikit-learn also suspects that the labels are a regression's.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = LogisticRegression(alpha=alpha).fit(features, labels, sample_weight=weights)
    if len(model.classes_) > 2:
        return model.coef_, model.intercept_
    halves = np.array([-0.5, 0.5])  # Two classes come as one row.
    return halves[:, None] * model.coef_, halves * model.intercept_
