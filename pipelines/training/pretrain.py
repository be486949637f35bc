"""Pre-trains the model that fine-tuning starts from, adversarially if epsilon is above 0."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

from pipelines.datasets import Dataset
from pipelines.jobs import Epoch, Outcome, Pretraining
from pipelines.models.devices import device_for
from pipelines.models.weights import save_weights
from pipelines.resources import Resources
from pipelines.storage.cache import building
from pipelines.training import distributed
from pipelines.training.loop import fit, trainer_for


def pretrain(job: Pretraining, dataset: Dataset, resources: Resources) -> Iterator[Epoch | Outcome]:
    (split,) = dataset.splits.values()
    # The lock stops another sweep that shares the cache from training the same model at once.
    with nullcontext() if distributed.rank() else building(job.target):
        outcome = Outcome("complete")
        if not distributed.broadcast_flag(job.target.exists(), device_for(resources)):
            trainer = trainer_for(job, dataset, split, resources, job.radius)
            outcome = yield from fit(job, trainer, dataset, split, resources)
            if outcome.status == "complete" and not distributed.rank():
                save_weights(trainer.model.backbone(), job.target)
    yield replace(outcome, predictions={})
