"""Pre-trains a source model, against PGD where epsilon is above 0."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

from pipelines import ranks
from pipelines.cache import building
from pipelines.datasets import Dataset
from pipelines.fitting import device_for, fit, trainer_for
from pipelines.jobs import Epoch, Outcome, Pretraining, Resources
from pipelines.sources.weights import save_weights


def pretrain(job: Pretraining, dataset: Dataset, resources: Resources) -> Iterator[Epoch | Outcome]:
    (split,) = dataset.splits.values()
    # Another sweep that shares the cache may want it too.
    with nullcontext() if ranks.rank() else building(job.target):
        outcome = Outcome("complete")
        if not ranks.as_the_first_says(job.target.exists(), device_for(resources)):
            trainer = trainer_for(job, dataset, split, resources, job.radius)
            outcome = yield from fit(job, trainer, dataset, split, resources)
            if outcome.status == "complete" and not ranks.rank():
                save_weights(trainer.model.backbone(), job.target)
    yield replace(outcome, predictions={})
