"""Frozen DINOv2 embeddings beside a plain timm loop. The weights and the pixels are random."""

from functools import partial

import numpy as np
import timm
import torch

from pipelines.augment.basic import Resize
from pipelines.frozen.embedding import embeddings
from pipelines.images.batches import Images
from pipelines.models.classifier import IMAGENET_MEAN, IMAGENET_STD, Embedding
from pipelines.models.devices import frozen_precision
from pipelines.models.zoo import build_model
from tests.benchmarks.timing import print_rates, seconds_per_call, thread_counts

MODELS = "vit_base_patch14_dinov2", "vit_large_patch14_dinov2"
TIMM_BATCH = 128


def our_features(network, images, size):
    rows = np.arange(len(images))
    return np.concatenate(list(embeddings(network, Resize(size), images, rows, size)))


def timm_features(network, inputs, half=None):
    """`inputs` are already resized, normalised and on the device, which favours timm."""
    with torch.inference_mode(), torch.autocast(inputs.device.type, half, enabled=bool(half)):
        return torch.cat([network(batch) for batch in inputs.split(TIMM_BATCH)]).float().cpu()


def compare(name, images, size, rounds, options):
    device, model = images.device, build_model(name, 2, size)
    with device:
        plain = timm.create_model(name, num_classes=0, img_size=size).eval()
    plain.load_state_dict(model.network.state_dict(), strict=False)
    network = Embedding(model.placed(device)).for_speed()
    (batch,) = images.batches([torch.arange(len(images))])
    mean, std = (batch.new_tensor(own).view(3, 1, 1) for own in (IMAGENET_MEAN, IMAGENET_STD))
    inputs = ((Resize(size)(batch) - mean) / std).contiguous()
    calls = {
        "embeddings": partial(our_features, network, images, size),
        "timm, float32": partial(timm_features, plain, inputs),
    }
    if half := frozen_precision(device):
        calls[f"timm, autocast to {half}"] = partial(timm_features, plain, inputs, half)
    for threads in thread_counts(options):
        seconds = seconds_per_call(calls, rounds, least=0)
        print_rates(f"{name} at {size} px, threads: {threads}", seconds, len(images))


def main(options):
    models, size = MODELS, 224
    count, rounds = (8, 3) if options.device == "cpu" else (1024, 5)
    if options.size == "tiny":
        models, size, count, rounds = ["vit_small_patch14_dinov2"], 28, 4, 1
    torch.backends.cudnn.benchmark = True
    side = round(size * 8 / 7)
    pixels = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    images = Images.place(pixels, torch.device(options.device), np.inf)
    for name in models:
        compare(name, images, size, rounds, options)
