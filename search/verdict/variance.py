"""The variance of accuracies measured on clustered images and a few seeds, in closed form.

The split fixes how many images each class has, so the classes are strata: only differences within
a class count. The variance that independent images would give is multiplied by the design effect,
which the clusters' totals measure and which is never below 1. The seeds' own variance is added.

Answers are ``(images, batch, seeds)``. The batch holds independent cases, such as simulations.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import sparse, special

TAIL = 0.025  # on each side of a 95% interval
Z = float(special.ndtri(1 - TAIL))
# With fewer degrees of freedom than this, val's clusters help to measure the design effect.
MIN_DEGREES_OF_FREEDOM = 12
# If the predictions are all right or all wrong, nothing shows that a cluster's images are
# independent. Up to this many images then count as one.
ASSUMED_DESIGN_EFFECT = 10
# The correlation between neighbouring blocks, as a multiple of that within a block, and its limit.
# The slope is that of blocks of two frames in scenes of about four. Longer blocks need less.
NEIGHBOUR_CORRELATION_SLOPE, MAX_NEIGHBOUR_CORRELATION = 1.4, 0.6


@dataclass(frozen=True)
class Rows:
    """An entry for each answer. Splits that share an image give it a row each."""

    average: np.ndarray  # the weighted average that the row belongs to, counted from 0
    weight: np.ndarray
    stratum: np.ndarray
    split: np.ndarray
    cluster: np.ndarray
    image: np.ndarray
    reported: np.ndarray  # false for val's rows, which only help to measure the design effect

    def where(self, kept: np.ndarray) -> Self:
        return type(self)(*(getattr(self, field.name)[kept] for field in fields(self)))


@dataclass(frozen=True)
class Moments:
    """Each is ``(averages, batch)``, but for `by_seed`, which has the seeds as a last axis."""

    by_seed: np.ndarray
    variance: np.ndarray  # of the mean over the seeds
    t: np.ndarray  # how many standard errors the interval needs, given how rough the variance is
    images: np.ndarray  # the effective sample size
    design_effect: np.ndarray
    agreement: np.ndarray  # the share of one seed's variance that is left in the seeds' mean

    @property
    def mean(self) -> np.ndarray:
        return self.by_seed.mean(-1)

    def select(self, averages: np.ndarray) -> Self:
        """One average for each case of the batch, from their places, ``(1, batch)``."""
        cases = np.arange(averages.shape[1])
        return type(self)(*(getattr(self, f.name)[averages, cases] for f in fields(self)))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


class Averages:
    """Weighted averages of the answers, which share one design effect."""

    def __init__(self, rows: Rows) -> None:
        self.reported = rows.reported
        own = rows.where(rows.reported)
        self.sums = _sum_matrix(own.average, own.weight)
        self.images = effective_count(own, own.image)
        self.clusters = effective_count(own, own.cluster)
        self.by_image = _Sandwich(own, own.stratum, own.image)
        self.by_cluster = _Sandwich(own, own.stratum, own.cluster)
        self.with_val: _Sandwich | None = None
        self.has_single_cluster_strata = self.by_cluster.collapsed
        scarce = (
            self.by_cluster.degrees_of_freedom < MIN_DEGREES_OF_FREEDOM
            or self.has_single_cluster_strata
        )
        if scarce and not rows.reported.all():
            self.by_cluster = _Sandwich(rows, _strata_with_val(rows), rows.cluster)
            self.with_val = _Sandwich(rows, codes(rows.stratum, rows.reported), rows.image)

    def moments(self, answers: np.ndarray, assumed_effect: np.ndarray | None = None) -> Moments:
        """The mean and variance of each average.

        `assumed_effect` is the design effect to use where the answers hardly vary.
        """
        own, seeds = answers[self.reported], answers.shape[-1]
        by_seed = (self.sums @ own.reshape(len(own), -1)).reshape(-1, *own.shape[1:])
        averaged = answers @ np.full(seeds, 1 / seeds, answers.dtype)
        independent = self.by_image.variances(averaged[self.reported])
        of_images, effect = self._of_images(averaged, independent, assumed_effect)
        # Only what the clusters add rests on their few degrees of freedom.
        t = special.stdtrit(self.by_cluster.degrees_of_freedom / (1 + 1e-9 - 1 / effect), 1 - TAIL)
        variance, margin, agreement = of_images, t**2 * of_images, np.ones_like(independent)
        if seeds > 1:
            single = self.by_image.variances(own.reshape(len(own), -1)).reshape(by_seed.shape)
            agreement = (independent + 1e-12) / (single.mean(-1) + 1e-12)
            # Seeds also differ image by image, which the images' variance already includes.
            counted = (single.mean(-1) - independent).mean(0) / (seeds - 1)
            seen = by_seed.var(-1, ddof=1).mean(0) / seeds
            seed_variance = (seen - counted).clip(0)
            # The more clearly the seed variance exceeds that noise, the closer its quantile moves
            # from the normal one to Student's t for this number of seeds.
            clear = (seed_variance / (seen + 1e-12)).clip(0, 1) ** (2 if seeds == 2 else 4)
            quantile = Z**2 + (special.stdtrit(seeds - 1, 1 - TAIL) ** 2 - Z**2) * clear
            variance, margin = variance + seed_variance, margin + quantile * seed_variance
        t = np.sqrt((margin + 1e-18 * Z**2) / (variance + 1e-18))
        images = self.images[:, None] / effect
        effect = np.broadcast_to(effect, images.shape)
        return Moments(by_seed, variance, t, images, effect, agreement)

    def _of_images(
        self, answers: np.ndarray, independent: np.ndarray, assumed: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The variance that the images cause, and the design effect."""
        total = by_image = independent.sum(0)
        if self.with_val:
            by_image = self.with_val.variances(answers).sum(0)
        else:
            answers = answers[self.reported]
        by_cluster = self.by_cluster.variances(answers).sum(0)
        size = float((self.images / self.clusters).mean())
        # About how many answers differ from the usual one in their class.
        unusual = by_image / (self.with_val or self.by_image).per_answer
        fallback = min(size, ASSUMED_DESIGN_EFFECT) if assumed is None else assumed
        least = 1 + (fallback - 1) * np.exp(-unusual)
        effect = (by_cluster / (by_image + 1e-12)).clip(1, size)
        clustered = by_cluster * self.by_image.squares / self.by_cluster.squares
        if self.has_single_cluster_strata and self.with_val and size > 1:
            # A class with a single block is compared with the neighbouring block in val. The more
            # correlated a block's images are, the more of a scene the two blocks share, and the
            # comparison misses that part of the variance.
            unseen = np.minimum(
                NEIGHBOUR_CORRELATION_SLOPE * (effect - 1) / (size - 1), MAX_NEIGHBOUR_CORRELATION
            )
            clustered, effect = clustered / (1 - unseen), np.minimum(effect / (1 - unseen), size)
        effect = np.maximum(effect, least)
        shares = independent + 1e-9 / self.images[:, None]
        return shares / shares.sum(0) * np.maximum(clustered, total * least), effect


