"""A ResNet-18 epoch at 224 px with PRIME, beside the same epoch without. The pixels are random."""

import numpy as np
import torch

from pipelines.images.batches import Images
from pipelines.models.zoo import build_model
from pipelines.training.trainer import Trainer
from tests.benchmarks.timing import seconds_per_call, thread_counts
from tests.support import settings_of

CLASSES = 4


def trainer_of(changes, count, device):
    """A trainer on `count` random images, which are kept on the device."""
    settings = settings_of({"train.epochs": 100_000, "train.lr": 0.01} | changes)
    side = settings.preprocessing.size
    pixels = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    images, rows = Images.place(pixels, torch.device(device), np.inf), np.arange(count)
    model = build_model(settings.model, CLASSES, settings.size)
    return Trainer(model, images, rows % CLASSES, rows, settings, 0)


def main(options):
    # On a CPU an epoch is one batch, so that the two alternate often and drift affects both alike.
    count, batch, size, rounds = (
        (32, 32, 224, 15) if options.device == "cpu" else (2048, 64, 224, 7)
    )
    if options.size == "tiny":
        count, batch, size, rounds = 32, 32, 32, 1
    torch.backends.cudnn.benchmark = True
    shared = {"model": "resnet18", "image_size": size, "train.batch_size": batch}
    policies = {"with PRIME": {"prime.depth": 3}, "without": {}}
    for threads in thread_counts(options):
        trainers = {
            k: trainer_of(shared | own, count, options.device) for k, own in policies.items()
        }
        seconds = seconds_per_call({k: t.train_epoch for k, t in trainers.items()}, rounds, least=0)
        print(f"{size} px, batches of {batch}, threads: {threads}")
        for name, own in seconds.items():
            print(f"  {name:<44}{count / own:>12,.1f} images/s")
        ratio = seconds["with PRIME"] / seconds["without"]
        print(f"  PRIME makes an epoch {ratio:.3f} times as long (target: at most 1.05)")
