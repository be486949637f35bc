"""What the figures draw from one sweep's record, each part read once and only when asked for."""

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
MOST_SPLITS = 4


@dataclass(frozen=True)
class Focus:
    """What the reader has narrowed a sweep to. `ranges` and `choices` are by setting."""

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
    def every_trial(self) -> pd.DataFrame:
        """In the order of finishing, with settings under their dotted names.

        `spent` is the search's compute until then, in seconds, with its source models'.
        """
        trials = self.record.read("trials").to_pandas()
        sources = self.sources[self.sources["stage"] == "search"]
        costs = pd.concat({"trial": trials, "source": sources[["seconds", "finished_at"]]})
        spent = costs.sort_values("finished_at", kind="stable")["seconds"].cumsum()
        trials["spent"] = spent["trial"] if len(trials) else 0.0
        return trials.rename(columns={column_of(key): key for key in self.space})

    def trials(self, focus: Focus) -> pd.DataFrame:
        """With a split in focus, a complete trial's score is its score on that split."""
        trials = self.every_trial
        if focus.split:
            trials = trials[trials["scope"].isin([SHARED, focus.split])]
            scores = self.runs[self.runs["split"] == focus.split].dropna(subset="trial_id")
            own = trials["trial_id"].map(scores.groupby("trial_id")["score"].last())
            trials = trials.assign(score=own.where(trials["score"].notna()).astype(float))
        if focus.statuses:
            trials = trials[trials["status"].isin(focus.statuses)]
        for key, (low, high) in focus.ranges.items():
            trials = trials[trials[key].between(low, high)]
        for key, values in focus.choices.items():
            trials = trials[trials[key].isin(values) | (trials[key].isna() & (None in values))]
        return trials

    def scored(self, focus: Focus) -> pd.DataFrame:
        """The complete trials, best first."""
        trials = self.trials(focus).dropna(subset="score")
        return trials.sort_values("score", ascending=False, kind="stable")

    def scored_runs(self, focus: Focus) -> pd.DataFrame:
        """The complete trials' runs with their settings. `place` is the split, or else its dataset."""
        settings = self.scored(focus)[["trial_id", *self.space]]
        runs = self.runs.merge(settings, on="trial_id")
        if focus.split:
            return runs[runs["split"] == focus.split].assign(place=focus.split)
        return runs.assign(place=runs["split"].map(self.places)).sort_values("place")

    @cached_property
    def places(self) -> dict[str, str]:
        sizes = Counter(self.datasets.values())
        return {s: d if sizes[d] > MOST_SPLITS else s for s, d in self.datasets.items()}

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
