"""scikit-learn's linear SVM, with C cross-validated by held-out instances."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from pipelines.probe.svm_path import path
from pipelines.settings import ProbeSettings

# liblinear's own tolerances for its two solvers. scikit-learn's default is far tighter.
DUAL_TOLERANCE, PRIMAL_TOLERANCE = 0.1, 0.01
MAX_ITERATIONS = 1000
CHUNK_ROWS = 1024
# Features, and the rows of them to use.
Block = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Svm:
    """A fitted SVM, with float32 weights ``(classes, D)``. An unseen class has a bias of -inf."""

    weight: np.ndarray
    bias: np.ndarray
    unit_length: bool
    c: float
    converged: bool
    cv_accuracy: float | None = None

    def predict(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        chunks = _chunks((features, rows), self.unit_length)
        scores = [chunk @ self.weight.T + self.bias for chunk in chunks]
        return np.concatenate(scores).argmax(1).astype(np.int32)


def fit_probe(
    blocks: Sequence[Block],
    labels: np.ndarray,
    groups: np.ndarray,
    classes: int,
    settings: ProbeSettings,
    device: torch.device | str = "cpu",
) -> Svm:
    """Fits the SVM. The first block is the training images; the others are augmented copies."""
    c, accuracy, converged = settings.c, None, True
    if settings.folds:
        c, accuracy, converged = _cross_validated(blocks, labels, groups, classes, settings, device)
    matrix = _matrix(blocks, settings.unit_length)
    svm = _fit(matrix, np.tile(labels, len(blocks)), classes, c, settings.unit_length)
    return replace(svm, converged=converged and svm.converged, cv_accuracy=accuracy)


def _cross_validated(
    blocks: Sequence[Block],
    labels: np.ndarray,
    groups: np.ndarray,
    classes: int,
    settings: ProbeSettings,
    device: torch.device | str,
) -> tuple[float, float, bool]:
    """The best C, its accuracy, and whether every fit converged."""
    (features, rows), accuracies, converged = blocks[0], [], True
    for kept, held in folds_of(labels, groups, settings.folds or 0):
        matrix = _dense([(block, own[kept]) for block, own in blocks], settings.unit_length, device)
        others = _dense([(features, rows[held])], settings.unit_length, device)
        targets = torch.from_numpy(np.tile(labels[kept], len(blocks))).to(device)
        for weight, bias, is_solved in path(matrix, targets, classes, settings.grid):
            predicted = torch.addmm(bias, others, weight.T).argmax(1).cpu().numpy()
            accuracies.append((predicted == labels[held]).mean())
            converged &= is_solved
        del matrix, others  # Free them before the next fold allocates its own.
    means = np.reshape(accuracies, (-1, len(settings.grid))).mean(0)
    return settings.grid[means.argmax()], float(means.max()), converged


def folds_of(labels: np.ndarray, groups: np.ndarray, count: int) -> list[tuple[np.ndarray, ...]]:
    """Folds that keep groups whole. A class with one group is cut into consecutive blocks instead."""
    units = groups * count
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        if not np.ptp(groups[own]):
            units[own] += np.arange(len(own)) * count // len(own)
    # scikit-learn warns of a class with fewer images than folds.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        folds = StratifiedGroupKFold(count).split(labels, labels, units)
        return [(kept, held) for kept, held in folds if len(held) and np.ptp(labels[kept])]


def _chunks(block: Block, unit_length: bool) -> Iterator[np.ndarray]:
    features, rows = block
    for start in range(0, len(rows), CHUNK_ROWS):
        chunk = np.asarray(features[rows[start : start + CHUNK_ROWS]])
        yield normalize(chunk, copy=False) if unit_length else chunk


def _dense(blocks: Sequence[Block], unit_length: bool, device: torch.device | str) -> torch.Tensor:
    matrix = torch.empty(sum(len(rows) for _, rows in blocks), blocks[0][0].shape[1], device=device)
    start = 0
    for chunk in (chunk for block in blocks for chunk in _chunks(block, unit_length)):
        matrix[start : start + len(chunk)] = torch.from_numpy(chunk)
        start += len(chunk)
    return matrix


def _matrix(blocks: Sequence[Block], unit_length: bool) -> sparse.csr_matrix:
    """The features as a sparse matrix, liblinear's own format. Most values after a ReLU are zero."""
    chunks = [sparse.csr_matrix(c) for block in blocks for c in _chunks(block, unit_length)]
    return sparse.vstack(chunks, "csr", np.float64)


def _fit(
    matrix: sparse.csr_matrix, labels: np.ndarray, classes: int, c: float, unit_length: bool
) -> Svm:
    dual = matrix.shape[0] < matrix.shape[1]
    tolerance = DUAL_TOLERANCE if dual else PRIMAL_TOLERANCE
    model = LinearSVC(C=c, dual=dual, tol=tolerance, max_iter=MAX_ITERATIONS, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(matrix, labels)
    weight = np.zeros((classes, matrix.shape[1]), np.float32)
    bias = np.full(classes, -np.inf, np.float32)
    sign = np.array([-1, 1]) if len(model.classes_) == 2 else np.ones(1)  # binary: one hyperplane
    weight[model.classes_], bias[model.classes_] = (
        sign[:, None] * model.coef_,
        sign * model.intercept_,
    )
    return Svm(weight, bias, unit_length, c, bool(model.n_iter_ < MAX_ITERATIONS))
