import pickle

import pytest
import torch

from pipelines.augment import Colour, Prime, RandomZoom, Spatial, Spectral
from pipelines.augment.basic import AutoAugment, RandomFlip, Resize
from pipelines.augment.zoom import RandomCrop
from pipelines.images.views import evaluation_view, training_view
from pipelines.settings import RunSettings
from tests.devices import OneDevice

TRANSFORMS = [Prime(), RandomZoom(), Spatial(), Colour(), Spectral(), AutoAugment("augmix")]
each_transform = pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda t: type(t).__name__)


@each_transform
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_keeps_shape_type_device_and_range_and_leaves_its_input(transform, dtype, layout, device):
    images = torch.rand(4, 3, 19, 30, dtype=dtype, device=device).to(memory_format=layout)
    before = images.clone()
    result = transform(images)
    assert (result.shape, result.dtype, result.device) == (images.shape, dtype, images.device)
    assert 0 <= result.min() <= result.max() <= 1
    assert torch.equal(images, before)


@each_transform
def test_draws_for_each_image_and_repeats_under_a_seed(transform):
    images = torch.rand(1, 3, 24, 24).expand(8, -1, -1, -1)
    torch.manual_seed(3)
    first = transform(images)
    torch.manual_seed(3)
    with torch.autocast("cpu"):
        assert torch.equal(pickle.loads(pickle.dumps(transform))(images), first)
    assert len(first.flatten(1).unique(dim=0)) == 8


@pytest.mark.parametrize("transform", [*TRANSFORMS[:-1], RandomFlip(), RandomCrop(12)])
def test_never_reads_a_value_from_the_device_or_mixes_devices(transform):
    with OneDevice():
        assert transform(torch.empty(4, 3, 16, 16, device="meta")).is_meta


@pytest.mark.parametrize("transform", [Prime(primitives=[Spatial(), Spectral()]), RandomZoom()])
def test_the_chunk_size_changes_nothing(transform, monkeypatch):
    images, results = torch.rand(7, 3, 20, 24), []
    for values in (1, 9000, 10**6):
        monkeypatch.setattr("pipelines.augment.transform.CPU_CHUNK_VALUES", values)
        torch.manual_seed(0)
        results.append(transform(images))
    assert all(torch.allclose(result, results[0], atol=1e-4) for result in results)


@each_transform
def test_refuses_bytes_and_single_images_and_passes_an_empty_batch(transform):
    for bad in (torch.zeros(2, 3, 8, 8, dtype=torch.uint8), torch.zeros(3, 8, 8)):
        with pytest.raises(ValueError, match="float batch"):
            transform(bad)
    assert transform(torch.zeros(0, 3, 8, 8)).shape == (0, 3, 8, 8)


@pytest.mark.parametrize(
    "make", [lambda: Prime(depth=0), lambda: RandomZoom(2, 1), lambda: Spectral(4)]
)
def test_bad_arguments_give_the_rule_and_the_value(make):
    with pytest.raises(ValueError, match=r"must be .*, got"):
        make()


def test_a_zoom_of_one_is_what_evaluation_sees():
    images = torch.rand(3, 3, 46, 46)
    assert torch.allclose(RandomZoom(1, 1, 40)(images), Resize(40)(images), atol=1e-4)


def test_evaluation_sees_the_centre_after_random_crops():
    flat = RunSettings().flat() | {"train.crop": True, "train.flip": False}
    settings, images = RunSettings.from_flat(flat), torch.rand(2, 3, 46, 46)
    assert torch.equal(evaluation_view(settings)(images), images[..., 3:43, 3:43])
    assert torch.isin(training_view(settings)(images), images).all()
