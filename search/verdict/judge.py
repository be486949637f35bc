"""The verdict: recommends a policy by validation score alone, then measures it on the test set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from pipelines.fields import Flat
from pipelines.metrics import Metric, first_unbeaten
from search.record import SHARED
from search.sweep import Combine
from search.sweep.objective import combined
from search.verdict.evidence import Candidate, Evidence
from search.verdict.intervals import Estimator, Interval, Resolution, Scored

SEARCHED, DATASET_WINNER = "searched", "dataset_winner"


class Difference(BaseModel):
    difference: float
    interval: Interval
    beats: bool


class Estimate(BaseModel):
    score: float
    interval: Interval
    versus: dict[str, Difference]


class PolicyResult(BaseModel):
    name: str
    test_accuracy: float
    interval: Interval
    versus: dict[str, Difference]  # from each baseline, in accuracy
    val_score: float
    in_domain_accuracy: float | None
    objective: Estimate | None  # on test, where the sweep's objective is not mean accuracy
    trial_id: int | None
    settings: Flat | None  # null where they differ between the splits
    groups: dict[str, float] | None  # test accuracy, for a single split
    split_deviation: float | None  # of test accuracy, over the splits of a single dataset


class Comparison(BaseModel):
    recommended: str | None
    policies: list[PolicyResult]
    sharing_cost: Difference | None = None  # a dataset's own winner minus the shared one
    resolution: Resolution | None = None  # in the sweep's objective, as `check` gives it

    def named(self, name: str | None) -> PolicyResult | None:
        return next((policy for policy in self.policies if policy.name == name), None)


class Judge:
    """`part` is the one reported on: test, or val under the paper's protocol."""

    def __init__(self, evidence: Evidence, metric: Metric, combine: Combine, part: str) -> None:
        self.evidence, self.metric, self.combine, self.part = evidence, metric, combine, part
        self.after_race = bool(evidence.record.last_launch().settings.get("starts"))
        self.complete = [c for c in evidence.candidates if evidence.fault(c) is None]
        self.baselines = [c for c in self.complete if c.trial_id is None]

    def val_score(self, candidate: Candidate, splits: Sequence[str]) -> float:
        scores = self.evidence.val_scores(candidate, splits)
        return float(combined(scores, self.evidence.datasets, self.combine).mean())

    def winner(self, scopes: Sequence[str], splits: Sequence[str], name: str) -> Candidate | None:
        """The best on val among the finalists of `scopes`."""
        finalists = [c for c in self.complete if c.trial_id is not None and c.scope in scopes]
        return replace(self._best(finalists, splits), name=name) if finalists else None

    def _best(self, candidates: Sequence[Candidate], splits: Sequence[str]) -> Candidate:
        """The first with the best score on val. After a race, the first not clearly beaten."""
        scores = [self.val_score(candidate, splits) for candidate in candidates]
        if not self.after_race:
            return candidates[int(np.argmax(np.round(scores, 12)))]
        samples = [self.evidence.sample(candidates[0], split, "val") for split in splits]
        images = len({(each.dataset, int(row)) for each in samples for row in each.examples})
        return candidates[first_unbeaten(scores, images)]

    def compare(self, winners: Sequence[Candidate], splits: Sequence[str]) -> Comparison:
        contenders = [*winners, *self.baselines]
        if not contenders:
            return Comparison(recommended=None, policies=[])
        accuracy, resolution = self._estimates(contenders, splits, "accuracy", "mean")
        objective: Mapping[str, Estimate] = {}
        if self.metric != "accuracy" or (self.combine != "mean" and len(splits) > 1):
            objective, resolution = self._estimates(contenders, splits, self.metric, self.combine)
        policies = [
            self._result(c, splits, accuracy[c.name], objective.get(c.name)) for c in contenders
        ]
        # A tie goes to the simpler choice: a baseline, and then the shared winner. After a race the
        # winner has the settings that are usually best, and val may be tiny, so there it goes first.
        order = contenders if self.after_race else [*self.baselines, *winners]
        recommended = self._best(order, splits).name
        cost = accuracy[DATASET_WINNER].versus.get(SEARCHED) if DATASET_WINNER in accuracy else None
        return Comparison(
            recommended=recommended, policies=policies, sharing_cost=cost, resolution=resolution
        )

    def _estimates(
        self,
        contenders: Sequence[Candidate],
        splits: Sequence[str],
        metric: Metric,
        combine: Combine,
    ) -> tuple[dict[str, Estimate], Resolution]:
        evidence, parts = self.evidence, [self.part]
        if self.part != "val" and all(
            evidence.has(c, split, "val") for c in contenders for split in splits
        ):
            parts.append("val")
        samples = {split: evidence.sample(contenders[0], split, *parts) for split in splits}
        estimator = Estimator(samples, metric, combine)
        scored = {c.name: estimator.scored(evidence.correct(c, splits, *parts)) for c in contenders}
        estimates = {}
        for name, own in scored.items():
            rivals = [c.name for c in self.baselines if c.name != name]
            rivals += [SEARCHED] if name == DATASET_WINNER and SEARCHED in scored else []
            bounds = estimator.score(own)
            estimates[name] = Estimate(
                score=float(bounds.estimate),
                interval=bounds.interval,
                versus={rival: difference(estimator, own, scored[rival]) for rival in rivals},
            )
        return estimates, estimator.resolution()

    def _result(
        self,
        candidate: Candidate,
        splits: Sequence[str],
        accuracy: Estimate,
        objective: Estimate | None,
    ) -> PolicyResult:
        evidence, in_domain = self.evidence, None
        if all(evidence.has(candidate, split, "in_domain") for split in splits):
            correct = evidence.correct(candidate, splits, "in_domain")
            means = {split: values.mean() for split, values in correct.items()}
            in_domain = float(combined(means, evidence.datasets, "mean"))
        first, *others = (candidate.policies[split] for split in splits)
        return PolicyResult(
            name=candidate.name,
            test_accuracy=accuracy.score,
            interval=accuracy.interval,
            versus=accuracy.versus,
            val_score=self.val_score(candidate, splits),
            in_domain_accuracy=in_domain,
            objective=objective,
            trial_id=candidate.trial_id,
            settings=first if all(other == first for other in others) else None,
            groups=self._groups(candidate, splits[0]) if len(splits) == 1 else None,
            split_deviation=self._deviation(candidate, splits),
        )

    def _deviation(self, candidate: Candidate, splits: Sequence[str]) -> float | None:
        if len(splits) < 2 or len({self.evidence.datasets[split] for split in splits}) > 1:
            return None
        correct = self.evidence.correct(candidate, splits, self.part)
        return float(np.std([values.mean() for values in correct.values()], ddof=1))

    def _groups(self, candidate: Candidate, split: str) -> dict[str, float]:
        groups = self.evidence.sample(candidate, split, self.part).groups
        names, places = np.unique(groups, return_inverse=True)
        correct = self.evidence.correct(candidate, [split], self.part)[split].mean(0)
        return dict(zip(names, np.bincount(places, correct) / np.bincount(places), strict=True))


def difference(estimator: Estimator, policy: Scored, rival: Scored) -> Difference:
    """The paired difference. With one seed the variation over seeds is unknown, so `beats` is false."""
    gap = estimator.difference(policy, rival)
    beats = policy.seeds > 1 and gap.interval[0] > 0
    return Difference(difference=float(gap.estimate), interval=gap.interval, beats=beats)


def joined(winners: Mapping[str, Candidate]) -> Candidate:
    """Each split's own winner, as one candidate."""
    policies = {split: winner.policies[split] for split, winner in winners.items()}
    runs = {split: winner.runs[split] for split, winner in winners.items()}
    return Candidate(SEARCHED, SHARED, None, policies, runs)
