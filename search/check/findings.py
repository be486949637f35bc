"""Gathers what `augtune check` reports: image counts, duplicates, resolution and cost."""

import time
from contextlib import ExitStack
from functools import partial

import numpy as np
from pydantic import BaseModel

from pipelines.datasets import Dataset, Split
from search.check.cost import Cost, counted_cost
from search.engine.progress import Progress
from search.inputs import Inputs
from search.runtime.bundle import Code
from search.sweep import Sweep
from search.verdict.intervals import Estimator, Resolution, sample_of


class SplitCounts(BaseModel):
    name: str
    dataset: str
    train: int  # including in_domain
    in_domain: int
    val: int
    test: int
    classes: list[str]
    by_class: dict[str, dict[str, int]]  # each class's train, val and test
    missing: dict[str, list[str]]  # the classes that a part lacks, where it lacks any
    resolution: Resolution  # of this split alone


class Copy(BaseModel):
    dataset: str
    image: str
    original: str


class Check(BaseModel):
    splits: list[SplitCounts]
    copies: list[Copy] | None  # null where the images were not opened
    doubtful_copies: list[Copy] | None  # look-alikes that are still scored
    skipped: list[str]
    resolution: Resolution  # of the verdict over all the splits, in the sweep's objective
    cost: Cost
    synthetic: bool
    notes: list[str]


def check_of(sweep: Sweep, progress: Progress, quick: bool = False, code: Code = ()) -> Check:
    """Unless `quick` is set, this builds the image stores, which the sweep then reuses."""
    inputs = Inputs(sweep)
    cost = counted_cost(inputs) if quick else _prepare_and_time(inputs, progress, code)
    datasets = inputs.data.datasets.values()
    return Check(
        splits=[_counts(d, s, inputs) for d in datasets for s in d.splits.values()],
        copies=None if quick else [c for d in datasets for c in _copies(d, d.copies)],
        doubtful_copies=(
            None if quick else [c for d in datasets for c in _copies(d, d.doubtful_copies)]
        ),
        skipped=sorted({fault for own in inputs.data.skipped.values() for fault in own}),
        resolution=_resolution(inputs, list(inputs.data.splits)),
        cost=cost,
        synthetic=any(dataset.collection.synthetic for dataset in datasets),
        notes=list(inputs.notes()),
    )


def _prepare_and_time(inputs: Inputs, progress: Progress, code: Code) -> Cost:
    started = time.monotonic()
    from search.check.timing import timed_cost  # imports Ray
    from search.runtime.workers import build_store, ready_workers

    with ExitStack() as stack:
        workers = ready_workers(inputs, inputs.cache, progress, None, code, shared=False)
        placement, _ = stack.enter_context(workers)
        ray_seconds = time.monotonic() - started
        stack.enter_context(progress)
        inputs.build_stores(partial(build_store, progress))
        if inputs.sweep.starts:  # The race times its own networks, and fits the work to them.
            return counted_cost(inputs)
        progress.say("Timing a few steps of each kind of run")
        return timed_cost(inputs, placement, ray_seconds)


def _resolution(inputs: Inputs, splits: list[str]) -> Resolution:
    samples = {}
    for split in splits:
        reader = inputs.data.splits[split].reader
        dataset = inputs.data.datasets[reader.title]
        samples[split] = sample_of(dataset, dataset.splits[split], reader.base_title)
    return Estimator(samples, inputs.sweep.search.metric, inputs.sweep.search.combine).resolution()


def _counts(dataset: Dataset, split: Split, inputs: Inputs) -> SplitCounts:
    classes, labels = dataset.collection.classes, dataset.collection.labels
    parts = {"train": np.append(split.train, split.in_domain), "val": split.val, "test": split.test}
    counts = {part: np.bincount(labels[r], minlength=len(classes)) for part, r in parts.items()}
    trained = np.flatnonzero(counts["train"])
    lacking = {
        part: [name for name, count in zip(classes, counts[part], strict=True) if not count]
        for part, rows in parts.items()
        if len(rows)
    }
    return SplitCounts(
        name=split.name,
        dataset=dataset.name,
        train=len(parts["train"]),
        in_domain=len(split.in_domain),
        val=len(split.val),
        test=len(split.test),
        classes=[classes[label] for label in trained],
        by_class={classes[at]: {part: counts[part][at] for part in parts} for at in trained},
        missing={part: names for part, names in lacking.items() if names},
        resolution=_resolution(inputs, [split.name]),
    )


def _copies(dataset: Dataset, originals: dict[int, int]) -> list[Copy]:
    paths = dataset.collection.manifest["path"]
    return [
        Copy(dataset=dataset.name, image=paths[row].as_py(), original=paths[original].as_py())
        for row, original in originals.items()
    ]
