"""The search: opens trials, combines their runs into one score, and knows when to stop.

Its state is rebuilt from the record, so a launch goes on wherever the last one ended.
"""

import json
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pyarrow.compute as pc

from pipelines.errors import InputError
from pipelines.fields import Flat
from pipelines.jobs import Status
from pipelines.keys import seed_of
from search.inputs import Inputs
from search.record import SHARED, Record, Row, column_of
from search.sampler import Searcher
from search.sampler.stopping import MAX_PEERS
from search.sweep.baselines import PAPER_ZOOM
from search.sweep.objective import combined
from search.sweep.space import contains

# A launch gives up after this many failed trials in a row: the first number until a trial has
# completed, and the second from then on.
PATIENCE_AT_FIRST, PATIENCE_LATER = 5, 15


@dataclass
class Trial:
    id: int
    scope: str
    policy: Flat
    splits: Sequence[str]
    runs: dict[str, Row] = field(default_factory=dict)  # those that have ended, by split

    @property
    def status(self) -> Status:
        """The worst status among its runs. A trial has a score only if all of them completed."""
        statuses = {run["status"] for run in self.runs.values()}
        without_score: tuple[Status, ...] = ("failed", "diverged", "pruned")
        return next((status for status in without_score if status in statuses), "complete")

    @property
    def missing(self) -> list[str]:
        """The splits that have no run yet. Empty once any run has ended without completing."""
        return [s for s in self.splits if s not in self.runs] if self.status == "complete" else []


