"""One sweep's data for the figures. Each table is read once, when it is first needed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd
import pyarrow.compute as pc

from pipelines.fields import Value
from pipelines.settings import PROTOCOLS
from search.record import SHARED, Record, Row, column_of
from search.report import Report, report_of
from search.verdict.evidence import Evidence

# A dataset with more splits than this, such as RGB-D's ten, is shown as their mean.
MAX_SPLITS = 4


@dataclass(frozen=True)
class Filters:
    """The filters that the reader has chosen. `ranges` and `choices` are keyed by setting."""

    split: str | None = None
    policy: str | None = None  # whose mistakes are shown; by default the recommended one's
    statuses: Sequence[str] = ()
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    choices: Mapping[str, Sequence[Value]] = field(default_factory=dict)
    photos: bool = True


class Findings:
    def __init__(self, name: str, record: Record) -> None:
        self.name, self.record, self.launch = name, record, record.last_launch()
        self.settings: Row = self.launch.settings
        self.space: Row = self.settings["space"]
        self.datasets = {s: d.name for d in self.launch.datasets for s in d.splits}
        protocol = PROTOCOLS[self.settings["protocol"]]
        self.paper, self.part = not protocol.holds_out, protocol.reported_part

    @cached_property
    def report(self) -> Report:
        return report_of(self.record, self.name)

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.record)

    @cached_property
    def runs(self) -> pd.DataFrame:
        columns = ["run_id", "trial_id", "dataset", "split", "stage", "status", "score", "seconds"]
        return self.record.read("runs", columns).to_pandas()

    @cached_property
    def sources(self) -> pd.DataFrame:
        return self.record.read("sources", ["stage", "seconds", "finished_at"]).to_pandas()

    @cached_property
    def all_trials(self) -> pd.DataFrame:
        """In the order of finishing, with settings under their dotted names.

        `spent` is the search's compute until then, in seconds, with its source models'.
        """
        trials = self.record.read("trials").to_pandas()
        sources = self.sources[self.sources["stage"] == "search"]
        costs = pd.concat({"trial": trials, "source": sources[["seconds", "finished_at"]]})
        spent = costs.sort_values("finished_at", kind="stable")["seconds"].cumsum()
        trials["spent"] = spent["trial"] if len(trials) else 0.0
        return trials.rename(columns={column_of(key): key for key in self.space})

    def trials(self, filters: Filters) -> pd.DataFrame:
        """The trials that pass `filters`. If a split is chosen, scores are those on that split."""
        trials = self.all_trials
        if filters.split:
            trials = trials[trials["scope"].isin([SHARED, filters.split])]
            scores = self.runs[self.runs["split"] == filters.split].dropna(subset="trial_id")
            own = trials["trial_id"].map(scores.groupby("trial_id")["score"].last())
            trials = trials.assign(score=own.where(trials["score"].notna()).astype(float))
        if filters.statuses:
            trials = trials[trials["status"].isin(filters.statuses)]
        for key, (low, high) in filters.ranges.items():
            trials = trials[trials[key].between(low, high)]
        for key, values in filters.choices.items():
            trials = trials[trials[key].isin(values) | (trials[key].isna() & (None in values))]
        return trials

    def scored(self, filters: Filters) -> pd.DataFrame:
        """The complete trials, best first."""
        trials = self.trials(filters).dropna(subset="score")
        return trials.sort_values("score", ascending=False, kind="stable")

    def scored_runs(self, filters: Filters) -> pd.DataFrame:
        """The complete trials' runs with their settings.

        `place` is the run's split, or its dataset if that has more than `MAX_SPLITS` splits.
        """
        settings = self.scored(filters)[["trial_id", *self.space]]
        runs = self.runs.merge(settings, on="trial_id")
        if filters.split:
            return runs[runs["split"] == filters.split].assign(place=filters.split)
        return runs.assign(place=runs["split"].map(self.places)).sort_values("place")

    @cached_property
    def places(self) -> dict[str, str]:
        sizes = Counter(self.datasets.values())
        return {s: d if sizes[d] > MAX_SPLITS else s for s, d in self.datasets.items()}

    def varied(self, trials: pd.DataFrame) -> list[str]:
        """The searched settings that take more than one value in `trials`."""
        return [key for key in self.space if trials[key].nunique() > 1]

    def epochs(self, column: str, values: Sequence[int] | Sequence[str]) -> pd.DataFrame:
        if not values:
            return pd.DataFrame(columns=["run_id", "trial_id", "split", "epoch", "loss", "score"])
        return self.record.read("epochs").filter(pc.field(column).isin(values)).to_pandas()

    @property
    def score_title(self) -> str:
        metric = self.settings["search"]["metric"]
        names = {"balanced": "balanced accuracy", "worst_group": "worst group's accuracy"}
        return f"{names.get(metric, metric)} on val, %"

    @property
    def accuracy_title(self) -> str:
        return "accuracy on the selection images, %" if self.paper else "accuracy on test, %"
