"""Encodes policies as vectors for the Gaussian process, so that similar policies are close."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from pipelines.fields import Flat, Value
from search.sampler.policies import Policies
from search.sweep.space import extremes_of

ALPHA, BETA = "prime.alpha", "prime.beta"
# PRIME's mixing weight is drawn from Beta(alpha, beta). The concentration, alpha + beta, changes
# only its spread, so the prior length scale is this many times that of other settings.
CONCENTRATION_LENGTH_FACTOR = 3.0
# A longer length scale for categorical settings, so that what is learnt about the other settings
# under one choice carries over to the other choices.
CHOICE_LENGTH_FACTOR = 2.5

Column = Callable[[Flat], float]


class Coordinates:
    """Each coordinate runs from 0 to 1. An inactive setting lies midway between its values."""

    def __init__(self, policies: Policies) -> None:
        self.policies = policies
        plain = [key for key in policies.keys if key not in (ALPHA, BETA)]
        keyed = [(key, column) for key in plain for column in self._of(key)]
        self.columns = [column for _, column in keyed]
        self.length_factors = np.array(
            [1 if policies.axes[k].ordered else CHOICE_LENGTH_FACTOR for k, _ in keyed]
        )
        if len(plain) < len(policies.keys):
            self.columns += self._of_beta()
            self.length_factors = np.append(self.length_factors, [1, CONCENTRATION_LENGTH_FACTOR])

    def __call__(self, policies: Sequence[Flat]) -> np.ndarray:
        rows = [[column(policy) for column in self.columns] for policy in policies]
        return np.array(rows).reshape(len(policies), len(self.columns))

    def _of(self, key: str) -> list[Column]:
        axis = self.policies.axes[key]
        if axis.ordered:
            return [lambda policy: axis.position_of(policy[key]) if key in policy else 0.5]

        def indicator(value: Value) -> Column:
            """A one-hot column, scaled so that any two choices are 1 apart.

            That some choices score alike then implies nothing about an untried one.
            """
            return lambda policy: math.sqrt(0.5) * (key in policy and policy[key] == value)

        return [indicator(value) for value in axis.listed]

    def _of_beta(self) -> list[Column]:
        """The mean mixing weight, which is 0 with PRIME off, and the log of the concentration."""
        space, fixed = self.policies.space, self.policies.sweep.fixed

        def mean_and_concentration(policy: Flat) -> tuple[float, float]:
            alpha, beta = (float(policy.get(key, fixed[key]) or 0) for key in (ALPHA, BETA))
            return alpha / (alpha + beta), math.log(alpha + beta)

        ends = [extremes_of(space.get(key, [fixed[key]])) for key in (ALPHA, BETA)]
        corners = [mean_and_concentration({ALPHA: a, BETA: b}) for a, b in product(*ends)]
        lows, spans = np.min(corners, 0).tolist(), np.ptp(corners, 0).clip(1e-9).tolist()
        if 0 in extremes_of(space.get("prime.depth", [1])):
            lows[0], spans[0] = 0, lows[0] + spans[0]

        def column(which: int, when_off: float) -> Column:
            return lambda policy: (
                (mean_and_concentration(policy)[which] - lows[which]) / spans[which]
                if ALPHA in policy or BETA in policy
                else when_off
            )

        return [column(0, 0.0), column(1, 0.5)]
