"""`LinearSVC`'s solutions along a grid of C, for cross-validation.

liblinear solves each class and each C from scratch. Here all classes share each pass over the
features, as a matrix product, and each C is warm-started from the previous solution.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy.optimize import OptimizeResult, minimize
from torch import Tensor

# The penalty makes the problem 1-strongly convex, so the gradient norm bounds the distance to the
# optimum. It must fall below this fraction of the weights' norm; the actual distance is far
# smaller.
TOLERANCE = 0.3
MAX_STEPS = 1000


def path(
    features: Tensor, labels: Tensor, classes: int, grid: Sequence[float]
) -> Iterator[tuple[Tensor, Tensor, bool]]:
    """Yields weights ``(classes, D)``, biases and a convergence flag for each C.

    Centres `features` in place.
    """
    problem = _Problem(features, labels, classes)
    point = np.zeros(classes * (features.shape[1] + 1))
    for c in grid:
        options = {"maxiter": MAX_STEPS, "ftol": 0, "gtol": 0}
        point = minimize(
            problem.loss, point, (c,), "L-BFGS-B", True, callback=problem.stop, options=options
        ).x
        yield *problem.model(point), problem.is_solved


class _Problem:
    """One-vs-rest squared hinge loss, with a regularised bias.

    Non-negative features have a large mean, which would slow convergence. So the optimiser's
    variables hold each class's score at the mean feature vector in place of its bias. The solution
    is the same.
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
        score_gradient = -2 * c * self.signs * slack
        bias_gradient = bias + score_gradient.sum(1)
        weight_gradient = weight + score_gradient @ self.centred - bias[:, None] * self.mean
        penalty = weight.double().square().sum() + bias.double().square().sum()
        squared_gradient_norm = (
            weight_gradient + bias_gradient[:, None] * self.mean
        ).square().sum() + bias_gradient.square().sum()
        self.is_solved = bool(squared_gradient_norm <= TOLERANCE**2 * penalty)
        gradient = (
            torch.column_stack([self.unit * bias_gradient, weight_gradient]).double().cpu().numpy()
        )
        return float(penalty / 2 + c * slack.double().square().sum()), gradient.ravel()

    def stop(self, intermediate_result: OptimizeResult) -> None:
        if self.is_solved:
            raise StopIteration
