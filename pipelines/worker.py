"""Runs any job on this process's share of the machine."""

from collections.abc import Iterator
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import torch

from pipelines.datasets import Dataset, Split
from pipelines.datasets.samples.subsets import capped, merged
from pipelines.factories import unpack
from pipelines.jobs import Epoch, Extraction, Job, Outcome, Pretraining, Training, weights_file
from pipelines.metrics import cells_of, score_of
from pipelines.models.devices import device_for
from pipelines.models.memory import keep_freed_memory
from pipelines.resources import Resources
from pipelines.training.pretrain import pretrain


def configure_worker(job: Job, resources: Resources) -> None:
    settings = job.settings
    keep_freed_memory((settings.method, settings.model, settings.size, settings.train.batch_size))
    torch.set_num_threads(resources.threads)
    torch.backends.cudnn.benchmark = True
    if job.code:
        unpack(job.code)


def execute(job: Job, dataset: Dataset, resources: Resources) -> Iterator[Epoch | Outcome]:
    """Runs the job, yielding each epoch as it ends and an outcome for each of its runs."""
    configure_worker(job, resources)
    if isinstance(job, Pretraining):
        return pretrain(job, dataset, resources)
    if isinstance(job, Extraction):
        return resolve_name("pipelines.frozen.run:extract")(job, dataset, resources)
    assert isinstance(job, Training)
    dataset = capped(dataset, job.settings.max_images)
    if dataset.one_model and len(dataset.splits) > 1:
        return _train_once(job, dataset, resources)
    return resolve_name(job.settings.procedure.runner)(job, dataset, resources)


def _train_once(job: Training, dataset: Dataset, resources: Resources) -> Iterator[Epoch | Outcome]:
    """Trains one model on the splits' shared images, and scores it on each split's own."""
    whole, (first, *others) = merged(dataset), job.runs.values()
    as_one = replace(job, runs={whole.name: first}), replace(dataset, splits={whole.name: whole})
    for event in resolve_name(job.settings.procedure.runner)(*as_one, resources):
        if isinstance(event, Epoch):
            yield event
            continue
        if job.weights and event.status == "complete":
            for run_id in others:
                content = weights_file(job.weights, first).read_bytes()
                weights_file(job.weights, run_id).write_bytes(content)
        yield from (_on_split(event, whole, dataset.splits[s], dataset, job) for s in job.runs)


def _on_split(
    outcome: Outcome, whole: Split, split: Split, dataset: Dataset, job: Training
) -> Outcome:
    if outcome.status != "complete":
        return replace(outcome, split=split.name)
    predictions = {
        part: outcome.predictions[part][np.searchsorted(whole.part(part), rows)]
        for part, rows in split.scored(job.scores_test).items()
    }
    labels, groups = dataset.collection.labels[split.val], dataset.collection.groups[split.val]
    score = score_of(job.metric, predictions["val"] == labels, cells_of(job.metric, labels, groups))
    return replace(outcome, split=split.name, score=score, predictions=predictions)


def device_name(resources: Resources) -> str:
    device = device_for(resources)
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return "cpu"
