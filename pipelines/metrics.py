"""The metrics. Each partitions the images into cells and combines the per-cell accuracies.

A cell is a class for `balanced`, a group for `worst_group`, and all the images for `accuracy`.
"""

from typing import Literal

import numpy as np

Metric = Literal["accuracy", "balanced", "worst_group"]


def cells_of(metric: Metric, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each image's cell, counted from 0. `groups` are the classes in a dataset without groups."""
    by = {"accuracy": np.zeros(len(labels)), "balanced": labels, "worst_group": groups}[metric]
    return np.unique(by, return_inverse=True)[1]


def combine_cells(metric: Metric, accuracies: np.ndarray) -> np.ndarray:
    """The metric, from accuracies whose last axis is the cells."""
    return accuracies.min(-1) if metric == "worst_group" else accuracies.mean(-1)


def score_of(metric: Metric, correct: np.ndarray, cells: np.ndarray) -> float:
    return float(combine_cells(metric, np.bincount(cells, correct) / np.bincount(cells)))
