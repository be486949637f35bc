import pytest
import torch
from torch.nn import functional

from pipelines.images.views import evaluation_view, training_view
from pipelines.settings import AUGMENTATIONS
from tests.support import settings_of

# Each policy, and the limit on its mean absolute difference from the CPU, for pixels in [0, 1].
POLICIES = {
    "resize_and_flip": ({}, 1e-6),
    "crop": ({"train.crop": True}, 0),
    "zoom": ({"zoom.max": 3.0}, 1e-6),
    "prime_depth_1": ({"prime.depth": 1}, 1e-5),
    "prime_gentle_colour": ({"prime.depth": 3, "prime.colour_cutoff": 5}, 1e-5),
    # The default colour curves have slopes in the hundreds, so a chain magnifies rounding errors.
    "prime": ({"prime.depth": 3}, 1 / 255),
    "prime_random_depth": ({"prime.depth": 4, "prime.random_depth": True}, 1 / 255),
    # These round to 8 bits after each operation.
    "trivial_augment": ({"auto_augment": "trivial_augment"}, 1 / 255),
    "rand_augment": ({"auto_augment": "rand_augment"}, 1 / 255),
    "augmix": ({"auto_augment": "augmix"}, 1 / 255),
    "user_transform": ({"transform": "torch.nn:Tanh"}, 1e-6),
}


def test_every_kind_of_augmentation_is_compared():
    policies = [settings_of(changes).flat() for changes, _ in POLICIES.values()]
    assert [kind for kind in AUGMENTATIONS if all(map(kind.is_off, policies))] == []


@pytest.mark.parametrize("policy", POLICIES)
def test_a_seed_gives_the_cpus_images(policy, device, check_difference):
    changes, limit = POLICIES[policy]
    settings = settings_of({"image_size": 224 if device.type == "cuda" else 24} | changes)
    side = settings.preprocessing.size
    smooth = functional.interpolate(torch.rand(16, 3, 9, 9), side, mode="bilinear")
    images = (0.9 * smooth + 0.1 * torch.rand_like(smooth)).to(memory_format=torch.channels_last)
    results = []
    for place in ("cpu", device):
        torch.manual_seed(1)
        views = training_view(settings).to(place), evaluation_view(settings)
        results.append(torch.stack([view(images.to(place)) for view in views]).cpu())
    check_difference((results[1] - results[0]).abs().mean((1, 2, 3, 4)).max(), limit)
