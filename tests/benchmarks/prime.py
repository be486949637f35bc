"""`Prime` at width 3 and exact depth 3, beside AugMix, kornia and any other PRIME.

kornia has neither PRIME nor AugMix. Its RandAugment applies 3 operations to an image, and PRIME 9.
"""

import pkgutil
from functools import partial

import torch
from kornia.augmentation.auto import RandAugment
from torchvision.transforms import v2

from pipelines.augment import Prime
from tests.benchmarks.timing import (
    one_by_one,
    print_rates,
    rounds_on,
    seconds_per_call,
    thread_counts,
)

BATCH = 32


def main(options):
    peers = {path: pkgutil.resolve_name(path)().to(options.device) for path in options.peer}
    for threads in thread_counts(options):
        for size in (64, 224):
            images = torch.rand(BATCH, 3, size, size, device=options.device)
            pixels = (images * 255).byte()
            as_trained = images.contiguous(memory_format=torch.channels_last)
            calls = {
                "Prime": partial(Prime(depth=3, width=3), as_trained),
                "AugMix, uint8 (depth 1 to 3)": partial(one_by_one, v2.AugMix(), pixels),
                "AugMix, uint8, depth 3": partial(one_by_one, v2.AugMix(chain_depth=3), pixels),
                "kornia RandAugment, 3 operations": partial(
                    torch.no_grad()(RandAugment(n=3, m=10).to(options.device)), images
                ),
            }
            seconds = seconds_per_call(calls, rounds_on(options.device))
            if peers:  # One call may take ten seconds.
                slow = {path: partial(peer, images) for path, peer in peers.items()}
                seconds |= seconds_per_call(slow, rounds=3)
            print_rates(f"{size} px, threads: {threads}", seconds, BATCH)
