"""Everything that `augtune report` says of a sweep, computed from its record alone."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow.compute as pc
from pydantic import BaseModel

from pipelines.fields import Flat
from pipelines.settings import PROTOCOLS, Protocol
from search.record import SHARED, Record, Row, column_of
from search.report.notes import notes_on
from search.report.race import ModelSummary, StartResult, summary_of
from search.verdict.evidence import Candidate, Evidence
from search.verdict.judge import DATASET_WINNER, SEARCHED, Comparison, Judge, joined

LEADERS = 10


class TrialResult(BaseModel):
    trial_id: int
    scope: str
    score: float
    settings: Flat
    splits: dict[str, float]


class Finalist(BaseModel):
    trial_id: int
    scope: str
    val_score: float  # on the fresh seeds


class PublishedResult(BaseModel):
    name: str
    split: str
    measured: float
    published: float


class Report(Comparison):
    splits: dict[str, Comparison] = {}
    datasets: dict[str, Comparison] = {}
    sweep: str
    protocol: str
    metric: str
    combine: str
    synthetic: bool
    dataset_splits: dict[str, list[str]]
    seeds: int = 0
    trials: dict[str, int]  # by status
    leaderboard: list[TrialResult]
    finalists: list[Finalist] = []
    published: list[PublishedResult] = []
    starts: list[StartResult] = []
    model: ModelSummary | None = None  # the recommended one, where starts were raced
    notes: list[str]

    @property
    def evaluation(self) -> Protocol:
        return PROTOCOLS[self.protocol]


def report_of(record: Record, name: str | None = None) -> Report:
    """With no complete verdict yet, `recommended` is None and `policies` is empty."""
    launch, evidence = record.last_launch(), Evidence(record)
    settings, trials = launch.settings, record.rows("trials")
    search, protocol = settings["search"], PROTOCOLS[settings["protocol"]]
    report = Report(
        recommended=None,
        policies=[],
        sweep=name or record.folder.name,
        protocol=settings["protocol"],
        metric=search["metric"],
        combine=search["combine"],
        synthetic=any(dataset.synthetic for dataset in launch.datasets),
        dataset_splits={dataset.name: list(dataset.splits) for dataset in launch.datasets},
        trials=Counter(trial["status"] for trial in trials),
        leaderboard=_trial_results(record, _leaders(trials, evidence), launch.searched_keys),
        notes=list(notes_on(launch, evidence, len(trials))),
    )
    if evidence.candidates:
        judge = Judge(evidence, search["metric"], search["combine"], protocol.reported_part)
        report = report.model_copy(update=_verdict(judge, search["scope"] == "per_split"))
    if settings.get("starts"):
        report.starts = [StartResult(**row) for row in record.rows("starts")]
        report.notes += [f"{s.name} left the race: {s.note}" for s in report.starts if s.has_left]
        best = report.named(report.recommended)
        report.model = summary_of(best, evidence) if best else None
    if not protocol.holds_out:
        report.published = list(_published(record, report, settings, trials))
    return report


def _verdict(judge: Judge, per_split: bool) -> dict[str, Any]:
    datasets = judge.evidence.datasets
    splits = list(datasets)
    shared = judge.winner([SHARED], splits, SEARCHED)
    own = {s: judge.winner([s], [s], SEARCHED) if per_split else shared for s in splits}

    def searched(among: list[str]) -> list[Candidate]:
        found = {split: winner for split in among if (winner := own[split])}
        if len(found) < len(among):
            return []
        return [joined(found) if per_split and len(among) > 1 else found[among[0]]]

    by_dataset, several = {}, len(set(datasets.values())) > 1
    for name in dict.fromkeys(datasets.values()):
        among = [split for split in splits if datasets[split] == name]
        best = (
            judge.winner([SHARED, name], among, DATASET_WINNER)
            if several and not per_split
            else None
        )
        by_dataset[name] = judge.compare(searched(among) + ([best] if best else []), among)
    overall = (
        judge.compare(searched(splits), splits) if several else by_dataset[datasets[splits[0]]]
    )
    return {
        "recommended": overall.recommended,
        "policies": overall.policies,
        "resolution": overall.resolution,
        "splits": {split: judge.compare(searched([split]), [split]) for split in splits},
        "datasets": by_dataset,
        "seeds": len({row["seed"] for row in judge.evidence.rows}),
        "finalists": [
            Finalist(trial_id=c.trial_id, scope=c.scope, val_score=judge.val_score(c, list(c.runs)))
            for c in judge.complete
            if c.trial_id is not None
        ],
    }


def _leaders(trials: list[Row], evidence: Evidence) -> list[Row]:
    """The trials with the highest scores, plus any finalist that is not among them."""
    finalists = {candidate.trial_id for candidate in evidence.candidates}
    complete = [trial for trial in trials if trial["score"] is not None]
    ranks: Counter[str] = Counter()
    leaders = []
    for trial in sorted(
        complete, key=lambda trial: (trial["scope"], -trial["score"], trial["trial_id"])
    ):
        ranks[trial["scope"]] += 1
        if ranks[trial["scope"]] <= LEADERS or trial["trial_id"] in finalists:
            leaders.append(trial)
    return leaders


def _trial_results(record: Record, trials: list[Row], keys: list[str]) -> list[TrialResult]:
    if not trials:
        return []
    wanted = pc.field("trial_id").isin([trial["trial_id"] for trial in trials])
    runs = record.read("runs", ["trial_id", "split", "score"]).filter(wanted).to_pylist()
    return [
        TrialResult(
            **{name: trial[name] for name in ("trial_id", "scope", "score")},
            settings={k: trial[column_of(k)] for k in keys if trial[column_of(k)] is not None},
            splits={
                run["split"]: run["score"] for run in runs if run["trial_id"] == trial["trial_id"]
            },
        )
        for trial in trials
    ]


def _published(
    record: Record, report: Report, settings: Row, trials: list[Row]
) -> Iterator[PublishedResult]:
    """Pairs each published accuracy with ours.

    Ours comes from the verdict for a named policy, and from its trial for a point of the search
    space.
    """
    for entry in settings["published"]:
        measured = {
            split: policy.test_accuracy
            for split, comparison in (report.datasets | report.splits).items()
            for policy in comparison.policies
            if policy.name == entry["name"]
        }
        if entry["where"] and settings["search"]["metric"] == "accuracy":
            where = {column_of(key): value for key, value in entry["where"].items()}
            matching = [t for t in trials if t["score"] is not None and where.items() <= t.items()]
            results = _trial_results(record, matching, [])
            measured = {split: score for trial in results for split, score in trial.splits.items()}
        for split, figure in entry["accuracy"].items():
            if split in measured:
                yield PublishedResult(
                    name=entry["name"],
                    split=split,
                    measured=measured[split],
                    published=figure / 100,
                )
