"""95% confidence intervals that account for variation over seeds and over clustered images.

A cluster is a set of correlated images, such as the frames of one video. An accuracy gets Wilson's
interval, with the variance from `search.verdict.variance`. It stays wide on few images, even if all
are right or all are wrong. The lowest of several measured accuracies (of groups or splits) tends to
lie below the true lowest, so its interval is built from each accuracy's own bounds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel
from scipy import special

from pipelines.datasets.manifest import Dataset, Split
from pipelines.metrics import Metric, cells_of
from search.sweep import Combine
from search.sweep.objective import split_weights
from search.verdict.variance import TAIL, Averages, Moments, Rows, Z, codes

# Before training, assume that two policies disagree on this fraction of the images.
ASSUMED_DISAGREEMENT = 0.2
MAX_BLOCKS = 5
Interval = tuple[float, float]
# By split, ``(..., seeds, images)``: whether each prediction was right.
Answers = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Sample:
    """One split's images. A dataset's splits may share images, and so clusters.

    So do its translated variants, which are the same photos and have one `base`.
    """

    dataset: str
    examples: np.ndarray  # each image's place in the dataset's file order
    labels: np.ndarray
    groups: np.ndarray
    clusters: np.ndarray
    # false for validation images, which are used only to estimate the correlation within clusters
    reported: np.ndarray
    base: str | None = None


def sample_of(dataset: Dataset, split: Split, base: str | None = None) -> Sample:
    """The test images and then the validation images. Under the paper's protocol, only the latter."""
    rows, collection = np.append(split.test, split.val), dataset.collection
    reported = np.arange(len(rows)) < (len(split.test) or len(rows))
    labels, groups = collection.labels[rows], collection.groups[rows]
    return Sample(dataset.name, rows, labels, groups, dataset.clusters[rows], reported, base)


class Resolution(BaseModel):
    """The smallest measured gain that would be significant, or 1 if none would be."""

    images: int
    clusters: int
    difference: float  # if the images are independent
    difference_if_alike: float  # if a cluster's images all give one answer


@dataclass(frozen=True)
class Bounds:
    """An estimate and its interval, each with the leading axes of the answers."""

    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @property
    def interval(self) -> Interval:
        return float(self.low), float(self.high)


@dataclass(frozen=True)
class Scored:
    """One policy's answers, and the moments of each set of averages that its score rests on."""

    answers: Answers
    moments: list[Moments]
    terms: list[_Term]

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.answers.values())).shape[:-2]

    @property
    def seeds(self) -> int:
        return self.moments[0].by_seed.shape[-1]


class Estimator:
    """Scores policies on the same images and seeds, so that their differences are paired."""

    def __init__(self, samples: Mapping[str, Sample], metric: Metric, combine: Combine) -> None:
        weights = split_weights({split: sample.dataset for split, sample in samples.items()})
        rows = _rows(samples, metric)
        self.worst_split = combine == "worst"
        if metric != "worst_group" and not self.worst_split:
            shares = np.array(list(weights.values()))[rows.split]
            self.splits = [list(samples)]
            self.averages = [Averages(replace(rows, weight=rows.weight * shares))]
        else:
            self.splits = [[split] for split in samples]
            self.averages = [Averages(rows.where(rows.split == at)) for at in range(len(samples))]
        # The score is a weighted sum of terms, each of which is the worst of some averages.
        self.weights, self.overlap = np.ones(1), np.ones((1, 1))
        own = rows.where(rows.reported)
        if len(self.averages) > 1 and not self.worst_split:
            self.weights, self.overlap = np.array(list(weights.values())), _overlap(own)
        self.images, self.clusters = len(np.unique(own.image)), len(np.unique(own.cluster))

    def scored(self, answers: Answers) -> Scored:
        pairs = zip(self.averages, self.splits, strict=True)
        moments = [own.moments(_columns(answers, splits)) for own, splits in pairs]
        return Scored(answers, moments, [_worst(term) for term in self._terms(moments)])

    def score(self, policy: Scored) -> Bounds:
        return self._summed(policy.terms, policy.shape, least=0)

    def difference(self, policy: Scored, rival: Scored) -> Bounds:
        gaps = {
            split: own.astype(np.int8) - rival.answers[split].astype(np.int8)
            for split, own in policy.answers.items()
        }
        each = zip(self.averages, self.splits, policy.moments, rival.moments, strict=True)
        paired = [
            own.moments(_columns(gaps, splits), (a.design_effect[0] + b.design_effect[0]) / 2)
            for own, splits, a, b in each
        ]
        terms = map(_gap_of_worst, policy.terms, rival.terms, self._terms(paired), strict=True)
        return self._summed(list(terms), policy.shape, least=-1)

    def resolution(self) -> Resolution:
        """The smallest detectable gain.

        It needs no predictions, and so ignores variation over seeds.
        """
        return Resolution(
            images=self.images,
            clusters=self.clusters,
            difference=self._smallest_detectable_gain([own.images for own in self.averages]),
            difference_if_alike=self._smallest_detectable_gain(
                [own.clusters for own in self.averages]
            ),
        )

    def _smallest_detectable_gain(self, sizes: list[np.ndarray]) -> float:
        counts = np.array([own.min() for own in sizes])
        errors = self.weights / np.sqrt(counts.min() if self.worst_split else counts)
        n = 1 / (errors @ self.overlap @ errors)
        k, unseen = Z**2 / n, _undetected_disagreement(n)
        # Where `_gap_bounds`' lower end is zero. A difference needs at least as much disagreement.
        usual = np.sqrt((k * ASSUMED_DISAGREEMENT + unseen**2) / (1 + k))
        one_sided = (k + np.sqrt(k**2 + 4 * unseen**2 * (1 + k))) / (2 * (1 + k))
        return min(1.0, float(max(usual, one_sided)))

    def _terms(self, moments: list[Moments]) -> list[Moments]:
        return [Moments.joined(moments)] if self.worst_split else moments

    def _summed(self, terms: Sequence[_Term], shape: tuple[int, ...], least: float) -> Bounds:
        """Sums the terms.

        Noise partly cancels between splits with different images, but bias does not.
        """

        def margin(margins: list[np.ndarray], bias_shares: list[np.ndarray]) -> np.ndarray:
            weighted = self.weights[:, None] * np.clip(margins, 0, None)
            bias = weighted * bias_shares
            noise = weighted - bias
            return bias.sum(0) + np.sqrt((noise * (self.overlap @ noise)).sum(0))

        estimate = self.weights @ np.array([term.estimate for term in terms])
        low = estimate - margin([t.estimate - t.low for t in terms], [t.low_bias for t in terms])
        high = estimate + margin([t.high - t.estimate for t in terms], [t.high_bias for t in terms])
        return Bounds(*(values.clip(least, 1).reshape(shape) for values in (estimate, low, high)))


