"""The search within one scope: which policy to try, which trials to stop, and which are the best."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from pipelines.fields import Flat
from pipelines.jobs import Status
from pipelines.keys import seed_of
from search.sampler.model import ScoreModel
from search.sampler.sampler import Sampler
from search.sampler.stopping import MAX_PEERS, StoppingRule
from search.sweep import Sweep

# Two policies are near-duplicates if no setting differs by more than this fraction of its range.
SIMILAR_DISTANCE = 0.1


class Searcher:
    """Independent of the record and the workers. `datasets` maps each split to its dataset."""

    def __init__(
        self, sweep: Sweep, datasets: Mapping[str, str], seed: int, first: Iterable[Flat] = ()
    ) -> None:
        self.settings = sweep.search
        self.sampler = Sampler(sweep, seed, first)
        self.rule = StoppingRule(datasets, self.settings.combine)
        self.policies: dict[int, Flat] = {}
        self.scores: dict[int, float] = {}
        self.pruned: set[int] = set()

    def should_stop(self, trial_id: int, split: str, epochs: int, scores: Sequence[float]) -> bool:
        decides = self.rule.observe(trial_id, split, epochs, scores) and self.settings.stops_early
        return decides and self.rule.is_behind(trial_id)

    def tell(self, trial_id: int, policy: Flat, status: Status, score: float | None) -> None:
        self.policies[trial_id] = policy
        if status == "pruned":
            self.pruned.add(trial_id)
            score = self.rule.estimate_final_score(trial_id, self.scores)
        elif score is not None:
            self.scores[trial_id] = score
        self.sampler.tell(policy, status, score)

    def ranking(self, scores: Mapping[int, float] | None = None) -> list[int]:
        """The complete trials, best first: by their own scores, or by `scores` on fewer splits.

        First is the trial with the highest posterior mean. Second is the highest observed score, so
        that it is tested too. Near-duplicates of an earlier trial are moved back, since the verdict
        learns more from different policies. The order depends only on the finished trials, so every
        launch picks the same finalists.
        """
        own = self.scores if scores is None else scores
        by_score = sorted(own, key=lambda trial_id: (-own[trial_id], trial_id))
        if not self.sampler.model or len(own) < 2:
            return by_score
        model = ScoreModel(self.sampler.policies, seed_of(self.settings.seed, "ranking"))
        # A launch restores only the latest trials' curves.
        latest = set(sorted(self.policies)[-MAX_PEERS // 2 :] if scores is None else ())
        peers = {trial_id: own[trial_id] for trial_id in sorted(latest & own.keys())}
        for trial_id, policy in sorted(self.policies.items()):
            if trial_id in own:
                model.add(policy, "complete", own[trial_id])
            elif trial_id in latest and trial_id in self.pruned:
                model.add(policy, "pruned", self.rule.estimate_final_score(trial_id, peers))
        expected = model.expected([self.policies[trial_id] for trial_id in by_score])
        first, *others = (by_score[index] for index in np.argsort(-expected, kind="stable"))
        ranked = list(dict.fromkeys([first, by_score[0], *others]))
        points = (
            model.coordinates([self.policies[i] for i in ranked]) / model.coordinates.length_factors
        )
        distinct: list[int] = []
        for at, point in enumerate(points):
            is_new = all(
                np.abs(point - points[other]).max() > SIMILAR_DISTANCE for other in distinct
            )
            distinct += [at] if is_new and len(distinct) < self.settings.finalists else []
        return list(dict.fromkeys([*(ranked[at] for at in distinct), *ranked]))
