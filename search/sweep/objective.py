"""How the scores of several splits become one."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from search.sweep.settings import Combine


def split_weights(datasets: Mapping[str, str]) -> dict[str, float]:
    """Equal weight for each dataset, shared equally among its splits. `datasets` is by split."""
    sizes = Counter(datasets.values())
    return {split: 1 / (len(sizes) * sizes[dataset]) for split, dataset in datasets.items()}


def combined(
    scores: Mapping[str, float] | Mapping[str, np.ndarray],
    datasets: Mapping[str, str],
    combine: Combine,
) -> np.ndarray:
    """The weighted mean or the worst of `scores` by split, element by element."""
    stacked = np.array(list(scores.values()))
    if combine == "worst":
        return stacked.min(0)
    weights = split_weights({split: datasets[split] for split in scores})
    return np.tensordot(list(weights.values()), stacked, 1)
