"""Writes a finished job into the record."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime

import numpy as np

from pipelines.datasets import Dataset
from pipelines.datasets.samples.subsets import capped
from pipelines.jobs import Epoch, Job, Outcome, Pretraining, Status, Training
from search.engine.planner import Plan
from search.record import Record, Row


@dataclass
class Result:
    """Everything that a worker has reported about its job so far."""

    epochs: list[Epoch] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    device: str | None = None
    threads: int | None = None
    node: str | None = None
    seconds: float = 0
    done: bool = False

    def ended(self, job: Job, status: Status, error: str | None = None) -> Result:
        """The final result of a job that the driver ends early, with `status` for each of its runs."""
        splits = list(job.runs) if isinstance(job, Training) and job.runs else [None]
        epoch = len(self.epochs) or None
        outcomes = [Outcome(status, split, epoch=epoch, error=error) for split in splits]
        return replace(self, outcomes=outcomes, done=True)


def write_runs(record: Record, plan: Plan, result: Result, dataset: Dataset) -> list[Row]:
    """Writes the detail tables first and `runs` last, so that a run counts only once it is whole.

    Returns the rows added to `runs`.
    """
    job, runs = plan.job, []
    epochs: list[Row] = []
    scores: list[Row] = []
    probes: list[Row] = []
    heads: list[Row] = []
    dataset = capped(dataset, job.settings.max_images)
    for outcome in result.outcomes:
        assert outcome.split
        run = {"run_id": job.runs[outcome.split], "trial_id": plan.trial_id, "split": outcome.split}
        epochs += [run | asdict(epoch) for epoch in result.epochs]
        probes += [run | asdict(outcome.svm) | {"score": outcome.score}] if outcome.svm else []
        heads += [run | asdict(outcome.head)] if outcome.head else []
        for part, predicted in outcome.predictions.items():
            rows = dataset.splits[outcome.split].part(part)
            scores += [run | {"part": part} | row for row in _scores(dataset, rows, predicted)]
            if job.scores_test:
                _write_predictions(record, run | {"part": part}, dataset, rows, predicted)
        runs.append(
            run
            | _ending(result, outcome)
            | {
                "dataset": job.dataset,
                "stage": plan.stage,
                "seed": job.seed,
                "epoch": outcome.epoch,
                "source_id": job.start and job.start.stem,
                "settings": json.dumps(job.settings.effective()),
                "threads": result.threads,
                "node": result.node,
            }
        )
    record.append("epochs", epochs)
    record.append("scores", scores)
    record.append("probes", probes)
    record.append("heads", heads)
    record.append("runs", runs)
    return runs


def write_source(record: Record, job: Pretraining, stage: str, result: Result) -> Row:
    row = _ending(result, result.outcomes[0]) | {
        "source_id": job.id,
        "stage": stage,
        "seed": job.seed,
        "epsilon": job.epsilon,
        "radius": job.radius,
        "settings": json.dumps(job.settings.effective()),
    }
    if result.epochs or row["status"] != "complete":  # Otherwise another sweep trained it.
        record.append("sources", [row])
    return row


def _ending(result: Result, outcome: Outcome) -> Row:
    return {
        "status": outcome.status,
        "score": outcome.score,
        "error": outcome.error,
        "device": result.device,
        "seconds": result.seconds / len(result.outcomes),
        "finished_at": datetime.now(UTC),
    }


def _scores(dataset: Dataset, rows: np.ndarray, predicted: np.ndarray) -> Sequence[Row]:
    """Accuracy rows: one for all the images, with a null group, and one for each group."""
    collection = dataset.collection
    correct, groups = predicted == collection.labels[rows], collection.groups[rows]
    sizes, hits = np.bincount(groups), np.bincount(groups, correct)
    return [{"group": None, "images": len(rows), "accuracy": correct.mean()}] + [
        {"group": collection.group_names[g], "images": sizes[g], "accuracy": hits[g] / sizes[g]}
        for g in np.flatnonzero(sizes)
    ]


def _write_predictions(
    record: Record, run: Row, dataset: Dataset, rows: np.ndarray, predicted: np.ndarray
) -> None:
    classes = np.array(dataset.collection.classes, object)
    constants = {key: run[key] for key in ("run_id", "split", "part")} | {"dataset": dataset.name}
    columns = {
        "example": rows,
        "label": classes[dataset.collection.labels[rows]],
        "predicted": classes[predicted],
    }
    record.append("predictions", {k: [v] * len(rows) for k, v in constants.items()} | columns)
