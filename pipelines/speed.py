"""Times a small sample of a job, with its real images and network, to estimate its duration."""

import time
from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import torch

from pipelines.augment.basic import Resize
from pipelines.datasets import Dataset, Split
from pipelines.frozen.embedding import embeddings
from pipelines.images.batches import images_of
from pipelines.jobs import Job, Pace, Pretraining
from pipelines.models.classifier import Classifier, Embedding
from pipelines.models.devices import device_for
from pipelines.models.weights import starting_model
from pipelines.probe.features import BATCH, Extractor
from pipelines.resources import Resources
from pipelines.training.trainer import Trainer
from pipelines.worker import configure_worker

TIMED_SECONDS = 0.7
MAX_SVM_ROWS = 2000


def pace_of(job: Job, dataset: Dataset, resources: Resources) -> Pace:
    configure_worker(job, resources)
    split = next(iter(dataset.splits.values()))
    if job.start and not job.start.exists():  # Not built yet; random weights are just as fast.
        job = replace(job, start=None)
    return resolve_name(job.settings.procedure.timer)(job, dataset, split, resources)


def time_training(job: Job, dataset: Dataset, split: Split, resources: Resources) -> Pace:
    settings, labels = job.settings, dataset.collection.labels
    images = images_of(job.store, device_for(resources), resources)
    radius = job.radius if isinstance(job, Pretraining) else 0

    def set_up() -> Trainer:
        model = starting_model(job, len(dataset.collection.classes), resources)
        model.freeze(0 if settings.source.kind == "none" else settings.train.freeze)
        return Trainer(model, images, labels, split.train, settings, job.seed, radius)

    def train(rows: np.ndarray) -> None:
        trainer.rows, trainer.epoch = rows, 0
        float(trainer.train_epoch())

    trainer, batch = set_up(), settings.train.batch_size
    return Pace(
        setup=_seconds(set_up),
        training=_seconds_per_image(train, split.train, batch),
        evaluation=_seconds_per_image(lambda rows: trainer.logits(rows).cpu(), split.val, batch),
        weight_bytes=_bytes_of(trainer.model),
    )


def time_probe(job: Job, dataset: Dataset, split: Split, resources: Resources) -> Pace:
    """Times a probe. The SVM's fitting time is assumed to be linear in the number of rows."""
    from pipelines.probe.svm import fit_probe

    collection, seen = dataset.collection, list[tuple[np.ndarray, np.ndarray]]()

    def set_up() -> Extractor:
        return Extractor(job, len(collection.classes), resources)

    def extract(rows: np.ndarray) -> None:
        seen.append((rows, extractor.augmented(rows, 0)))

    extractor = set_up()
    mixed = np.random.default_rng(0).permutation(split.train)[:MAX_SVM_ROWS]
    # Cross-validation needs a few images of each class, however slow the network is.
    least = max(BATCH, 4 * len(collection.classes))
    extraction = _seconds_per_image(extract, mixed, least)
    rows, features = seen[-1]
    blocks = [(features, np.arange(len(rows)))]
    known = collection.labels[rows], collection.groups[rows], len(collection.classes)
    how = job.settings.probe, extractor.images.device
    fitting = min(_seconds(lambda: fit_probe(blocks, *known, *how)) for _ in range(2))
    return Pace(
        setup=_seconds(set_up),
        training=fitting / len(rows),
        evaluation=extraction,
        weight_bytes=_bytes_of(extractor.model),
        feature_bytes=4 * sum(extractor.widths().values()),
    )


def time_frozen(job: Job, dataset: Dataset, split: Split, resources: Resources) -> Pace:
    """Fitting the head is left out: it takes a small part of the time that embedding does."""
    device, size = device_for(resources), job.settings.size
    model = starting_model(job, len(dataset.collection.classes), resources).placed(device)
    weight_bytes, network = _bytes_of(model), Embedding(model).for_speed()
    images = images_of(job.store, device, resources)

    def embed(rows: np.ndarray) -> list[np.ndarray]:
        return list(embeddings(network, Resize(size), images, rows, size))

    evaluation = _seconds_per_image(embed, split.train, 8 if device.type == "cpu" else BATCH)
    return Pace(0, 0, evaluation, weight_bytes, embed(split.train[:1])[0].nbytes)


def _seconds_per_image(work: Callable[[np.ndarray], object], rows: np.ndarray, batch: int) -> float:
    """Warms up on one batch and times another, then times more if that was too short to measure."""
    count = min(batch, len(rows))
    work(rows[:count])
    seconds = _seconds(lambda: work(rows[:count]))
    if (more := min(len(rows) // count, int(TIMED_SECONDS / seconds))) > 1:
        count *= more
        seconds = _seconds(lambda: work(rows[:count]))
    return seconds / count


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def _bytes_of(model: Classifier) -> int:
    return sum(tensor.nbytes for tensor in model.state_dict().values())
