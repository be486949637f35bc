"""The `lp_ft` method: fit a head on frozen features, fine-tune everything, and fit the head again.

A random head's first gradients distort the pre-trained features, which costs most on shifted data
(Kumar et al. 2022). The network is fine-tuned on train alone. Val's photos enter only the last head,
so that val can still score the run by cross-validation without fine-tuning once for each fold.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from pipelines.datasets import Dataset
from pipelines.frozen.embedding import FrozenFeatures, embeddings
from pipelines.frozen.head import Examples, Recipe, fit_head
from pipelines.frozen.run import fit_and_score
from pipelines.jobs import Epoch, Outcome, Training, weights_file
from pipelines.models.classifier import Classifier, Embedding
from pipelines.models.weights import save_weights
from pipelines.resources import Resources
from pipelines.settings.sections.head import DEFAULT_PENALTIES
from pipelines.training.loop import fit, trainer_for


def lp_ft(job: Training, dataset: Dataset, resources: Resources) -> Iterator[Epoch | Outcome]:
    ((name, run_id),) = job.runs.items()
    split, collection = dataset.splits[name], dataset.collection
    trainer = trainer_for(job, dataset, split, resources)
    features = FrozenFeatures(job, dataset, resources).of(split.train)
    _start_head(trainer.model, features, collection.labels[split.train], len(collection.classes))
    trained = yield from fit(job, trainer, dataset, split, resources, job.metric, job.best_epoch)
    if trained.status != "complete":
        yield trained
        return
    network = Embedding(deepcopy(trainer.model)).for_speed()

    def embed(rows: np.ndarray) -> np.ndarray:
        batches = embeddings(network, trainer.view, trainer.images, rows, job.settings.size)
        return np.concatenate(list(batches))

    outcome, head = fit_and_score(job, dataset, split, embed, resources)
    if job.weights and head:
        save_weights(trainer.model.backbone() | head, weights_file(job.weights, run_id))
    yield replace(outcome, epoch=trained.epoch)


def _start_head(model: Classifier, features: np.ndarray, labels: np.ndarray, classes: int) -> None:
    """The network's own head cannot normalise each embedding, so it takes their mean length."""
    length = float(np.linalg.norm(features, axis=1).mean())
    train = Examples(features / length, labels)
    recipe = Recipe("logistic", DEFAULT_PENALTIES["logistic"], shifted_weight=0, centre=False)
    head = fit_head(recipe, train, train[:0], classes)
    model.set_head(torch.tensor(head.weight / length), torch.tensor(head.bias))
