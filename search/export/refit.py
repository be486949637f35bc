"""Trains a verdict's policy again on all the labelled photos, in this process and without Ray."""

import tempfile
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import torch
from torch import Tensor

from pipelines.datasets import Dataset
from pipelines.datasets.samples.subsets import capped, for_refit
from pipelines.errors import InputError
from pipelines.fields import Flat
from pipelines.images.build import prepare
from pipelines.images.store import ImageStore
from pipelines.jobs import Outcome
from pipelines.models.weights import run_weights
from pipelines.resources import Resources
from pipelines.settings import RunSettings
from pipelines.storage import Location
from search.engine.launch import inputs_for
from search.engine.planner import Planner
from search.inputs import Inputs
from search.inputs.fingerprints import CODE_OF
from search.record import Record, Row

STAGE = "refit"
# With nothing held out, this many training images stand in for val, to detect divergence.
_WATCHED_IMAGES = 64


def refit(
    record: Record, policy: Flat, run: Row, say: Callable[[str], None]
) -> tuple[dict[str, Tensor], str]:
    """The weights of `run` trained again, and a statement of what they were trained on."""
    inputs, split = _recorded_inputs(record), run["split"]
    with tempfile.TemporaryDirectory(prefix="augtune-") as scratch:
        folder = Location(scratch)
        (plan,) = Planner(inputs, folder).plans({split: policy}, run["seed"], STAGE)
        job, dataset = plan.job, inputs.data.datasets[plan.job.dataset]
        if (job.start and job.start.stem) != run["source_id"]:
            raise InputError("The starting weights have changed since the sweep. Restore them.")
        if job.start and not job.start.exists():
            raise InputError(f"The source model {job.start} is missing. Restore the cache.")
        sample = for_refit(capped(dataset, job.settings.max_images), split)
        used, total = _photos(sample), _photos(for_refit(dataset, split))
        extent = f"all {total:,} labelled photos"
        if used < total:
            extent = f"the {used:,} of {total:,} labelled photos that the sweep had time for"
        say(f"Training again on {extent}")
        job = replace(job, weights=folder, best_epoch=False)
        gpu = torch.cuda.is_available() and inputs.sweep.resources.device != "cpu"
        resources = Resources(torch.get_num_threads(), float(gpu), checkpoint_seconds=np.inf)
        runner = resolve_name(job.settings.procedure.runner)
        outcome: Outcome = deque(runner(job, _arranged(sample, job.settings), resources), 1)[0]
        if outcome.status != "complete":
            raise InputError(f"Training again {outcome.status}: {outcome.error}.")
        return run_weights(folder, job.runs[split]), (
            f"Trained again on {extent}, including the test photos. The verdict's accuracy is "
            "therefore not a measurement of this model."
        )


def _recorded_inputs(record: Record) -> Inputs:
    def build(store: ImageStore, dataset: Dataset) -> None:
        prepare(store, dataset.collection.manifest, lambda _: None, map)

    launch, own_cache = record.last_launch(), record.folder / "cache"
    inputs = inputs_for(record, launch.sweep, own_cache if own_cache.is_dir() else None)
    inputs.build_stores(build)
    for name, fingerprint in inputs.fingerprints().items():
        if launch.fingerprints.get(name, fingerprint) != fingerprint and not (
            inputs.from_release and name.startswith(CODE_OF)
        ):
            raise InputError(f"{name} has changed since the sweep. Restore it, or run a new sweep.")
    return inputs


def _photos(dataset: Dataset) -> int:
    (split,) = dataset.splits.values()
    return len(split.train) + len(split.val)


def _arranged(dataset: Dataset, settings: RunSettings) -> Dataset:
    """Only a head gives the shifted photos a weight of their own. Otherwise they join train."""
    ((name, split),), method = dataset.splits.items(), settings.procedure
    weighted = method.fits_head and settings.head.shifted_weight != 0
    if weighted and not method.trains_network:
        return dataset
    train = np.union1d(split.train, split.val)
    if weighted and len(split.val):
        return replace(dataset, splits={name: replace(split, train=train)})
    watched = train[:: max(1, len(train) // _WATCHED_IMAGES)]
    # A head's settings must not be chosen on images that it is fitted on.
    val = watched if method.trains_network or not method.fits_head else train[:0]
    return replace(
        dataset, splits={name: replace(split, train=train, val=val)}, val_is_shifted=False
    )
