"""Trains a network one epoch at a time. Fine-tuning and pre-training share it, on every device."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pipelines.images.batches import Images, epoch_order
from pipelines.images.views import evaluation_view, training_view
from pipelines.keys import seed_of
from pipelines.models.classifier import Classifier
from pipelines.models.devices import autocast, half_precision
from pipelines.settings import RunSettings
from pipelines.training import distributed
from pipelines.training.attack import pgd
from pipelines.training.optimizer import build_optimizer, set_rate, zero_missing_momentum
from pipelines.training.schedule import Plateau, rate_at


class Trainer:
    """Trains on the given `rows` of `images`. A `radius` above 0 makes it adversarial training.

    An epoch's randomness depends only on the seed and the epoch's number, so training resumes
    exactly from a checkpoint. The order of the images does not depend on the augmentation, so two
    policies with the same seed are compared on the same batches. Under torch.distributed, each rank
    takes a slice of every batch.
    """

    def __init__(
        self,
        model: Classifier,
        images: Images,
        labels: np.ndarray,
        rows: np.ndarray,
        settings: RunSettings,
        seed: int,
        radius: float = 0,
    ) -> None:
        self.device = images.device
        self.model = model.placed(self.device)
        self.parallel_model = distributed.data_parallel(self.model)
        self.images, self.labels, self.rows = images, labels, rows
        self.train, self.seed, self.radius = settings.train, seed, radius
        self.augment, self.view = training_view(settings).to(self.device), evaluation_view(settings)
        self.epoch, self.plateau = 0, Plateau()
        self.optimizer = build_optimizer(self.model, self.train, self.device)
        self.scaler = torch.amp.GradScaler(
            self.device.type, enabled=half_precision(self.device) == torch.float16
        )
        self._zero_missing_momentum()

    def _zero_missing_momentum(self) -> None:
        if self.scaler.is_enabled():
            zero_missing_momentum(self.optimizer)

    def train_epoch(self) -> Tensor:
        """Returns the mean loss as a tensor on the device, without waiting for the device."""
        torch.manual_seed(seed_of(self.seed, "augment", self.epoch) + distributed.rank())
        random = np.random.default_rng(seed_of(self.seed, "order", self.epoch))
        labels = self.labels[self.rows]
        order = epoch_order(labels, self.train.batch_size, self.train.balanced, random)
        order = self.images.in_reading_order(order, self.rows, random)
        rows, targets = (
            distributed.local_slice(torch.from_numpy(a[order]), 1) for a in (self.rows, labels)
        )
        targets = targets.to(self.device, non_blocking=True)
        total = torch.zeros((), device=self.device)
        self.model.train()
        for step, images in enumerate(self.images.batches(rows)):
            rate = rate_at(self.train, self.epoch + step / len(order), self.plateau)
            set_rate(self.optimizer, rate)
            total += self._step(self.augment(images), targets[step])
        self.epoch += 1
        distributed.average_buffers(self.model)
        return distributed.sum_over_ranks(total) / (len(order) * distributed.world_size())

    def _step(self, images: Tensor, targets: Tensor) -> Tensor:
        loss = self._compute_gradients(images, targets)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss

    def _compute_gradients(self, images: Tensor, targets: Tensor) -> Tensor:
        """Replaces every parameter's gradient, and returns the loss."""
        self.optimizer.zero_grad()
        if self.radius:
            with autocast(self.device):
                scale = 256 if self.scaler.is_enabled() else 1
                images = pgd(self.model, images, targets, self.radius, scale)
        with autocast(self.device):
            smoothing = self.train.label_smoothing or 0.0
            loss = functional.cross_entropy(
                self.parallel_model(images), targets, label_smoothing=smoothing
            )
        self.scaler.scale(loss).backward()
        return loss.detach()

    def logits(self, rows: np.ndarray) -> Tensor:
        """Float32 ``(len(rows), classes)``, on the device."""
        self.model.eval()
        with torch.no_grad(), autocast(self.device):
            # With fewer images than ranks, the last is repeated so that no rank is left empty.
            positions = distributed.local_slice(
                torch.arange(max(len(rows), distributed.world_size()))
            )
            local_rows = torch.from_numpy(rows)[positions.clamp(max=len(rows) - 1)]
            batches = self.images.batches(local_rows.split(self.train.batch_size))
            logits = torch.cat([self.model(self.view(images)).float() for images in batches])
        if not distributed.is_parallel():
            return logits
        gathered = logits.new_zeros(max(len(rows), distributed.world_size()), logits.shape[1])
        gathered[positions] = logits
        return distributed.sum_over_ranks(gathered)[: len(rows)]

    def state(self) -> dict[str, Any]:
        parts: dict[str, Any] = {
            "model": self.model,
            "optimizer": self.optimizer,
            "scaler": self.scaler,
        }
        progress = {"epoch": self.epoch, "plateau": asdict(self.plateau)}
        return {name: part.state_dict() for name, part in parts.items()} | progress

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])
        self._zero_missing_momentum()
        if state["scaler"]:  # Empty from a CPU or a bf16 GPU. An fp16 run then finds its own scale.
            self.scaler.load_state_dict(state["scaler"])
        self.epoch, self.plateau = state["epoch"], Plateau(**state["plateau"])
