"""A run that freezes the network and fits a linear SVM on one layer's features."""

import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from pipelines.datasets import Dataset, Split
from pipelines.jobs import Outcome, SvmFit, Training
from pipelines.metrics import cells_of, score_of
from pipelines.models.weights import save_with_backbone, serialised
from pipelines.probe.features import Extractor
from pipelines.probe.svm import fit_probe
from pipelines.resources import Resources
from pipelines.storage.checkpoints import Checkpoint


def probe(job: Training, dataset: Dataset, resources: Resources) -> Iterator[Outcome]:
    """An outcome for each of the job's splits, which share one forward pass."""
    checkpoint = Checkpoint(job.checkpoint, resources.checkpoint_seconds)
    done, started = _restored(checkpoint.read()), time.monotonic()
    extractor = Extractor(job, len(dataset.collection.classes), resources)
    features = extractor.features()
    trained = np.unique(np.concatenate([dataset.splits[name].train for name in job.runs]))
    copies = [extractor.augmented(trained, copy) for copy in range(job.settings.probe.copies)]
    shared_seconds = (time.monotonic() - started) / len(job.runs)
    for name in job.runs:
        if name not in done:
            split = dataset.splits[name]
            at = np.searchsorted(trained, split.train)
            blocks = [(features, split.train), *((copy, at) for copy in copies)]
            done[name] = _fit(job, dataset, split, extractor, blocks, shared_seconds)
            checkpoint.write_if_due(lambda: _saved(done))
        yield done[name]


def _fit(
    job: Training,
    dataset: Dataset,
    split: Split,
    extractor: Extractor,
    blocks: list[tuple[np.ndarray, np.ndarray]],
    feature_seconds: float,
) -> Outcome:
    collection, started, features = dataset.collection, time.monotonic(), blocks[0][0]
    if not all(np.isfinite(block.sum()) for block, _ in blocks):
        return Outcome("diverged", split.name, error="the network's features are not finite")
    labels, groups = collection.labels[split.train], collection.groups[split.train]
    classes, device = len(collection.classes), extractor.images.device
    svm = fit_probe(blocks, labels, groups, classes, job.settings.probe, device)
    predictions = {
        part: svm.predict(features, rows)
        for part, rows in split.scored(with_test=job.scores_test).items()
    }
    if job.weights:
        head = {"probe.weight": torch.tensor(svm.weight), "probe.bias": torch.tensor(svm.bias)}
        save_with_backbone(
            head,
            lambda file: file.write_bytes(serialised(extractor.model.backbone())),
            extractor.key,
            job.weights,
            job.runs[split.name],
        )
    truth = collection.labels[split.val]
    cells = cells_of(job.metric, truth, collection.groups[split.val])
    score = score_of(job.metric, predictions["val"] == truth, cells)
    seconds = time.monotonic() - started
    fit = SvmFit(extractor.layer, svm.c, svm.converged, svm.cv_accuracy, feature_seconds, seconds)
    return Outcome("complete", split.name, score, predictions=predictions, svm=fit)


def _saved(done: dict[str, Outcome]) -> dict[str, Any]:
    return {
        name: asdict(outcome)
        | {"predictions": {part: torch.tensor(p) for part, p in outcome.predictions.items()}}
        for name, outcome in done.items()
        if outcome.svm
    }


def _restored(saved: dict[str, Any]) -> dict[str, Outcome]:
    for fields in saved.values():
        fields["predictions"] = {part: p.numpy() for part, p in fields["predictions"].items()}
        fields["svm"] = SvmFit(**fields["svm"])
    return {name: Outcome(**fields) for name, fields in saved.items()}
