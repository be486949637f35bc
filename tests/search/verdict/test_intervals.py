"""The statistics, on simulated results whose truth is known."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from search.verdict.intervals import Estimator, Sample
from search.verdict.judge import difference
from tests.benchmarks.intervals import KINDS, METRICS, World, measure, pooled, sample_for

REPEATS = 1000
WORLDS = {
    "few clusters": {"clusters": 6, "by_cluster": 1.0, "by_seed": 0.1, "seeds": 3},
    "video frames": {"clusters": 20, "by_cluster": 1.5, "by_seed": 0.15, "seeds": 3},
    "lucky seeds": {"clusters": 60, "by_cluster": 0.2, "by_seed": 0.6, "seeds": 3},
    "two seeds": {"clusters": 30, "by_cluster": 0.8, "by_seed": 0.3, "seeds": 2},
}


def sample(labels, clusters, dataset="d", base=None):
    images = np.arange(len(labels))
    return Sample(dataset, images, labels, labels, clusters, images >= 0, base)


def simulate(random, skills, clusters, by_cluster, by_seed, seeds):
    """A probit model: the policies share half of a cluster's difficulty."""
    members = np.repeat(np.arange(clusters), random.integers(5, 30, clusters))
    estimator = Estimator({"s": sample(members % 2, members)}, "accuracy", "mean")
    shared, scored = random.normal(size=(REPEATS, 1, clusters)), []
    for skill in skills:
        ease = by_cluster * (shared + random.normal(size=shared.shape))[..., members] / np.sqrt(2)
        luck = by_seed * random.normal(size=(REPEATS, seeds, 1))
        luck = luck + random.normal(size=(REPEATS, seeds, len(members)))
        scored.append(estimator.scored({"s": skill + ease + luck > 0}))
    truth = special.ndtr(np.array(skills) / np.sqrt(1 + by_cluster**2 + by_seed**2))
    return estimator, scored, truth


def coverage(bounds, truth):
    return np.mean((bounds.low <= truth) & (truth <= bounds.high))


@pytest.mark.parametrize("world", WORLDS)
def test_intervals_allow_for_uneven_clusters_and_lucky_seeds(world):
    """Seeds here differ by up to 17 points, where Student's interval itself covers only 92%."""
    random = np.random.default_rng(0)
    estimator, (a, equal, worse), truth = simulate(random, [0.8, 0.8, 0.3], **WORLDS[world])
    assert coverage(estimator.score(a), truth[0]) >= 0.9
    assert coverage(estimator.difference(a, worse), truth[0] - truth[2]) >= 0.9
    assert np.mean(estimator.difference(a, equal).low > 0) <= 0.05


def test_a_clearly_better_policy_usually_beats():
    estimator, (a, b), _ = simulate(np.random.default_rng(2), [0.8, 0.3], 40, 0.5, 0.05, 3)
    assert np.mean(estimator.difference(a, b).low > 0) >= 0.85


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("classes", "images"), [(2, 2), (2, 7), (10, 7), (5, 15)])
def test_the_benchmarks_targets_hold_on_the_products_own_split(classes, images, kind):
    """One split with seeds that agree, as a probe's do, and two with seeds that differ."""
    worlds = World(classes, images, kind), World(classes, images, kind, 2, True, tied=True)
    rows = pd.DataFrame([row for world in worlds for row in measure(world, 400)])
    found = pooled(rows, ["metric", "combine"])
    assert found["false wins"].max() <= 0.05
    assert found[["score coverage", "gain coverage"]].min(axis=None) >= 0.92
    if images >= 15:
        means = found.query("metric != 'worst_group' and combine == 'mean'")
        assert means[["score width", "gain width"]].max(axis=None) <= 1.3


@pytest.mark.parametrize("metric", ["accuracy", "balanced"])
@pytest.mark.parametrize("images", [15, 200])
def test_classes_of_unlike_difficulty_do_not_widen_an_interval(metric, images):
    own, chances = sample_for(10, images, False), np.tile([0.15, 0.9], 5)
    sizes = np.bincount(own.labels[own.reported])
    shares = sizes / sizes.sum() if metric == "accuracy" else np.full(10, 0.1)
    true_width = 2 * 1.96 * np.sqrt((shares**2 * chances * (1 - chances) / sizes).sum())
    right = np.random.default_rng(3).random((300, 1, len(own.labels))) < chances[own.labels]
    estimator = Estimator({"s": own}, metric, "mean")
    bounds = estimator.score(estimator.scored({"s": right}))
    assert coverage(bounds, shares @ chances) >= 0.92
    assert np.mean(bounds.high - bounds.low) <= 1.3 * true_width


@pytest.mark.parametrize("images", [7, 50])
def test_having_fewer_classes_at_the_same_worst_accuracy_is_no_win(images):
    """The lowest of 20 noisy accuracies lies far below the lowest of one."""
    own, random = sample_for(20, images, False), np.random.default_rng(4)
    estimator = Estimator({"s": own}, "worst_group", "mean")
    one, every = (
        estimator.scored({"s": random.random((300, 1, len(own.labels))) < chances})
        for chances in (np.where(own.labels == 0, 0.6, 0.95), 0.6)
    )
    gap = estimator.difference(one, every)
    assert gap.estimate.mean() > 0.08
    assert np.mean(gap.low > 0) <= 0.05


