"""A ResNet-18 epoch at 224 px with PRIME, beside the same epoch without."""

import numpy as np
import torch

from pipelines.images.batches import Images
from pipelines.models.zoo import build_model
from pipelines.settings import RunSettings
from pipelines.training.trainer import Trainer
from tests.benchmarks.timing import seconds_per_call, thread_counts

CLASSES = 4


def trainer_of(depth, count, size, device):
    changes = {"model": "resnet18", "image_size": size, "train.epochs": 100, "train.lr": 0.01}
    settings = RunSettings.from_flat(RunSettings().flat() | changes | {"prime.depth": depth})
    side = settings.preprocessing.size
    pixels = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    images, rows = Images.place(pixels, torch.device(device), np.inf), np.arange(count)
    return Trainer(
        build_model("resnet18", CLASSES, size), images, rows % CLASSES, rows, settings, 0
    )


def main(options):
    # An epoch of one batch lets the two take many turns, so that drift falls on both alike.
    count, size, rounds = (32 if options.device == "cpu" else 2048), 224, 15
    if options.size == "tiny":
        count, size, rounds = 32, 32, 1
    torch.backends.cudnn.benchmark = True
    for threads in thread_counts(options):
        trainers = {depth: trainer_of(depth, count, size, options.device) for depth in (3, 0)}
        seconds = seconds_per_call({d: t.train_epoch for d, t in trainers.items()}, rounds, least=0)
        print(
            f"{size} px, threads: {threads}: {count / seconds[3]:,.1f} images/s with PRIME, "
            f"{count / seconds[0]:,.1f} without: {seconds[3] / seconds[0]:.3f} times as long"
        )
