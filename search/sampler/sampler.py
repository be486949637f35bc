"""Suggests policies through Optuna's ask and tell, and never the same one twice."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from pipelines.fields import Flat, Value
from pipelines.jobs import Status
from pipelines.keys import key_of
from search.sampler.model import ScoreModel
from search.sampler.policies import Policies
from search.sweep import Sweep
from search.sweep.space import Dimension, Range, round_step

STARTUP_TRIALS = 6
# A diverged policy counts with the pruned ones, below every complete one, so that TPE avoids it.
_STATES = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "diverged": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


def distribution_of(dimension: Dimension) -> BaseDistribution:
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    low, high, log, step = dimension.low, dimension.high, dimension.log, dimension.step
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, log, int(step or 1))
    return FloatDistribution(low, high, log, step)


class Sampler:
    """The policies in `first` are tried first, restricted to their settings that are in the space."""

    def __init__(self, sweep: Sweep, seed: int, first: Iterable[Flat] = ()) -> None:
        self.kind, self.random = sweep.search.sampler, np.random.default_rng(seed)
        self.policies = Policies(sweep)
        self.distributions = {key: distribution_of(sweep.space[key]) for key in sweep.space}
        self.first = deque(first)
        self.seen: dict[str, Flat] = {}
        self.pending: dict[str, Flat] = {}
        self.open: dict[str, optuna.Trial] = {}
        self.remaining = self.policies.each(None if self.kind == "grid" else self.random)
        self.model = ScoreModel(self.policies, seed) if self.kind == "gp" and sweep.space else None
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=STARTUP_TRIALS,
                multivariate=True,
                group=True,
                constant_liar=True,
                seed=seed,
            )
        guided = self.kind == "tpe"
        self.study = optuna.create_study(
            direction="maximize", sampler=sampler if guided else optuna.samplers.RandomSampler(seed)
        )

    def ask(self) -> Flat | None:
        """A new policy, or None when the space is used up."""
        for wanted in self._starting_points():
            if wanted:
                self.study.enqueue_trial(wanted)
            trial = self.study.ask()
            policy: Flat = {}
            for key in self.policies.keys:
                if self.policies.has_effect(key, policy):
                    policy[key] = _suggest(trial, key, self.distributions[key])
            if self.is_new(policy):
                self.reserve(policy)
                self.open[key_of(policy)] = trial
                return policy
            self.study.tell(trial, state=TrialState.FAIL)
        return None

    def is_new(self, policy: Flat) -> bool:
        return key_of(policy) not in self.seen

    def reserve(self, policy: Flat) -> None:
        """Marks a policy that is being tried, so that it is not suggested."""
        key = key_of(policy)
        self.seen[key] = self.pending[key] = policy

    def tell(self, policy: Flat, status: Status, score: float | None) -> None:
        """Takes the result of a suggested policy, or of one from the record.

        The score of a pruned trial is an estimate of what it would have reached, if there is one.
        """
        key = key_of(policy)
        self.seen[key] = policy
        self.pending.pop(key, None)
        if self.model:
            self.model.add(policy, status, score)
        value = score if status == "complete" else None
        if trial := self.open.pop(key, None):
            self.study.tell(trial, value, _STATES[status])
        elif self.kind == "tpe":
            distributions = {name: self.distributions[name] for name in policy}
            self.study.add_trial(
                optuna.trial.create_trial(
                    state=_STATES[status], value=value, params=policy, distributions=distributions
                )
            )

    def size(self, most: int) -> int | None:
        """How many policies there are, or None for more than `most`."""
        return self.policies.count(most)

    def _starting_points(self) -> Iterator[Flat]:
        """What to fix in each attempt at a new policy. Optuna's sampler chooses the rest."""
        policies = self.policies
        while self.first:
            wanted = policies.restrict(self.first.popleft())
            if wanted and not any(wanted.items() <= tried.items() for tried in self.seen.values()):
                yield wanted
        if self.model:
            yield from filter(
                self.is_new, self.model.by_expected_improvement(list(self.pending.values()))
            )
        if self.kind != "grid":
            yield from ({} for _ in range(4))
        if not policies.finite:
            # TPE can get stuck in a finite region of the space, such as PRIME off, that is used up.
            for positions in self.random.random((50, len(policies.keys))).tolist():
                yield {k: v for k, v in policies.at(positions).items() if k in policies.switches}
        elif policies.keys:
            yield from filter(self.is_new, self.remaining)
        elif not self.seen:
            yield {}


def _suggest(trial: optuna.Trial, key: str, distribution: BaseDistribution) -> Value:
    if isinstance(distribution, CategoricalDistribution):
        return trial.suggest_categorical(key, distribution.choices)
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    if isinstance(distribution, IntDistribution):
        low, high = distribution.low, distribution.high
        return trial.suggest_int(key, low, high, step=distribution.step, log=distribution.log)
    value = trial.suggest_float(
        key, distribution.low, distribution.high, step=distribution.step, log=distribution.log
    )
    return round_step(value) if distribution.step else value
