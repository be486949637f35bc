"""Extracts a frozen network's features for an image store: all layers in one forward pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pipelines.factories import code_key, is_factory
from pipelines.images.batches import images_of
from pipelines.images.views import evaluation_view, training_view
from pipelines.jobs import Job
from pipelines.keys import key_of, seed_of
from pipelines.models.devices import autocast, device_for
from pipelines.models.weights import starting_model
from pipelines.models.zoo import shapes_in
from pipelines.resources import Resources
from pipelines.storage.cache import cached_on_node

BATCH = 64


class Extractor:
    def __init__(self, job: Job, classes: int, resources: Resources) -> None:
        self.job, self.resources, settings = job, resources, job.settings
        device = device_for(resources)
        self.images = images_of(job.store, device, resources)
        self.model = starting_model(job, classes, resources).placed(device).eval()
        self.layer = self.model.layer_named(settings.probe.layer)
        weights = (job.start.stem, job.start.state()) if job.start else (job.seed, classes)
        code = None
        if is_factory(settings.model):
            code = code_key(settings.model), shapes_in(self.model.backbone())
        # Identifies the backbone, independently of the images and the layer.
        self.key = key_of(settings.model, settings.model_args, settings.size, weights, code)

    def widths(self) -> dict[str, int]:
        view, layers = evaluation_view(self.job.settings), list(self.model.layers)
        first = next(self._batches(np.arange(1), view, layers))
        return {layer: values.shape[1] for layer, values in first.items()}

    def features(self) -> np.ndarray:
        """Float32 ``(N, D)``. The node caches all layers, for runs that probe another one."""
        view, layers = evaluation_view(self.job.settings), list(self.model.layers)
        rows = np.arange(len(self.images))

        def write(folder: Path) -> None:
            folder.mkdir()
            with ExitStack() as stack:
                files = {k: stack.enter_context((folder / k).open("wb")) for k in layers}
                for batch in self._batches(rows, view, layers):
                    for layer, values in batch.items():
                        files[layer].write(values.cpu().numpy().tobytes())

        store, device = self.job.store.folder.name, self.images.device.type
        key = key_of(self.key, store, type(view).__name__, device, layers)
        size = 4 * len(rows) * sum(self.widths().values())
        folder = cached_on_node(f"features-{key}", write, size, self.resources.node_cache_bytes)
        return np.memmap(folder / self.layer, np.float32, "r").reshape(len(rows), -1)

    def augmented(self, rows: np.ndarray, copy: int) -> np.ndarray:
        """The features of one augmented copy of `rows`."""
        view = training_view(self.job.settings).to(self.images.device)
        torch.manual_seed(seed_of(self.job.seed, "copy", copy))
        batches = self._batches(rows, view, [self.layer])
        return torch.cat([batch[self.layer].cpu() for batch in batches]).numpy()

    def _batches(
        self, rows: np.ndarray, view: nn.Module, layers: Sequence[str]
    ) -> Iterator[dict[str, Tensor]]:
        for images in self.images.batches(torch.from_numpy(rows).split(BATCH)):
            with torch.no_grad(), autocast(self.images.device):
                features = self.model.features(view(images), layers)
            yield features