@dataclass(frozen=True)
class _Term(Bounds):
    """With the share of each margin that allows for bias rather than for noise."""

    low_bias: np.ndarray
    high_bias: np.ndarray
    contenders: np.ndarray  # ``(averages, batch)``: which could be the true worst


def _score_bounds(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's interval, with the variance that was measured in place of the binomial one."""
    mean, n, t = moments.mean, moments.images, moments.t
    # Classes with few images can look uniform by chance, so two images' worth of the variance is
    # taken without regard to class.
    variance = moments.variance + (mean * (1 - mean) / n - moments.variance).clip(0) * 2 / (2 + n)
    k = Z**2 / n
    # Wilson's own form shrinks the variance twice by 1 + k, too much for an estimated one.
    centre, half = mean + k / 2, np.sqrt(t**2 * variance * (1 + k) + k**2 / 4)
    return (centre - half) / (1 + k), (centre + half) / (1 + k)


def _gap_bounds(moments: Moments) -> tuple[np.ndarray, np.ndarray]:
    """The same form, for paired differences from -1 to 1."""
    k, t = _undetected_disagreement(moments.images), moments.t
    half = np.maximum(k, np.sqrt(t**2 * moments.variance + (k * moments.agreement) ** 2))
    return (moments.mean - half) / (1 + k), (moments.mean + half) / (1 + k)


def _undetected_disagreement(images: np.ndarray) -> np.ndarray:
    """The highest odds of disagreement that could plausibly go unseen in this many images."""
    return np.maximum(Z**2 / images, TAIL ** (-1 / images) - 1)


def _worst(moments: Moments) -> _Term:
    """Bounds on the lowest of several averages.

    The true lowest is above its own lower bound, and below every average's upper bound. Those upper
    bounds must all hold at once, so each is corrected for the number of averages that could be the
    lowest (the contenders).
    """
    lows, highs = _score_bounds(moments)
    estimate, count = moments.by_seed.min(0).mean(-1), np.ones(lows.shape[1])
    contenders = np.ones(lows.shape, bool)
    if len(lows) > 1:
        mean, lowest = moments.mean, moments.mean.argmin(0)[None]
        seen = moments.select(lowest)
        above = np.maximum(_score_bounds(seen)[1], _upper_bounds(seen, TAIL / len(lows)))
        contenders = mean - seen.mean <= np.hypot(mean - lows, above - seen.mean)
        count = contenders.sum(0)
        highs = np.maximum(highs, _upper_bounds(moments, TAIL / count))
    # Each seed has its own worst average, which lies below the worst of the seeds' means.
    low = lows.min(0) - (moments.mean.min(0) - estimate)
    return _Term(estimate, low, highs.min(0), np.zeros_like(count), 1 - 1 / count, contenders)


def _upper_bounds(moments: Moments, tail: float | np.ndarray) -> np.ndarray:
    """Jeffreys's bound on the effective number of images. Wilson's is too low far in the tail."""
    mean, n = moments.mean.clip(0, 1), moments.images
    n = (mean * (1 - mean) + 1 / n) / (moments.variance + 1 / n**2)
    n = n * (Z / moments.t) ** 2
    return special.betaincinv(n * mean + 0.5, n * (1 - mean) + 0.5, 1 - tail)


def _gap_of_worst(a: _Term, b: _Term, paired: Moments) -> _Term:
    """Bounds on the difference between two policies' lowest averages.

    It lies between the paired differences on `a`'s true lowest average and on `b`'s. With many
    contenders, combining the two policies' own intervals gives the tighter bound.
    """
    estimate = a.estimate - b.estimate
    lows, highs = _gap_bounds(paired)
    low = np.where(a.contenders, lows, np.inf).min(0)
    high = np.where(b.contenders, highs, -np.inf).max(0)
    if len(lows) > 1:
        # With many contenders, a lower bound has room to spare for the other's bias.
        below = _combined_margin(a.estimate - a.low, b.high - b.estimate, spare=a.high_bias)
        above = _combined_margin(a.high - a.estimate, b.estimate - b.low, spare=b.high_bias)
        k = _undetected_disagreement(paired.images.max(0))
        low = np.maximum(low, np.minimum(estimate - below, (estimate - k) / (1 + k)))
        high = np.minimum(high, np.maximum(estimate + above, (estimate + k) / (1 + k)))
    return _Term(estimate, low, high, b.high_bias, a.high_bias, a.contenders | b.contenders)


def _combined_margin(one: np.ndarray, other: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """Combines two margins: their sum if `spare` is 0, and their root sum of squares if it is 1."""
    return spare * np.hypot(one, other) + (1 - spare) * (one + other)


def _rows(samples: Mapping[str, Sample], metric: Metric) -> Rows:
    own = list(samples.values())
    split = np.repeat(np.arange(len(own)), [len(sample.labels) for sample in own])
    base = codes(np.array([sample.base or sample.dataset for sample in own]))[split]
    dataset = codes(np.array([sample.dataset for sample in own]))[split]
    reported = np.concatenate([sample.reported for sample in own])
    labels = np.concatenate([codes(sample.labels) for sample in own])
    clusters = codes(base, np.concatenate([sample.clusters for sample in own]))
    # Translated variants number their examples differently, but keep their order in a cluster.
    examples = np.concatenate([sample.examples for sample in own])
    image = codes(clusters, _ranks(codes(dataset, clusters), examples))
    cells = np.concatenate(
        [_reported_first(cells_of(metric, s.labels, s.groups), s.reported) for s in own]
    )
    average, weight = np.zeros_like(cells), 1 / _sizes(codes(split, cells, reported))
    if metric == "worst_group":
        average, clusters = cells, codes(base, np.concatenate([_within_groups(s) for s in own]))
    else:
        parts = codes(split, reported)
        weight /= np.bincount(parts, weight)[parts]
    return Rows(average, weight, codes(split, average, labels), split, clusters, image, reported)


def _reported_first(cells: np.ndarray, reported: np.ndarray) -> np.ndarray:
    """Renumbers the cells, so that those with reported images are counted from 0 without gaps."""
    return codes(~np.isin(cells, cells[reported]), cells)


def _within_groups(sample: Sample) -> np.ndarray:
    """Clusters within each group, for that group's own interval: 2 to 5 blocks of adjacent files."""
    groups = codes(sample.groups)
    if codes(groups, sample.clusters).max() > groups.max():
        return sample.clusters
    cells = codes(groups, sample.labels)
    sizes = _sizes(cells)
    runs = (np.sqrt(sizes) // 2).clip(2, MAX_BLOCKS).astype(int)
    return sample.clusters * MAX_BLOCKS + _ranks(cells, sample.examples) * runs // sizes


def _ranks(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each value's place among the distinct values of its cell."""
    order = codes(cells, values)
    firsts = np.full(cells.max() + 1, len(cells))
    np.minimum.at(firsts, cells, order)
    return order - firsts[cells]


def _sizes(cells: np.ndarray) -> np.ndarray:
    return np.bincount(cells)[cells]


def _overlap(rows: Rows) -> np.ndarray:
    """For each pair of splits, from 0 if they share no cluster to 1 if they share all."""
    has = np.zeros((rows.split.max() + 1, rows.cluster.max() + 1))
    has[rows.split, rows.cluster] = 1
    has /= np.linalg.norm(has, axis=1, keepdims=True)
    return has @ has.T


def _columns(answers: Answers, splits: Sequence[str]) -> np.ndarray:
    """``(images, batch, seeds)``."""
    joined = np.concatenate([answers[split] for split in splits], -1)
    return np.moveaxis(joined.reshape(-1, *joined.shape[-2:]), -1, 0).astype(float, order="C")
