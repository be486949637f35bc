"""The metrics. Each partitions the images into cells and combines the per-cell accuracies.

A cell is a class for `balanced`, a group for `worst_group`, and all the images for `accuracy`.
"""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

Metric = Literal["accuracy", "balanced", "worst_group"]
# A normal variable is this many standard deviations above its mean 5% of the time.
ONE_SIDED_95 = 1.645


def cells_of(metric: Metric, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each image's cell, counted from 0. `groups` are the classes in a dataset without groups."""
    by = {"accuracy": np.zeros(len(labels)), "balanced": labels, "worst_group": groups}[metric]
    return np.unique(by, return_inverse=True)[1]


def combine_cells(metric: Metric, accuracies: np.ndarray) -> np.ndarray:
    """The metric, from accuracies whose last axis is the cells."""
    return accuracies.min(-1) if metric == "worst_group" else accuracies.mean(-1)


def score_of(metric: Metric, correct: np.ndarray, cells: np.ndarray) -> float:
    return float(combine_cells(metric, np.bincount(cells, correct) / np.bincount(cells)))


def is_clear_gain(score: float, other: float, images: int) -> bool:
    """Whether `score` is above `other` by more than the noise of `images` shared images.

    The share of the images on which two models disagree lies between the difference and the sum of
    their error rates. This takes the midpoint, which is the larger error rate.
    """
    return score - other > ONE_SIDED_95 * math.sqrt((1 - min(score, other)) / images)


def first_unbeaten(scores: Sequence[float], images: int) -> int:
    """The place of the first score that no other is clearly above: ties go to the earlier one."""
    best = max(scores)
    return next(at for at, score in enumerate(scores) if not is_clear_gain(best, score, images))
