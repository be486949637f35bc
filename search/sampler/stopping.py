"""Stops a trial halfway if it is plainly behind.

Early epochs say almost nothing about the last one, so there is one decision, at half the schedule,
and it takes only the worst quarter.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from statistics import fmean

import numpy as np

from search.sweep import Combine
from search.sweep.objective import combined

MIN_EPOCHS = 6
MIN_PEERS = 6
MAX_PEERS = 200
SMOOTHING = 3
STOPPED_SHARE = 0.25


def halfway(epochs: int) -> int | None:
    """The epoch after which a run of this length may be stopped."""
    return (epochs + 1) // 2 if epochs >= MIN_EPOCHS else None


class StoppingRule:
    """Compares trials only on the same splits, at the same epoch of equally long schedules."""

    def __init__(self, datasets: Mapping[str, str], combine: Combine) -> None:
        self.datasets, self.combine = datasets, combine
        self.halfway_scores: dict[int, dict[tuple[str, int], float]] = defaultdict(dict)
        self.recent: deque[int] = deque(maxlen=MAX_PEERS)

    def observe(self, trial_id: int, split: str, epochs: int, scores: Sequence[float]) -> bool:
        """Takes a run's validation scores so far.

        Returns True the first time that they reach halfway.
        """
        middle = halfway(epochs)
        if not middle or len(scores) < middle or (split, epochs) in self.halfway_scores[trial_id]:
            return False
        if not self.halfway_scores[trial_id]:
            self.recent.append(trial_id)
        self.halfway_scores[trial_id][split, epochs] = fmean(scores[middle - SMOOTHING : middle])
        return True

    def is_behind(self, trial_id: int) -> bool:
        """Whether the trial is in the worst quarter. At least half of its splits must have reported."""
        own, peers = self._scores_with_peers(trial_id, self.recent)
        if 2 * len(self.halfway_scores[trial_id]) < len(self.datasets) or len(peers) < MIN_PEERS:
            return False
        return bool(own < np.quantile(list(peers.values()), STOPPED_SHARE))

    def estimate_final_score(self, trial_id: int, finals: dict[int, float]) -> float | None:
        """Estimates the score that a stopped trial would have reached.

        Its halfway score is multiplied by the ratio of final to halfway scores among the complete
        trials.
        """
        own, peers = self._scores_with_peers(trial_id, islice(reversed(finals), MAX_PEERS))
        halfway_total = sum(peers.values())
        return own * sum(finals[peer] for peer in peers) / halfway_total if halfway_total else None

    def _scores_with_peers(
        self, trial_id: int, others: Iterable[int]
    ) -> tuple[float, dict[int, float]]:
        """The halfway score of the trial on the splits it has reported, and of `others` on the same."""
        if not (own := self.halfway_scores.get(trial_id)):
            return 0, {}
        alike = (
            other for other in others if own.keys() <= self.halfway_scores.get(other, {}).keys()
        )
        ids = [trial_id, *(other for other in alike if other != trial_id)]
        by_split = {
            key[0]: np.array([self.halfway_scores[i][key] for i in ids]) for key in sorted(own)
        }
        first, *rest = combined(by_split, self.datasets, self.combine).tolist()
        return first, dict(zip(ids[1:], rest, strict=True))
