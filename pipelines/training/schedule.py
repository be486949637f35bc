"""Learning rate schedules: linear decay, or a cut whenever the validation loss stops improving."""

import math
from dataclasses import dataclass

from pipelines.settings import TrainSettings


@dataclass
class Plateau:
    """The `plateau` schedule's state: the lowest loss, the epochs since, and the cuts so far."""

    best: float = math.inf
    waited: int = 0
    drops: int = 0

    def update(self, loss: float, train: TrainSettings) -> None:
        self.waited = 0 if loss < self.best else self.waited + 1
        self.best = min(self.best, loss)
        if self.waited >= train.patience:
            self.waited, self.drops = 0, self.drops + 1


def rate_at(train: TrainSettings, epoch: float, plateau: Plateau) -> float:
    assert train.lr, "settings built without from_flat"
    warmup = (train.warmup or 0) * train.epochs
    peak = train.lr * epoch / warmup if epoch < warmup else train.lr
    progress = max(epoch - warmup, 0) / (train.epochs - warmup)
    if train.schedule == "plateau":
        return peak / train.divisor**plateau.drops
    if train.schedule == "cosine":
        return peak * (1 + math.cos(math.pi * progress)) / 2
    return peak * (1 - progress)


def has_ended(train: TrainSettings, epoch: int, plateau: Plateau) -> bool:
    """True after the last epoch, or when the loss stalls again after the last allowed cut."""
    return epoch >= train.epochs or (train.schedule == "plateau" and plateau.drops > train.drops)