class Search:
    """Every policy includes `start`, which is what a race chose. Others' trials are ignored."""

    def __init__(self, inputs: Inputs, record: Record, start: Flat | None = None) -> None:
        self.start = start or {}
        self.inputs, self.record, self.settings = inputs, record, inputs.sweep.search
        splits, self.datasets = list(inputs.data.splits), inputs.data.dataset_of
        per_split = self.settings.scope == "per_split"
        self.scopes = {split: [split] for split in splits} if per_split else {SHARED: splits}
        suggestions = record.rows("suggestions")
        self.searchers: dict[str, Searcher] = {}
        for scope, own in self.scopes.items():
            # Each launch needs a new seed, or it would draw the previous launch's points again.
            seed = seed_of(self.settings.seed, "sampler", scope, len(suggestions))
            datasets = {split: self.datasets[split] for split in own}
            self.searchers[scope] = Searcher(
                inputs.sweep, datasets, seed, self._initial_policies(own)
            )
        self.exhausted_scopes: set[str] = set() if inputs.sweep.searches else set(self.scopes)
        self.trials = {
            row["trial_id"]: Trial(
                row["trial_id"], row["scope"], json.loads(row["policy"]), self.scopes[row["scope"]]
            )
            for row in suggestions
        }
        self.opened = Counter(t.scope for t in self.trials.values() if self._point(t) is not None)
        self.finished = {row["trial_id"]: row for row in record.rows("trials")}
        self._restore()
        earlier = max((row["elapsed"] for row in self.finished.values()), default=0)
        self.began = time.monotonic() - earlier
        self.any_complete = any(row["status"] == "complete" for row in self.finished.values())
        self.consecutive_failures: list[Row] = []

    @property
    def unfinished(self) -> list[Trial]:
        trials = (trial for trial in self.trials.values() if trial.id not in self.finished)
        return [trial for trial in trials if self.start.items() <= trial.policy.items()]

    def planned(self) -> int | None:
        """How many trials there will be, if that is known."""
        if not self.inputs.sweep.searches:
            return 0
        limit = self.settings.trial_limit
        size = next(iter(self.searchers.values())).sampler.size(limit or 100_000) or limit
        return size and sum(max(size, self.opened[scope]) for scope in self.scopes)

    def open_trial(self) -> Trial | None:
        """A new trial, in the scope that has had the fewest, or None when the budget is spent."""
        limit = self.settings.trials if self.start else self.settings.trial_limit
        minutes = self.settings.minutes
        late = minutes is not None and time.monotonic() - self.began >= 60 * minutes
        for scope in sorted(self.scopes, key=self.opened.__getitem__):
            count = self.opened[scope]
            if (
                scope in self.exhausted_scopes
                or (late and count)
                or (limit is not None and count >= limit)
            ):
                continue
            if (policy := self.searchers[scope].sampler.ask()) is None:
                self.exhausted_scopes.add(scope)
                continue
            self.opened[scope] += 1
            return self.add_trial(scope, self.start | policy)
        return None

    def add_trial(self, scope: str, policy: Flat) -> Trial:
        trial = Trial(len(self.trials), scope, policy, self.scopes[scope])
        row = {"trial_id": trial.id, "scope": scope, "policy": json.dumps(policy)}
        self.record.append("suggestions", [row])
        self.trials[trial.id] = trial
        return trial

    def should_stop(self, trial: Trial, split: str, epochs: int, scores: Sequence[float]) -> bool:
        behind = self.searchers[trial.scope].should_stop(trial.id, split, epochs, scores)
        return behind or trial.status != "complete"

    def close(self, trial: Trial) -> Row:
        """Records a trial none of whose runs is still waiting or running."""
        score, runs = None, trial.runs.values()
        if trial.status == "complete":
            scores = {split: trial.runs[split]["score"] for split in trial.splits}
            score = float(combined(scores, self.datasets, self.settings.combine))
        row = {
            "trial_id": trial.id,
            "scope": trial.scope,
            "status": trial.status,
            "score": score,
            "seconds": sum(run["seconds"] for run in runs),
            "elapsed": time.monotonic() - self.began,
            "finished_at": datetime.now(UTC),
            "error": next((run["error"] for run in runs if run["status"] == trial.status), None),
        } | {column_of(key): value for key, value in trial.policy.items()}
        self.record.append("trials", [row])
        self.finished[trial.id] = row
        self._tell(trial, trial.status, score)
        self.any_complete |= trial.status == "complete"
        bad = trial.status == "failed" or (trial.status == "diverged" and not self.any_complete)
        self.consecutive_failures = [*self.consecutive_failures, row] if bad else []
        return row

    def check_health(self, at_end: bool = False) -> None:
        """Raises if trials keep failing, or if the search has ended with nothing to compare."""
        rows, patience = (
            self.consecutive_failures,
            PATIENCE_LATER if self.any_complete else PATIENCE_AT_FIRST,
        )
        if len(rows) >= patience:
            raise _no_winner_error(f"The last {len(rows)} trials", rows)
        for scope in self.scopes if at_end and self.inputs.sweep.searches else ():
            rows = [row for row in self.finished.values() if row["scope"] == scope]
            if not any(row["status"] == "complete" for row in rows):
                raise _no_winner_error(
                    "All trials" + ("" if scope == SHARED else f" on {scope}"), rows
                )

    def _point(self, trial: Trial) -> Flat | None:
        """The trial's point in the search space, if it has one that the sampler should know of."""
        point = {key: value for key, value in trial.policy.items() if key not in self.start}
        in_space = point.keys() <= self.inputs.sweep.space.keys()
        return point if in_space and self.start.items() <= trial.policy.items() else None

    def _tell(self, trial: Trial, status: Status, score: float | None) -> None:
        if (point := self._point(trial)) is not None:
            self.searchers[trial.scope].tell(trial.id, point, status, score)

    def _initial_policies(self, splits: Sequence[str]) -> Iterator[Flat]:
        """The policies to try first: the papers' values on top of the sweep file's own.

        The first trial is then the `paper` baseline.
        """
        fixed = self.inputs.data.settings_for(splits[0], self.start).flat()
        points = [fixed | self.inputs.data.baseline("paper", split) for split in splits]
        yield from points
        optional = contains(self.inputs.sweep.space.get("prime.depth", []), 0)
        yield points[0] | PAPER_ZOOM | ({"prime.depth": 0} if optional else {})

    def _restore(self) -> None:
        columns = ["run_id", "trial_id", "split", "status", "score", "seconds", "error"]
        for run in self.record.rows("runs", columns):
            if run["trial_id"] is not None:
                self.trials[run["trial_id"]].runs[run["split"]] = run
        recent = pc.field("trial_id") >= len(self.trials) - MAX_PEERS * len(self.scopes)
        curves = defaultdict(list)
        for row in self.record.read("epochs").filter(recent).to_pylist():
            curves[row["trial_id"], row["split"]].append(row["score"])
        for (trial_id, split), scores in curves.items():
            if self._point(trial := self.trials[trial_id]) is not None:
                epochs = self.inputs.data.settings_for(split, trial.policy).train.epochs
                self.searchers[trial.scope].rule.observe(trial_id, split, epochs, scores)
        for trial in self.unfinished:
            if (point := self._point(trial)) is not None:
                self.searchers[trial.scope].sampler.reserve(point)
        # Pruned trials go last, since their final scores are estimated from the complete ones.
        for row in sorted(self.finished.values(), key=lambda row: row["status"] == "pruned"):
            self._tell(self.trials[row["trial_id"]], row["status"], row["score"])


def _no_winner_error(which: str, rows: Sequence[Row]) -> InputError:
    statuses = " or ".join(sorted({row["status"] for row in rows}))
    ((cause, _),) = Counter(headline(row["error"]) for row in rows).most_common(1)
    return InputError(
        f"{which} {statuses}, so there is no winner. The cause: {cause}\n"
        "The `error` column of results/trials has the details."
    )


def headline(error: str | None) -> str:
    """The first line of a recorded error: its message without the traceback."""
    return (error or "unknown").strip().partition("\n")[0]
