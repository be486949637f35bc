"""`LinearSVC`'s solutions along a grid of C, for cross-validation.

liblinear takes one class and one C at a time, from nothing. Here all classes share each pass over
the features, as a matrix product, and each C starts from the solution for the one before.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.optimize import OptimizeResult, minimize
from torch import Tensor

# The penalty makes the problem 1-strongly convex, so the gradient's length bounds the distance to
# the solution. It must fall below this share of the weights' length, and the distance is far less.
TOLERANCE = 0.3
MAX_STEPS = 1000


def path(
    features: Tensor, labels: Tensor, classes: int, grid: Sequence[float]
) -> Iterator[tuple[Tensor, Tensor, bool]]:
    """For each C: weights ``(classes, D)``, biases, and whether it converged. Centres `features`."""
    problem = _Problem(features, labels, classes)
    point = np.zeros(classes * (features.shape[1] + 1))
    for c in grid:
        options = {"maxiter": MAX_STEPS, "ftol": 0, "gtol": 0}
        point = minimize(
            problem.loss, point, (c,), "L-BFGS-B", True, callback=problem.stop, options=options
        ).x
        yield *problem.model(point), problem.is_solved


class _Problem:
    """The squared hinge, one class against the rest, with a penalised bias.

    Features that are never negative have a large mean, which would slow every step. So a point
    holds each class's score at the mean in place of its bias. The solution is the same.
    """

    def __init__(self, features: Tensor, labels: Tensor, classes: int) -> None:
        self.mean = features.mean(0)
        self.centred = features.sub_(self.mean)
        self.unit = 0.2 * float(torch.linalg.vector_norm(features)) / len(features) ** 0.5 or 1.0
        self.signs = 2 * torch.nn.functional.one_hot(labels, classes).to(features).T - 1
        self.is_solved = False

    def model(self, point: np.ndarray) -> tuple[Tensor, Tensor]:
        rows = torch.from_numpy(point).to(self.mean).view(len(self.signs), -1)
        return rows[:, 1:], self.unit * rows[:, 0] - rows[:, 1:] @ self.mean

    def loss(self, point: np.ndarray, c: float) -> tuple[float, np.ndarray]:
        weight, bias = self.model(point)
        scores = torch.addmm((bias + weight @ self.mean)[:, None], weight, self.centred.T)
        slack = (1 - self.signs * scores).clamp_(min=0)
        pull = -2 * c * self.signs * slack
        by_bias = bias + pull.sum(1)
        by_weight = weight + pull @ self.centred - bias[:, None] * self.mean
        penalty = weight.double().square().sum() + bias.double().square().sum()
        steepness = (
            by_weight + by_bias[:, None] * self.mean
        ).square().sum() + by_bias.square().sum()
        self.is_solved = bool(steepness <= TOLERANCE**2 * penalty)
        gradient = torch.column_stack([self.unit * by_bias, by_weight]).double().cpu().numpy()
        return float(penalty / 2 + c * slack.double().square().sum()), gradient.ravel()

    def stop(self, intermediate_result: OptimizeResult) -> None:
        if self.is_solved:
            raise StopIteration
