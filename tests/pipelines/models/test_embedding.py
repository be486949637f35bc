import pytest
import timm
import torch
from torch import nn
from torch.nn import functional

from pipelines.models.classifier import EMBEDDING, Classifier, Layer
from pipelines.models.zoo import build_model, model_for
from tests.support import settings_of

SIZE = 64


def images():
    return torch.rand(2, 3, SIZE, SIZE, dtype=torch.float64)


def embedding_of(model, batch):
    with torch.no_grad():
        return model.features(batch, [EMBEDDING])[EMBEDDING]


@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("efficientnet_b0", 1280),
        ("mobilenetv3_small_050", 1024),
        ("convnext_atto", 320),
        ("vit_tiny_patch16_224", 192),
        ("deit_tiny_distilled_patch16_224", 192),
        ("levit_128s", 384),
        ("coat_lite_tiny", 320),
    ],
)
def test_the_embedding_is_what_timm_gives_without_a_classifier(name, width):
    model, batch = build_model(name, 5, SIZE).double().eval(), images()
    sized = {"img_size": SIZE} if timm.get_pretrained_cfg(name).fixed_input_size else {}
    headless = timm.create_model(name, num_classes=0, **sized).double().eval()
    assert not headless.load_state_dict(model.network.state_dict(), strict=False).missing_keys
    with torch.no_grad():
        expected = headless((batch - model.mean) / model.std)
    assert expected.shape == (2, width)
    torch.testing.assert_close(embedding_of(model, batch), expected.float(), rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    "name", ["small", "alexnet", "resnet18", "dpn68", "deit_tiny_distilled_patch16_224"]
)
def test_a_set_head_scores_the_embedding(name):
    model, batch = build_model(name, 5, SIZE).double().eval(), images()
    embedding = embedding_of(model, batch).double()
    weight, bias = torch.randn(5, embedding.shape[1]).double(), torch.randn(5).double()
    assert model.set_head(weight, bias)
    expected = functional.linear(embedding, weight, bias)
    torch.testing.assert_close(model(batch), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["levit_128s", "crossvit_tiny_240"])
def test_a_head_that_is_not_linear_in_the_embedding_is_left_alone(name):
    model = build_model(name, 5, 224)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    assert not model.set_head(torch.ones(5, model.network.head_hidden_size), torch.ones(5))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_head_that_comes_before_the_pooling_has_a_pooled_embedding():
    layers = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 5, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    network, batch = nn.Sequential(*layers), images()
    model = Classifier(network, ["1"], [], {"head_input": Layer("1", "input")}).double()
    weight, bias = torch.randn(5, 8), torch.randn(5)
    assert model.set_head(weight, bias)
    expected = functional.linear(embedding_of(model, batch), weight, bias)
    torch.testing.assert_close(model(batch).float(), expected)


@pytest.mark.parametrize("name", ["resnet18", "swin_tiny_patch4_window7_224"])
def test_a_blank_network_draws_nothing_and_is_the_same_once_loaded(name):
    settings, batch = settings_of({"model": name, "image_size": SIZE}), images()
    random, blank = model_for(settings, 5), model_for(settings, 5, blank=True)
    assert not any(p.any() for p in blank.parameters() if p.ndim > 1)
    blank.load_state_dict(random.state_dict())
    torch.testing.assert_close(blank.double().eval()(batch), random.double().eval()(batch))
