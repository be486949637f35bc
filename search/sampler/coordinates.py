"""Places policies so that those which train alike lie close together."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from pipelines.fields import Flat, Value
from search.sampler.policies import Policies
from search.sweep.space import extremes_of

ALPHA, BETA = "prime.alpha", "prime.beta"
# Beta's concentration only spreads the mixing weight about its mean, so its effect is assumed to
# be this many times more gradual than that of any other setting.
CONCENTRATION_REACH = 3.0
# So that what was learnt of the other settings under one choice of a list carries over to the next.
CHOICE_REACH = 2.5

Column = Callable[[Flat], float]


class Coordinates:
    """Each runs from 0 to 1. A setting without effect lies midway, equally near all its values."""

    def __init__(self, policies: Policies) -> None:
        self.policies = policies
        plain = [key for key in policies.keys if key not in (ALPHA, BETA)]
        keyed = [(key, column) for key in plain for column in self._of(key)]
        self.columns = [column for _, column in keyed]
        self.reach = np.array([1 if policies.axes[k].ordered else CHOICE_REACH for k, _ in keyed])
        if len(plain) < len(policies.keys):
            self.columns += self._of_beta()
            self.reach = np.append(self.reach, [1, CONCENTRATION_REACH])

    def __call__(self, policies: Sequence[Flat]) -> np.ndarray:
        rows = [[column(policy) for column in self.columns] for policy in policies]
        return np.array(rows).reshape(len(policies), len(self.columns))

    def _of(self, key: str) -> list[Column]:
        axis = self.policies.axes[key]
        if axis.ordered:
            return [lambda policy: axis.position_of(policy[key]) if key in policy else 0.5]

        def indicator(value: Value) -> Column:
            """Any two choices lie 1 apart. That some are alike says nothing of an untried one."""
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
