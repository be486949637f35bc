import numpy as np
import pytest
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern

from search.sampler import gp


def process_and_data(function, noise, count, seed=0):
    random = np.random.default_rng(seed)
    points = random.random((count, 2))
    scores = function(points) + random.normal(0, noise, count)
    process = gp.GaussianProcess(np.ones(2), random)
    return process, gp.Observations(points, scores, random.choice([1.0, 2.0], count))


class Trend(DotProduct):
    """Over the columns after the two coordinates."""

    def __call__(self, left, right=None):
        return super().__call__(left[:, 2:], None if right is None else right[:, 2:])

    def diag(self, points):
        return super().diag(points[:, 2:])


def test_each_particle_predicts_as_scikit_learn_does():
    process, seen = process_and_data(lambda x: np.sin(4 * x[:, 0]), 0.1, 12)
    points = process.random.random((9, 2))
    posterior = process.predict(seen, points, points[:0])

    def with_trend(x):
        return np.hstack([x, x - 0.5, 2 * (x - 0.5) ** 2])

    for particle, mean, deviation in zip(
        process.particles[:3], posterior.mean, posterior.deviation, strict=False
    ):
        lengths = gp.LENGTH * np.exp(gp.LENGTH_SPREAD * particle[:2])
        noise = gp.MIN_NOISE + gp.NOISE * np.exp(gp.NOISE_SPREAD * particle[2])
        kernel = (
            Matern([*lengths, *[1e9] * 4], nu=2.5)
            + gp.TREND_VARIANCE * Trend(0, "fixed")
            + ConstantKernel(gp.LEVEL_VARIANCE)
        )
        peer = GaussianProcessRegressor(
            kernel, alpha=noise**2 * seen.noise, optimizer=None, normalize_y=True
        )
        peer.fit(with_trend(seen.points), seen.scores)
        expected, spread = peer.predict(with_trend(points), return_std=True)
        assert mean == pytest.approx(expected, abs=1e-6)
        assert deviation / spread == pytest.approx(deviation[0] / spread[0])  # Ours fits the scale.


def test_pending_points_narrow_the_posterior_and_leave_its_mean():
    process, seen = process_and_data(lambda x: x[:, 0], 0.1, 5)
    point = np.array([[1.5, 1.5]])
    before, after = process.predict(seen, point, point[:0]), process.predict(seen, point, point)
    assert after.mean == pytest.approx(before.mean)
    assert (after.deviation < before.deviation).all()


def test_it_learns_which_coordinate_matters_and_averages_out_the_noise():
    def truth(points):
        return np.sin(6 * points[:, 0])

    process, seen = process_and_data(truth, 0.3, 60)
    process.update(seen)
    mean = process.predict(seen, seen.points, seen.points[:0]).mean.mean(0)
    assert (process.particles[:, 0] < process.particles[:, 1]).all()
    assert np.std(mean - truth(seen.points)) < 0.15


def test_without_evidence_the_particles_keep_their_prior(monkeypatch):
    process, seen = process_and_data(lambda x: x[:, 0], 0.1, 5)
    monkeypatch.setattr(process, "_evidence", lambda particles, _: np.zeros(len(particles)))
    for _ in range(20):
        process.update(seen)
    assert stats.kstest(process.particles.ravel(), "norm").pvalue > 0.001
