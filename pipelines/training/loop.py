"""Runs a trainer's epochs, with validation after each one and periodic checkpoints."""

import math
import time
from collections.abc import Generator
from dataclasses import astuple
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from pipelines.datasets import Dataset, Split
from pipelines.images.batches import images_of
from pipelines.jobs import Epoch, Job, Outcome
from pipelines.metrics import Metric, cells_of, score_of
from pipelines.models.devices import device_for
from pipelines.models.weights import starting_model
from pipelines.resources import Resources
from pipelines.storage.checkpoints import Checkpoint
from pipelines.training import distributed
from pipelines.training.schedule import has_ended
from pipelines.training.trainer import Trainer


def trainer_for(
    job: Job, dataset: Dataset, split: Split, resources: Resources, radius: float = 0
) -> Trainer:
    collection = dataset.collection
    images = images_of(job.store, device_for(resources), resources)
    model = starting_model(job, len(collection.classes), resources)
    return Trainer(model, images, collection.labels, split.train, job.settings, job.seed, radius)


def fit(
    job: Job,
    trainer: Trainer,
    dataset: Dataset,
    split: Split,
    resources: Resources,
    metric: Metric = "accuracy",
    best_epoch: bool = False,
) -> Generator[Epoch, None, Outcome]:
    """Trains to the end of the schedule, yielding every epoch, including any from a checkpoint.

    The model ends with the last epoch's weights or, with `best_epoch`, those that scored highest on
    the validation set. The outcome has that epoch's validation predictions, unless the epoch ran
    before the checkpoint.
    """
    labels = dataset.collection.labels[split.val]
    cells = cells_of(metric, labels, dataset.collection.groups[split.val])
    history: list[Epoch] = []
    best: dict[str, torch.Tensor] = {}
    predictions: dict[str, np.ndarray] = {}
    checkpoint = Checkpoint(job.checkpoint, resources.checkpoint_seconds)

    def progress() -> dict[str, Any]:
        return {"trainer": trainer.state(), "history": [*map(astuple, history)], "best": best}

    if saved := checkpoint.read():
        trainer.restore(saved["trainer"])
        history, best = [Epoch(*epoch) for epoch in saved["history"]], saved["best"]
        yield from history
    while not has_ended(trainer.train, trainer.epoch, trainer.plateau):
        started = time.monotonic()
        loss = float(trainer.train_epoch())
        logits = trainer.logits(split.val).cpu()
        if not math.isfinite(loss) or not logits.isfinite().all():
            error = "the loss is no longer finite; a lower learning rate usually fixes this"
            return Outcome("diverged", split.name, epoch=trainer.epoch, error=error)
        trainer.plateau.update(
            float(cross_entropy(logits, torch.from_numpy(labels))), trainer.train
        )
        predicted = logits.argmax(1).int().numpy()
        score = score_of(metric, predicted == labels, cells)
        if not best_epoch or all(score > earlier.score for earlier in history):
            predictions = {"val": predicted}
            if best_epoch:
                best = {key: value.clone() for key, value in trainer.model.state_dict().items()}
        history.append(Epoch(trainer.epoch, loss, score, time.monotonic() - started))
        if not distributed.rank():
            checkpoint.write_if_due(progress)
        yield history[-1]
    chosen = history[-1]
    if best_epoch:
        chosen = max(history, key=lambda epoch: epoch.score)
        trainer.model.load_state_dict(best)
    return Outcome("complete", split.name, chosen.score, chosen.epoch, predictions)