def test_one_class_that_is_clearly_the_worst_gets_its_own_interval():
    own, random = sample_for(10, 200, False), np.random.default_rng(5)
    right, other = random.random((2, 300, 1, len(own.labels))) < np.where(own.labels, 0.9, 0.5)
    estimator = Estimator({"s": own}, "worst_group", "mean")
    bounds = estimator.score(estimator.scored({"s": right}))
    assert coverage(bounds, 0.5) >= 0.92
    assert np.mean(bounds.high - bounds.low) <= 1.3 * 2 * 1.96 * np.sqrt(0.25 / 200)
    gap = estimator.difference(*(estimator.scored({"s": each}) for each in (right, other)))
    assert coverage(gap, 0) >= 0.92
    assert np.mean(gap.high - gap.low) <= 1.3 * 2 * 1.96 * np.sqrt(0.5 / 200)


def test_independent_images_give_the_binomial_interval():
    images = np.arange(2000)
    estimator = Estimator({"s": sample(images % 2, images)}, "accuracy", "mean")
    for right in (1400, 2000):
        bounds = estimator.score(estimator.scored({"s": np.tile(images < right, (3, 1))}))
        expected = stats.binomtest(right, 2000).proportion_ci(method="wilson")
        assert bounds.interval == pytest.approx(tuple(expected), abs=0.0002)


def test_the_variance_is_that_of_a_stratified_sample_of_clusters():
    random, members = np.random.default_rng(6), np.repeat(np.arange(60), 8)
    right = random.random(len(members)) < random.beta(1, 1, 60)[members]
    estimator = Estimator({"s": sample(members // 20, members)}, "accuracy", "mean")
    (moments,) = estimator.scored({"s": right[None]}).moments
    by_class = right.reshape(3, 20, 8).mean(2).var(1, ddof=1) / 20
    assert moments.variance.item() == pytest.approx(by_class.sum() / 9)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("count", [2, 4, 10, 100])
def test_policies_that_agree_on_every_image_may_still_differ_on_others(metric, count):
    images = np.arange(count)
    estimator = Estimator({"s": sample(images % 2, images)}, metric, "mean")
    unseen = stats.binomtest(0, count).proportion_ci().high
    for right in (images >= 0, images < 0, images % 2 == 0):
        scored = estimator.scored({"s": np.tile(right, (3, 1))})
        low, high = estimator.difference(scored, scored).interval
        assert min(-low, high) >= unseen - 1e-9


@pytest.mark.parametrize(("count", "wins"), [(4, False), (5, False), (6, True)])
def test_winning_every_image_needs_as_many_as_the_sign_test(count, wins):
    images = np.arange(count)
    estimator = Estimator({"s": sample(images % 2, images)}, "accuracy", "mean")
    a, b = (estimator.scored({"s": np.full((3, count), right)}) for right in (True, False))
    assert (stats.binomtest(count, count).pvalue < 0.05) == wins
    assert difference(estimator, a, b).beats == wins
    assert (estimator.resolution().difference < 1) == wins


def test_the_resolution_is_the_smallest_gain_that_wins():
    images = np.arange(1000)
    estimator = Estimator({"s": sample(images % 2, images)}, "accuracy", "mean")

    def beats(gain):
        """The two differ on a fifth of the images."""
        ahead = 100 + round(500 * gain)
        answers = (images < ahead, (ahead <= images) & (images < 200))
        scored = (estimator.scored({"s": np.tile(own, (2, 1))}) for own in answers)
        return difference(estimator, *scored).beats

    smallest = estimator.resolution().difference
    assert beats(1.1 * smallest)
    assert not beats(0.9 * smallest)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("right", [7, 20])
def test_splits_and_variants_that_share_images_are_not_counted_twice(metric, right):
    members = np.repeat(np.arange(20), 10)

    def width(*origins):
        samples = {str(at): sample(members % 2, members, *own) for at, own in enumerate(origins)}
        estimator = Estimator(samples, metric, "mean")
        scored = estimator.scored(dict.fromkeys(samples, np.tile(members < right, (3, 1))))
        return np.ptp(estimator.score(scored).interval)

    once = width(("d", "d"))
    assert width(("d", "d"), ("d", "d")) == pytest.approx(once)
    assert width(("d", "d"), ("d tr10", "d")) == pytest.approx(once)
    assert width(("d", "d"), ("other", "other")) < 0.9 * once


def test_any_ragged_dataset_gets_the_metric_inside_an_interval_with_width():
    """Val may have classes and groups that test lacks, and a class may have one image."""
    random = np.random.default_rng(7)
    for _, metric, combine in itertools.product(range(8), METRICS, ("mean", "worst")):
        count, seeds = random.integers(3, 30), random.integers(1, 4)
        labels, groups = random.integers(5, size=(2, count))
        clusters = [groups, np.arange(count) // 3, labels, 0 * labels][random.integers(4)]
        reported = np.arange(count) < random.integers(1, count + 1)
        own = Sample("d", np.arange(count), labels, groups, clusters, reported)
        samples = {"a": own, "b": replace(own, dataset="e")}
        estimator = Estimator(samples, metric, combine)
        answers = random.random((2, 2, seeds, count)) < random.choice([0, 0.5, 0.9, 1])
        a, b = (estimator.scored(dict(zip(samples, each, strict=True))) for each in answers)
        cells = {"accuracy": 0 * labels, "balanced": labels, "worst_group": groups}[metric]
        table = pd.DataFrame(answers[0].reshape(-1, count).T[reported]).groupby(cells[reported])
        scores = table.mean().agg("min" if metric == "worst_group" else "mean")
        scores = scores.to_numpy().reshape(2, seeds)
        expected = scores.min(0) if combine == "worst" else scores
        assert estimator.score(a).estimate == pytest.approx(expected.mean())
        for bounds in (estimator.score(a), estimator.difference(a, b)):
            assert -1 <= bounds.low <= bounds.estimate <= bounds.high <= 1
            assert bounds.high - bounds.low > 0.03
        assert 0 < estimator.resolution().difference <= 1
