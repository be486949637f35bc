"""`RandomZoom` from the store's size, beside the random resized crops of torchvision and kornia."""

from functools import partial

import torch
from kornia.augmentation import RandomResizedCrop
from torchvision.transforms import v2

from pipelines.augment import RandomZoom
from tests.benchmarks.timing import (
    one_by_one,
    print_rates,
    rounds_on,
    seconds_per_call,
    thread_counts,
)

BATCH = 32
WINDOWS = {"scale": (0.25, 1.0), "ratio": (1.0, 1.0)}


def main(options):
    for threads in thread_counts(options):
        for size in (64, 224):
            stored = round(size * 8 / 7)
            images = torch.rand(BATCH, stored, stored, 3, device=options.device).permute(0, 3, 1, 2)
            pixels = (images * 255).byte()
            crop = v2.RandomResizedCrop(size, **WINDOWS, antialias=False)
            calls = {
                "RandomZoom": partial(RandomZoom(1, 2, size), images),
                "torchvision": partial(one_by_one, crop, images),
                "kornia": partial(RandomResizedCrop((size, size), **WINDOWS), images),
                "torchvision, uint8 in and out": partial(one_by_one, crop, pixels),
            }
            seconds = seconds_per_call(calls, rounds_on(options.device))
            print_rates(f"{size} px, threads: {threads}", seconds, BATCH)
