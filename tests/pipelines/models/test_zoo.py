import pytest
import torch

from pipelines.errors import InputError
from pipelines.models.zoo import build_model, check_model
from tests.support import settings_of


def test_freezing_one_resnet_stage_takes_the_stem_with_it():
    model = build_model("resnet18", 4, 32)
    model.freeze(1)
    frozen = {
        key.split(".")[0] for key, p in model.network.named_parameters() if not p.requires_grad
    }
    assert frozen == {"conv1", "bn1", "layer1"}
    assert len(model.stages) == 4
    model.train()
    assert (model.network.layer1[0].bn1.training, model.network.layer2[0].bn1.training) == (
        False,
        True,
    )


@pytest.mark.parametrize(
    "name", ["small", "alexnet", "mobilenetv3_small_050", "vit_tiny_patch16_224"]
)
def test_the_backbone_does_not_depend_on_the_classes(name):
    two, five = build_model(name, 2, 64), build_model(name, 5, 64)
    five.load_state_dict(five.state_dict() | two.backbone())
    assert five(torch.rand(2, 3, 64, 64)).shape == (2, 5)
    assert len(five.state_dict()) - len(two.backbone()) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "resnet81"}, "Did you mean resnet"),
        ({"model": "hf-hub:someone/model"}, "no network"),
        ({"model": "alexnet", "image_size": 32}, "cannot take an image_size of 32"),
        ({"model": "resnet18", "train.freeze": 5, "source.kind": "published"}, "has 4 stages"),
        ({"model": "alexnet", "method": "probe", "probe.layer": "fc8"}, "pool5, fc6, fc7"),
    ],
)
def test_what_a_run_would_trip_on_is_found_first(arguments, message):
    with pytest.raises(InputError, match=message):
        check_model(settings_of(arguments))


def test_alexnets_layers_are_torchvisions_activations():
    model, images = build_model("alexnet", 2, 227).eval(), torch.rand(2, 3, 227, 227)
    found, network = model.features(images, list(model.layers)), model.network
    pool5 = network.features((images - model.mean) / model.std).flatten(1)
    assert pool5.shape == (2, 9216)
    expected = {
        "pool5": pool5,
        "fc6": network.classifier[:3](pool5),
        "fc7": network.classifier[:6](pool5),
        "embedding": network.classifier[:6](pool5),
    }
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    ("name", "size", "pooled", "width"),
    [
        ("inception_v3", 96, (2, 3), 2048),
        ("resnet18", 64, (2, 3), 512),
        ("swin_tiny_patch4_window7_224", 64, None, 768),
        ("vit_tiny_patch16_224", 64, None, 192),
    ],
)
def test_a_timm_network_has_its_stages_and_two_pools_over_the_last(name, size, pooled, width):
    # In float64, because float32 sums differ from one kind of CPU to the next.
    model = build_model(name, 2, size).double().eval()
    images = torch.rand(2, 3, size, size, dtype=torch.float64)
    with torch.no_grad():
        found = model.features(images, list(model.layers))
        last = model.network.forward_features((images - model.mean) / model.std)
    assert len(found) >= 7
    assert found["avg"].shape == found["max"].shape == (2, width)
    if pooled:
        expected = last.float().mean(pooled), last.float().amax(pooled)
        torch.testing.assert_close((found["avg"], found["max"]), expected)
