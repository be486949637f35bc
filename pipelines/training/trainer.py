"""The one training loop, for CPU and GPU, fine-tuning and pre-training."""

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
    """Gradient descent on `rows` of `images`, against PGD if `radius` is set.

    An epoch's randomness depends on the seed and its number alone, so a restored trainer goes on
    exactly as it would have. The batches do not depend on the policy, which pairs policies' runs.
    Under torch.distributed, each rank takes its part of every batch.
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
        self.learner = distributed.synchronised(self.model)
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
        """The mean loss, still on the device: reading it is the epoch's only synchronisation."""
        torch.manual_seed(seed_of(self.seed, "augment", self.epoch) + distributed.rank())
        random = np.random.default_rng(seed_of(self.seed, "order", self.epoch))
        labels = self.labels[self.rows]
        order = epoch_order(labels, self.train.batch_size, self.train.balanced, random)
        order = self.images.arranged(order, self.rows, random)
        rows, targets = (
            distributed.own_part(torch.from_numpy(a[order]), 1) for a in (self.rows, labels)
        )
        targets = targets.to(self.device, non_blocking=True)
        total = torch.zeros((), device=self.device)
        self.model.train()
        for step, images in enumerate(self.images.batches(rows)):
            rate = rate_at(self.train, self.epoch + step / len(order), self.plateau)
            set_rate(self.optimizer, rate)
            total += self._step(self.augment(images), targets[step])
        self.epoch += 1
        distributed.share_statistics(self.model)
        return distributed.summed(total) / (len(order) * distributed.count())

    def _step(self, images: Tensor, targets: Tensor) -> Tensor:
        if self.radius:
            with autocast(self.device):
                scale = 256 if self.scaler.is_enabled() else 1
                images = pgd(self.model, images, targets, self.radius, scale)
        with autocast(self.device):
            smoothing = self.train.label_smoothing or 0.0
            loss = functional.cross_entropy(
                self.learner(images), targets, label_smoothing=smoothing
            )
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.detach()

    def logits(self, rows: np.ndarray) -> Tensor:
        """Float32 ``(len(rows), classes)``, on the device."""
        self.model.eval()
        with torch.no_grad(), autocast(self.device):
            # Every rank has an image, even where there are fewer images than ranks.
            places = distributed.own_part(torch.arange(max(len(rows), distributed.count())))
            own = torch.from_numpy(rows)[places.clamp(max=len(rows) - 1)]
            batches = self.images.batches(own.split(self.train.batch_size))
            logits = torch.cat([self.model(self.view(images)).float() for images in batches])
        if not distributed.is_parallel():
            return logits
        everyones = logits.new_zeros(max(len(rows), distributed.count()), logits.shape[1])
        everyones[places] = logits
        return distributed.summed(everyones)[: len(rows)]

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
