"""A Gaussian process for few and noisy scores.

Six scores cannot settle which settings matter or how much is noise, and a single best fit of those
is usually overconfident. So the process averages over particles, each a draw of the length scales
and the noise, which Metropolis steps keep close to their posterior.
"""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import ThreadpoolController

# Log-normal priors, as a median and the deviation of its logarithm. A coordinate spans 0 to 1, and
# the noise is a deviation relative to that of the policies' true scores.
LENGTH, LENGTH_SPREAD = 1.0, 0.8
NOISE, NOISE_SPREAD = 0.5, 0.6
MIN_NOISE = 0.03
# A running trial is treated as observed with little noise. Otherwise the next suggestion would be
# right next to it.
PENDING_NOISE = 0.1
# The prior variance of the constant term. It is large, so that the mean score is left to the data.
LEVEL_VARIANCE = 10.0
# The prior variance of each coordinate's linear and quadratic terms, which are independent of the
# other coordinates.
TREND_VARIANCE = 1.0
MAX_PARTICLES, MIN_PARTICLES = 32, 3
# The kernel entries that one update may compute, which bounds its time at any number of scores.
UPDATE_ENTRIES = 150_000
MAX_METROPOLIS_STEPS, BURN_IN = 6, 30

# The matrices are small and the runs hold the other cores, so more threads would only wait.
_one_thread = ThreadpoolController().wrap(limits=1, user_api="blas")


@dataclass(frozen=True)
class Observations:
    points: np.ndarray  # (n, coordinates)
    scores: np.ndarray
    noise: np.ndarray  # each score's variance, where that of a complete trial is 1


@dataclass(frozen=True)
class Posterior:
    """For each particle and point, in the scores' units."""

    mean: np.ndarray
    deviation: np.ndarray


class GaussianProcess:
    """Each coordinate has its own length scale. `length_factors` multiply their prior medians."""

    def __init__(self, length_factors: np.ndarray, random: np.random.Generator) -> None:
        self.length_factors, self.random = length_factors, random
        self.particles = random.standard_normal((MAX_PARTICLES, len(length_factors) + 1))
        self.fitted = 0

    @_one_thread
    def update(self, seen: Observations) -> None:
        """Moves the particles towards the posterior, from where the last update left them."""
        count, entries = len(seen.scores), len(seen.scores) ** 2
        if count < 3:
            return
        kept = np.clip(UPDATE_ENTRIES // (4 * entries), MIN_PARTICLES, MAX_PARTICLES)
        particles = self.particles[:kept]
        sweeps = np.clip(UPDATE_ENTRIES // (kept * entries), 1, MAX_METROPOLIS_STEPS)
        sweeps = BURN_IN if count > 2 * self.fitted + 4 else sweeps
        evidence = self._evidence(particles, seen)
        for _ in range(sweeps):
            # A Crank-Nicolson step keeps the prior, so the evidence alone accepts or rejects it.
            step = self.random.choice([0.15, 0.4, 0.8], (len(particles), 1))
            moved = np.sqrt(1 - step**2) * particles + step * self.random.normal(
                size=particles.shape
            )
            gained = self._evidence(moved, seen)
            accepted = self.random.exponential(size=len(particles)) > evidence - gained
            particles = np.where(accepted[:, None], moved, particles)
            evidence = np.where(accepted, gained, evidence)
        self.particles, self.fitted = particles, count

    @_one_thread
    def predict(self, seen: Observations, points: np.ndarray, pending: np.ndarray) -> Posterior:
        """The posterior of the noise-free score at `points`.

        The `pending` points reduce its variance as if they had been observed.
        """
        count, (standard, centre, unit) = len(seen.scores), _standardised(seen.scores)
        known = np.concatenate([seen.points, pending])
        noise = np.append(seen.noise, np.full(len(pending), PENDING_NOISE))
        factor = self._factor(self.particles, known, noise)
        across = self._kernel(self.particles, known, points)
        # The factor's leading block is that of the scores alone, so one solve serves both.
        inverse = np.linalg.inv(factor)
        explained, whitened = inverse @ across, inverse[:, :count, :count] @ standard
        mean = np.einsum("pn,pnm->pm", whitened, explained[:, :count])
        prior = 1 + (self._trend(points) ** 2).sum(1)
        variance = prior - np.einsum("pnm,pnm->pm", explained, explained)
        scale = (1 + (whitened**2).sum(1, keepdims=True)) / max(count, 1)
        return Posterior(centre + unit * mean, unit * np.sqrt(scale * variance.clip(1e-12)))

    def _evidence(self, particles: np.ndarray, seen: Observations) -> np.ndarray:
        """The log likelihood, with the scores' overall scale integrated out."""
        standard = _standardised(seen.scores)[0]
        factor = self._factor(particles, seen.points, seen.noise)
        whitened = np.linalg.solve(factor, standard)
        volume = np.log(np.diagonal(factor, axis1=1, axis2=2)).sum(1)
        return -volume - len(standard) / 2 * np.log(1 + (whitened**2).sum(1))

    def _factor(self, particles: np.ndarray, points: np.ndarray, noise: np.ndarray) -> np.ndarray:
        deviation = MIN_NOISE + NOISE * np.exp(NOISE_SPREAD * particles[:, -1, None, None])
        covariance = self._kernel(particles, points, points) + deviation**2 * np.diag(noise)
        return np.linalg.cholesky(covariance)

    def _kernel(self, particles: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Matérn 5/2 about the trend, ``(particles, left, right)``."""
        trend = self._trend(left) @ self._trend(right).T
        lengths = LENGTH * self.length_factors * np.exp(LENGTH_SPREAD * particles[:, None, :-1])
        left, right = left / lengths, (right / lengths).transpose(0, 2, 1)
        squares = (left**2).sum(2, keepdims=True) + (right**2).sum(1, keepdims=True)
        distance = np.sqrt(5 * (squares - 2 * left @ right).clip(0))
        return (1 + distance + distance**2 / 3) * np.exp(-distance) + trend

    def _trend(self, points: np.ndarray) -> np.ndarray:
        """The terms of a parabola in each coordinate, scaled so that their weights are N(0, 1)."""
        terms = np.hstack(
            [(points - 0.5) / self.length_factors, 2 * ((points - 0.5) / self.length_factors) ** 2]
        )
        level = np.full((len(points), 1), LEVEL_VARIANCE**0.5)
        return np.hstack([level, TREND_VARIANCE**0.5 * terms])


def _standardised(scores: np.ndarray) -> tuple[np.ndarray, float, float]:
    centre, unit = (scores.mean(), scores.std()) if len(scores) else (0.0, 0.0)
    unit = unit if unit > 1e-9 else 1.0
    return (scores - centre) / unit, float(centre), float(unit)
