import subprocess
import sys

import pytest
import torch

from pipelines.images.views import evaluation_view, training_view
from pipelines.settings import AUGMENTATIONS, RunSettings, augmentation_of
from pipelines.settings.frozen_defaults import FROZEN_DEFAULTS
from search.sweep.loading import load_sweep
from tests.support import settings_of, tiny_sweep

EVERYTHING_ON = {
    "prime.depth": 2,
    "zoom.max": 2.0,
    "auto_augment": "augmix",
    "transform": "torch.nn:Tanh",
}


@pytest.mark.parametrize("kind", AUGMENTATIONS, ids=lambda kind: type(kind).__name__)
def test_every_kind_is_off_by_default_and_covered_here(kind):
    assert kind.is_off(RunSettings().flat())
    assert not kind.is_off(settings_of(EVERYTHING_ON).flat())
    assert all(augmentation_of(key) is kind for key in kind.off | kind.on)


def test_the_baseline_none_leaves_no_kind_on(photos):
    sweep = load_sweep(tiny_sweep(photos, space={}), EVERYTHING_ON | {"train.flip": False})
    (reader,) = sweep.data
    settings = RunSettings.from_flat(sweep.fixed | sweep.baseline("none", reader, "shifted"))
    images = torch.rand(4, 3, 18, 18)
    assert torch.equal(training_view(settings)(images), evaluation_view(settings)(images))


def test_switches_of_augmentation_are_not_crossed_with_each_other(photos):
    transforms = [None, "torch.nn:Tanh", "torch.nn:ReLU"]
    space = {"prime.depth": [0, 1, 2, 3], "transform": transforms, "image_size": [16, 24]}
    variants = list(load_sweep(tiny_sweep(photos, space=space)).variants())
    assert len(variants) == 2 * (1 + 3 + 2)
    assert all({v[key] for v in variants} == set(values) for key, values in space.items())


def test_every_setting_has_a_frozen_default_or_is_an_augmentations():
    assert all(key in FROZEN_DEFAULTS or augmentation_of(key) for key in RunSettings().flat())


def test_the_registry_needs_no_torch():
    code = "import sys, pipelines.settings; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
