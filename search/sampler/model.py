"""Models each policy's expected score from the trials so far, and picks the next by that model."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import ndtr

from pipelines.fields import Flat
from pipelines.jobs import Status
from search.sampler.coordinates import Coordinates
from search.sampler.gp import GaussianProcess, Observations
from search.sampler.policies import Policies

# The time of a fit grows with the cube of its history, so a long search is thinned to this.
MAX_HISTORY = 150
MAX_PENDING = 50
CANDIDATES = 256
# The variance of a score estimated at half the schedule, where that of a final score is 1.
PRUNED_NOISE = 2.0


class ScoreModel:
    def __init__(self, policies: Policies, seed: int) -> None:
        self.policies, self.random = policies, np.random.default_rng(seed)
        self.coordinates = Coordinates(policies)
        self.process = GaussianProcess(self.coordinates.length_factors, self.random)
        self.all_policies = list(policies.each()) if policies.count(CANDIDATES) else None
        self.tried: list[Flat] = []
        self.points: list[np.ndarray] = []
        self.scores: list[float] = []  # NaN for a policy that diverged
        self.noise: list[float] = []

    def add(self, policy: Flat, status: Status, score: float | None) -> None:
        """Adds a trial.

        A pruned one has an estimated `score`. A failed one is ignored, as uninformative.
        """
        if score is not None or status == "diverged":
            self.tried.append(policy)
            self.points.append(self.coordinates([policy])[0])
            self.scores.append(np.nan if score is None else score)
            self.noise.append(PRUNED_NOISE if status == "pruned" else 1)

    def expected(self, policies: Sequence[Flat]) -> np.ndarray:
        """The posterior mean, which discounts a lucky run by what its neighbours scored."""
        points = self.coordinates(policies)
        return self.process.predict(self._fit()[0], points, points[:0]).mean.mean(0)

    def by_expected_improvement(self, pending: Sequence[Flat]) -> Iterator[Flat]:
        """Policies by falling expected improvement. Some of them may have been tried."""
        seen, best = self._fit()
        candidates = self.all_policies or self._candidates(best)
        points = np.concatenate([self.coordinates(candidates), seen.points])
        posterior = self.process.predict(seen, points, self.coordinates(pending[-MAX_PENDING:]))
        mean, known = np.split(posterior.mean, [len(candidates)], axis=1)
        deviation = posterior.deviation[:, : len(candidates)]
        # Measure improvement over the best posterior mean, since the best observed score is partly
        # luck.
        lead = (mean - (known.max(1, keepdims=True) if known.size else mean)) / deviation
        gain = deviation * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi))
        order = np.lexsort([self.random.random(len(candidates)), -gain.mean(0).astype(np.float32)])
        return (candidates[index] for index in order)

    def _fit(self) -> tuple[Observations, list[Flat]]:
        """Updates the Gaussian process. Returns its observations and the best-scoring policies."""
        scores = _clip_low_scores(np.array(self.scores))
        ranked = np.argsort(-scores, kind="stable")
        kept = np.arange(len(scores))
        if len(scores) > MAX_HISTORY:
            # Keep the best, the latest, and an evenly spaced sample of the explored regions.
            third = MAX_HISTORY // 3
            spread = np.linspace(0, len(scores) - third - 1, third).astype(int)
            kept = np.unique(np.concatenate([ranked[:third], kept[-third:], spread]))
        points = np.reshape(
            [self.points[i] for i in kept], (len(kept), len(self.coordinates.length_factors))
        )
        seen = Observations(points, scores[kept], np.array(self.noise)[kept])
        self.process.update(seen)
        return seen, [self.tried[index] for index in ranked[:5].tolist()]

    def _candidates(self, best: Sequence[Flat]) -> list[Flat]:
        """Candidate policies: half uniform, with extra weight on range ends, and half near the best."""
        axes, random = self.policies.axes, self.random
        positions = random.uniform(-0.15, 1.15, (CANDIDATES, len(axes)))
        for row in positions[: CANDIDATES // 2 if best else 0]:
            near, radius = best[int(random.integers(len(best)))], random.choice([0.1, 0.3])
            for index, (key, axis) in enumerate(axes.items()):
                if key in near and random.random() > 1 / (len(axes) + 1):
                    row[index] = (
                        axis.position_of(near[key]) + radius * random.normal() * axis.ordered
                    )
        return [self.policies.at(row) for row in positions.tolist()]


def _clip_low_scores(scores: np.ndarray) -> np.ndarray:
    """Caps how bad a score can be, or one collapsed run would flatten all other differences.

    A diverged policy goes below all others.
    """
    finite = scores[~np.isnan(scores)]
    if not len(finite):
        return np.zeros(len(scores))
    middle, top = np.median(finite), finite.max()
    floor = middle - 3 * (top - middle) if len(finite) > 4 and top > middle else -np.inf
    finite = finite.clip(floor)
    return np.nan_to_num(scores.clip(floor), nan=finite.min() - max(finite.std(), 0.01))
