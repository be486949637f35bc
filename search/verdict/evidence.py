"""What the verdict's runs predicted, read from the record and arranged for the intervals."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.fields import Flat
from search.record import Record, Row
from search.verdict.intervals import Sample


@dataclass
class Candidate:
    """A finalist or a baseline, with its policy and its runs (one for each seed) by split."""

    name: str
    scope: str
    trial_id: int | None
    policies: dict[str, Flat] = field(default_factory=dict)
    runs: dict[str, list[str]] = field(default_factory=dict)


class Evidence:
    def __init__(self, record: Record, candidates: list[Row] | None = None) -> None:
        """`candidates` stands in for the record's table, while the verdict is still training."""
        # Candidates first: they are written last, so every row that they name is then there.
        self.rows = record.rows("candidates") if candidates is None else candidates
        self.record = record
        self.datasets: dict[str, str] = {row["split"]: row["dataset"] for row in self.rows}
        found: dict[tuple[str, str], Candidate] = {}
        for row in self.rows:
            new = Candidate(row["name"], row["scope"], row["trial_id"])
            candidate = found.setdefault((row["name"], row["scope"]), new)
            candidate.policies[row["split"]] = json.loads(row["policy"])
            candidate.runs.setdefault(row["split"], []).append(row["run_id"])
        self.candidates = list(found.values())
        runs = record.read("runs").filter(pc.field("stage") == "verdict").to_pylist()
        self.runs = {run["run_id"]: run for run in runs}

    def candidate(self, name: str, trial_id: int | None, split: str) -> Candidate:
        """The candidate for a policy in the report, where a winning trial goes by another name."""
        return next(
            c
            for c in self.candidates
            if c.trial_id == trial_id
            and split in c.runs
            and (trial_id is not None or c.name == name)
        )

    def fault(self, candidate: Candidate) -> str | None:
        """Why a candidate has no score, if any run is incomplete.

        Averaging the rest would be biased.
        """
        for split, ids in candidate.runs.items():
            for run in (
                self.runs.get(run_id, {"status": "failed", "error": None}) for run_id in ids
            ):
                if run["status"] != "complete":
                    cause = (run["error"] or "it is being tried again").partition("\n")[0]
                    return f"{run['status']} on {split}: {cause}"
        return None

    def val_scores(self, candidate: Candidate, splits: Sequence[str]) -> dict[str, np.ndarray]:
        """By split, each seed's score in the sweep's metric."""
        return {s: np.array([self.runs[i]["score"] for i in candidate.runs[s]]) for s in splits}

    def has(self, candidate: Candidate, split: str, part: str) -> bool:
        return (candidate.runs[split][0], part) in self._answers

    def correct(
        self, candidate: Candidate, splits: Sequence[str], *parts: str
    ) -> dict[str, np.ndarray]:
        """By split, ``(seeds, images)``: whether each prediction was right."""
        return {
            s: np.hstack([[self._answers[i, p][1] for i in candidate.runs[s]] for p in parts])
            for s in splits
        }

    def sample(self, candidate: Candidate, split: str, part: str, *further: str) -> Sample:
        """The images of `part`, which is the one reported on, and then those of `further` parts."""
        dataset, run = self.datasets[split], candidate.runs[split][0]
        columns = self._examples[dataset]
        parts = [self._answers[run, name][0] for name in (part, *further)]
        examples = np.concatenate(parts)
        at = np.searchsorted(columns["example"], examples)
        labels, groups, clusters = (columns[name][at] for name in ("label", "group", "cluster"))
        reported = np.arange(len(examples)) < len(parts[0])
        return Sample(
            dataset, examples, labels, groups, clusters, reported, self._bases.get(dataset)
        )

    @cached_property
    def _bases(self) -> Mapping[str, str]:
        return {each.name: each.base for each in self.record.last_launch().datasets}

    @cached_property
    def _examples(self) -> Mapping[str, Mapping[str, np.ndarray]]:
        table = self.record.read("examples", ["dataset", "example", "label", "group", "cluster"])
        groups = pc.coalesce(table["group"], table["label"])
        table = table.drop_columns("group").append_column("group", groups)
        return {
            name: {column: own[column].to_numpy() for column in own.column_names}
            for name in set(self.datasets.values())
            for own in [table.filter(pc.field("dataset") == name)]
        }

    @cached_property
    def _answers(self) -> Mapping[tuple[str, str], tuple[np.ndarray, np.ndarray]]:
        """By run and part: the examples, and whether each was classified correctly."""
        table = self.record.read("predictions", ["run_id", "part", "example", "label", "predicted"])
        table = table.append_column("correct", pc.equal(table["label"], table["predicted"]))
        lists = [("example", "list"), ("correct", "list")]
        grouped = table.group_by(["run_id", "part"], use_threads=False).aggregate(lists)
        columns = (grouped[name] for name in ("run_id", "part", "example_list", "correct_list"))
        return {
            (run.as_py(), part.as_py()): _last_copy(_array(examples), _array(correct))
            for run, part, examples, correct in zip(*columns, strict=True)
        }


def _last_copy(examples: np.ndarray, correct: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Release 0.1.0 could record a run twice. Each copy begins with the same example."""
    start = np.flatnonzero(examples == examples[0])[-1]
    return examples[start:], correct[start:]


def _array(values: pa.ListScalar) -> np.ndarray:
    return values.values.to_numpy(zero_copy_only=False)
