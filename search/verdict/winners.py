"""Which finalist wins on each split, and how its training differs from each baseline's."""

import json

from search.record import SHARED
from search.sweep.baselines import without_augmentation
from search.verdict.evidence import Candidate, Evidence
from search.verdict.judge import SEARCHED, Judge


def winners_by_split(evidence: Evidence) -> dict[str, Candidate]:
    """Chosen on val. A split is left out if none of its finalists completed every run."""
    search = evidence.record.last_launch().settings["search"]
    judge = Judge(evidence, search["metric"], search["combine"], "val")
    splits = list(evidence.datasets)
    if search["scope"] == "per_split":
        return {s: winner for s in splits if (winner := judge.winner([s], [s], SEARCHED))}
    shared = judge.winner([SHARED], splits, SEARCHED)
    return dict.fromkeys(splits, shared) if shared else {}


def other_differences(evidence: Evidence, winners: dict[str, Candidate]) -> dict[str, list[str]]:
    """By baseline, the settings other than augmentation in which its runs and the winners' differ."""

    def settings(candidate: Candidate, split: str) -> dict[str, object]:
        return without_augmentation(json.loads(evidence.runs[candidate.runs[split][0]]["settings"]))

    differences = {}
    for baseline in evidence.candidates:
        if baseline.trial_id is None and not evidence.fault(baseline):
            pairs = [(settings(baseline, s), settings(winner, s)) for s, winner in winners.items()]
            keys = {k for own, other in pairs for k in own.keys() & other if own[k] != other[k]}
            differences[baseline.name] = sorted(keys)
    return differences
