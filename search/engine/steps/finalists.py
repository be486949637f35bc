"""Chooses the policies that the verdict retrains: the best trials (finalists) and the baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipelines.fields import Flat
from search.engine.steps.trials import Search, Trial
from search.inputs import Inputs
from search.record import SHARED
from search.sweep.baselines import NO_SHIFTED
from search.sweep.objective import combined


@dataclass(frozen=True)
class Contender:
    """A finalist, or a baseline if `trial_id` is None.

    `scope` is where it competes: on all splits, on one dataset or on one split.
    """

    name: str
    trial_id: int | None
    scope: str
    policies: Mapping[str, Flat]  # by split


def finalists_of(search: Search) -> list[Contender]:
    datasets = search.inputs.data.datasets
    contests = [(scope, scope, splits) for scope, splits in search.scopes.items()]
    if SHARED in search.scopes and len(datasets) > 1:
        # Each dataset's own best, to show what sharing one policy costs it.
        contests += [(SHARED, name, list(dataset.splits)) for name, dataset in datasets.items()]
    return [
        Contender(f"trial {trial.id}", trial.id, scope, dict.fromkeys(splits, trial.policy))
        for searched, scope, splits in contests
        for trial in _best(search, searched, splits)
    ]


def baselines_of(inputs: Inputs, winners: Mapping[str, Flat]) -> list[Contender]:
    """`winners` holds, by split, the policy that they are to be compared with."""
    baselines = [
        Contender(
            name,
            None,
            SHARED,
            {s: inputs.data.baseline(name, s, winners.get(s)) for s in inputs.data.splits},
        )
        for name in inputs.sweep.baselines
    ]
    return [each for each in baselines if not _repeats_winner(inputs, each, winners)]


def _repeats_winner(inputs: Inputs, baseline: Contender, winners: Mapping[str, Flat]) -> bool:
    """After a race, a baseline that only takes away what the winner does not use is left out."""
    data = inputs.data
    if not inputs.sweep.starts or baseline.name in inputs.sweep.policies:
        return False
    if not winners:  # No finalist completed, so there is no start to inherit.
        return True
    if baseline.name == NO_SHIFTED and not any(d.val_is_shifted for d in data.datasets.values()):
        return True
    return all(
        data.settings_for(split, policy).identity()
        == data.settings_for(split, winners[split]).identity()
        for split, policy in baseline.policies.items()
    )


def _best(search: Search, searched: str, splits: Sequence[str]) -> list[Trial]:
    """The finalists of the scope `searched`, judged on `splits`."""
    searcher, scores = search.searchers[searched], None
    if list(splits) != search.scopes[searched]:
        scores = {}
        for trial_id in searcher.scores:
            own = {split: search.trials[trial_id].runs[split]["score"] for split in splits}
            scores[trial_id] = float(combined(own, search.datasets, search.settings.combine))
    return [search.trials[i] for i in searcher.ranking(scores)[: search.settings.finalists]]