class _Sandwich:
    """The stratified cluster-robust variance, with Bell and McCaffrey's small-sample corrections.

    A piece is the part of one unit (a cluster, or an image) that lies in one stratum.
    """

    def __init__(self, rows: Rows, strata: np.ndarray, units: np.ndarray) -> None:
        strata, self.collapsed = _collapsed(codes(strata), units, rows.split)
        pieces = codes(strata, units, rows.average)
        first = np.unique(pieces, return_index=True)[1]
        self.stratum, unit = strata[first], codes(rows.average, units)[first]
        weights = np.bincount(pieces, rows.weight)
        share = weights / np.bincount(self.stratum, weights)[self.stratum]
        scale = np.where(share < 1 - 1e-9, 1 / np.sqrt((1 - share).clip(1e-9)), 0)
        self.unit_totals = _sum_matrix(unit[pieces], rows.weight * scale[pieces])
        self.stratum_totals = _sum_matrix(strata, rows.weight)
        self.unit_shares = sparse.csr_array((share * scale, (unit, self.stratum)))
        average = rows.average[first][np.unique(unit, return_index=True)[1]]
        self.by_average = _sum_matrix(average, np.ones(len(average)))
        squares = np.bincount(pieces, rows.weight**2)
        image_weights = np.bincount(codes(rows.average, rows.image), rows.weight)
        self.squares = float(np.square(image_weights).sum())
        self.per_answer = self.squares / len(image_weights)
        # With independent answers, the units' residuals have the covariance diag(d) - u u'.
        d = np.bincount(unit, scale**2 * squares)
        spread = scale * squares / np.sqrt(np.bincount(self.stratum, squares))[self.stratum]
        u = sparse.csr_array((spread, (unit, self.stratum)))
        diagonal = u.multiply(u).sum(1)
        norm = d @ d - 2 * d @ diagonal + np.square((u.T @ u).data).sum()
        self.degrees_of_freedom = (
            max(1.0, float((d - diagonal).sum() ** 2 / norm)) if norm > 0 else 1.0
        )

    def variances(self, answers: np.ndarray) -> np.ndarray:
        """``(averages, batch)``, from ``(rows, batch)``."""
        residuals = self.unit_totals @ answers
        residuals -= self.unit_shares @ (self.stratum_totals @ answers)
        return self.by_average @ np.square(residuals, out=residuals)


def codes(*columns: np.ndarray) -> np.ndarray:
    """Numbers the distinct combinations of the columns' values, from 0."""
    found = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        names, places = np.unique(column, return_inverse=True)
        found = np.unique(found * len(names) + places, return_inverse=True)[1]
    return found


def effective_count(rows: Rows, units: np.ndarray) -> np.ndarray:
    """Kish's effective number of units in each average.

    It is small if a few have most of the weight.
    """
    own = codes(rows.average, units)
    average = rows.average[np.unique(own, return_index=True)[1]]
    return 1 / np.bincount(average, np.bincount(own, rows.weight) ** 2)


def _units_in(strata: np.ndarray, units: np.ndarray) -> np.ndarray:
    return np.bincount(strata[np.unique(codes(strata, units), return_index=True)[1]])


def _collapsed(
    strata: np.ndarray, units: np.ndarray, splits: np.ndarray
) -> tuple[np.ndarray, bool]:
    """A stratum with one unit shows no variance, so a split's such strata are pooled.

    The differences between them then count as noise, which errs on the safe side.
    """
    counts = _units_in(strata, units)[strata]
    pooled = strata.copy()
    for split in np.unique(splits[counts == 1]):
        own = splits == split
        alone = own & (counts == 1)
        if len(np.unique(units[alone])) == 1 and (others := own & ~alone).any():
            alone |= strata == strata[others][counts[others].argmin()]
        pooled[alone] = strata[alone][0]
    return codes(pooled), bool((counts == 1).any())


def _strata_with_val(rows: Rows) -> np.ndarray:
    """Val may be easier than test, so they are separate strata where each has 3 clusters or more."""
    strata, parts = codes(rows.stratum), codes(rows.stratum, rows.reported)
    few = np.bincount(strata, _units_in(parts, rows.cluster)[parts] < 3) > 0
    return codes(strata, rows.reported & ~few[strata])


def _sum_matrix(into: np.ndarray, weights: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((weights, (into, np.arange(len(into)))))
