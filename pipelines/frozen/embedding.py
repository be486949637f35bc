"""Computes a network's embeddings of stored images, or reads them from the cache."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch
from torch import nn

from pipelines.augment.basic import Resize
from pipelines.datasets import Dataset
from pipelines.datasets.image_ids import image_ids
from pipelines.frozen.feature_cache import FeatureCache
from pipelines.images.batches import Images, images_of
from pipelines.jobs import Extracted, Job
from pipelines.models.classifier import Classifier, Embedding
from pipelines.models.devices import device_for
from pipelines.models.weights import starting_model
from pipelines.resources import Resources
from pipelines.storage import Location

# Pixels in a batch. On a CPU, a batch whose activations stay in the processor's cache is fastest.
CPU_BATCH_PIXELS, GPU_BATCH_PIXELS = 4 * 224**2, 128 * 224**2
# New embeddings are saved this often, which bounds both the memory and what a kill can lose.
SAVE_SECONDS, SAVE_ROWS = 60, 8192


def embeddings(
    network: Embedding, view: nn.Module, images: Images, rows: np.ndarray, size: int
) -> Iterator[np.ndarray]:
    """Float32 ``(B, D)`` for one batch of `rows` after another. `size` is the network's input."""
    for batch in images.batches(torch.from_numpy(rows).split(_batch_size(images.device, size))):
        with torch.no_grad():
            features = network(view(batch))
        yield features.cpu().numpy()


def _batch_size(device: torch.device, size: int) -> int:
    return max(1, (CPU_BATCH_PIXELS if device.type == "cpu" else GPU_BATCH_PIXELS) // size**2)


class FrozenFeatures:
    """The embeddings of a job's starting network, which is loaded only if some are not cached."""

    def __init__(self, job: Job, dataset: Dataset, resources: Resources) -> None:
        assert job.features
        self.job, self.resources = job, resources
        self.cache, self.ids = FeatureCache(job.features, resources), image_ids(dataset, job.store)
        self._network = _Network(job.features, resources, job, len(dataset.collection.classes))

    def of(self, rows: np.ndarray) -> np.ndarray:
        self.extract(rows)
        return self.cache.features(self.ids[rows])

    def starting_model(self) -> Classifier:
        return starting_model(self.job, self._network.classes, self.resources)

    def extract(
        self, rows: np.ndarray, seconds: float = math.inf, timed: bool = False
    ) -> Extracted:
        """Caches `rows` in their order, until `seconds` after the network has been loaded.

        If `timed`, it computes two batches even if they are cached, to measure the speed.
        """
        device, size = device_for(self.resources), self.job.settings.size
        wanted = ~self.cache.holds(self.ids[rows])
        wanted[: timed * 2 * _batch_size(device, size)] = True
        if not len(missing := np.flatnonzero(wanted)):
            return Extracted(len(rows), None)
        todo, images = rows[missing], images_of(self.job.store, device, self.resources)
        batches = embeddings(_loaded(self._network), Resize(size), images, todo, size)
        unsaved: list[np.ndarray] = []
        done = saved = 0
        marks = [(0, saved_at := time.monotonic())]
        for batch in batches:
            unsaved.append(batch)
            done += len(batch)
            marks.append((done, now := time.monotonic()))
            # The first batch also pays for warming up, so a speed needs a second.
            stop = done == len(todo) or (now - marks[0][1] >= seconds and len(marks) > 2)
            if stop or now - saved_at >= SAVE_SECONDS or done - saved >= SAVE_ROWS:
                self.cache.add(self.ids[todo[saved:done]], np.concatenate(unsaved))
                unsaved, saved, saved_at = [], done, now
            if stop:
                break
        first, began = marks[len(marks) > 2]
        prefix = int(missing[done]) if done < len(todo) else len(rows)
        return Extracted(prefix, (marks[-1][1] - began) / (done - first))


@dataclass(frozen=True)
class _Network:
    """Equal for jobs whose embeddings are equal."""

    features: Location
    resources: Resources
    job: Job = field(compare=False)
    classes: int = field(compare=False)


@lru_cache(maxsize=2)
def _loaded(network: _Network) -> Embedding:
    """Kept for the worker's next jobs, since loading a large network takes seconds."""
    model = starting_model(network.job, network.classes, network.resources)
    return Embedding(model.placed(device_for(network.resources))).for_speed()
