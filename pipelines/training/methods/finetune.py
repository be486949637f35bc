"""The `finetune` method: trains a network on one split, then predicts its evaluation sets."""

from collections.abc import Iterator
from dataclasses import replace

from pipelines.datasets import Dataset
from pipelines.jobs import Epoch, Outcome, Training, weights_file
from pipelines.models.weights import save_weights
from pipelines.resources import Resources
from pipelines.training.loop import fit, trainer_for


def finetune(job: Training, dataset: Dataset, resources: Resources) -> Iterator[Epoch | Outcome]:
    ((name, run_id),) = job.runs.items()
    split = dataset.splits[name]
    trainer = trainer_for(job, dataset, split, resources)
    outcome = yield from fit(job, trainer, dataset, split, resources, job.metric, job.best_epoch)
    if outcome.status == "complete":
        predictions = outcome.predictions | {
            part: trainer.logits(rows).argmax(1).int().cpu().numpy()
            for part, rows in split.scored(with_test=job.scores_test).items()
            if part not in outcome.predictions
        }
        outcome = replace(outcome, predictions=predictions)
        if job.weights:
            save_weights(trainer.model.state_dict(), weights_file(job.weights, run_id))
    yield outcome
