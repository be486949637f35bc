"""The jobs on frozen features: caching embeddings, and fitting and scoring a head on them."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits
from torch import Tensor

from pipelines.datasets import Dataset, Split
from pipelines.frozen.embedding import FrozenFeatures
from pipelines.frozen.head import Examples, fit_head
from pipelines.frozen.selection import Validation, choose_recipe, folds_of
from pipelines.jobs import Extraction, HeadFit, Outcome, Training
from pipelines.metrics import cells_of, score_of
from pipelines.models.weights import save_with_backbone, serialised
from pipelines.resources import Resources


def extract(job: Extraction, dataset: Dataset, resources: Resources) -> Iterator[Outcome]:
    extracted = FrozenFeatures(job, dataset, resources).extract(job.rows, job.seconds, job.timed)
    yield Outcome("complete", extracted=extracted)


def frozen(job: Training, dataset: Dataset, resources: Resources) -> Iterator[Outcome]:
    features = FrozenFeatures(job, dataset, resources)

    def write_backbone(file: Path) -> None:
        if job.start:
            shutil.copyfile(resources.local(job.start), file)
        else:
            file.write_bytes(serialised(features.starting_model().backbone()))

    for name, run_id in job.runs.items():
        outcome, head = fit_and_score(job, dataset, dataset.splits[name], features.of, resources)
        if job.weights and head:
            assert job.features
            key = job.start.stem if job.start else job.features.name
            save_with_backbone(head, write_backbone, key, job.weights, run_id)
        yield outcome


def fit_and_score(
    job: Training,
    dataset: Dataset,
    split: Split,
    embed: Callable[[np.ndarray], np.ndarray],
    resources: Resources,
) -> tuple[Outcome, dict[str, Tensor]]:
    """The run's outcome and its head's weights. `embed` gives the embeddings of rows.

    A head that trains on val is scored there by cross-validation. Test is embedded only after the
    head is final, and so enters no statistic.
    """
    collection, classes = dataset.collection, len(dataset.collection.classes)
    rows = np.concatenate([split.train, split.val])
    features = embed(rows)
    if not np.isfinite(features).all():
        return Outcome("diverged", split.name, error="the network's features are not finite"), {}
    both = Examples(normalize(features, copy=False), collection.labels[rows])
    train, val = both[: len(split.train)], both[len(split.train) :]
    with threadpool_limits(resources.threads):
        folds = None
        if dataset.val_is_shifted and len(val):
            grouped = collection.manifest["group"].take(split.val).is_valid().to_numpy()
            folds = folds_of(val, np.where(grouped, collection.groups[split.val], -1))
        validation = Validation(train, val, folds, classes)
        recipe = choose_recipe(job.settings.head, validation)
        head = fit_head(recipe, train, val, classes)
        predictions = {
            part: validation.predictions(recipe)
            if part == "val"
            else head.predict(normalize(embed(rows)))
            for part, rows in split.scored(with_test=job.scores_test).items()
        }
    score = None
    if len(val):
        cells = cells_of(job.metric, val.labels, collection.groups[split.val])
        score = score_of(job.metric, predictions["val"] == val.labels, cells)
    shifted = len(val) if recipe.shifted_weight else 0
    fit = HeadFit(**asdict(recipe), train_images=len(train), shifted_images=shifted)
    weights = {"probe.weight": torch.tensor(head.weight), "probe.bias": torch.tensor(head.bias)}
    return Outcome("complete", split.name, score, predictions=predictions, head=fit), weights
