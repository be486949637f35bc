"""Every family of timm's networks works, or is refused before a run with a clear message."""

import re

import pytest
import timm
import torch

from pipelines.errors import InputError
from pipelines.models.classifier import EMBEDDING
from pipelines.models.zoo import build_model, check_model, layer_groups
from tests.support import settings_of


def smallest_of(family):
    def rank(name):
        small = re.search("atto|femto|pico|nano|tiny|xxs", name)
        return name.endswith("_enc"), not small, "small" not in name, len(name)

    return min(timm.list_models(module=family), key=rank)


def published_size(name):
    return timm.get_pretrained_cfg(name).input_size[-1]


FAMILIES = [family for family in timm.list_modules() if timm.list_models(module=family)]
UNUSUAL = ["coat_lite_tiny", "pit_ti_distilled_224", "poolformer_s12"]


@pytest.mark.parametrize("name", [*map(smallest_of, FAMILIES), *UNUSUAL])
def test_a_family_can_be_probed_frozen_and_run(name):
    # A recurrent network takes a step for each pixel, even on the meta device.
    size = 56 if name.startswith("sequencer") else published_size(name)
    with torch.device("meta"), torch.no_grad():
        model, images = build_model(name, 7, size).eval(), torch.zeros(2, 3, size, size)
        features = model.features(images, list(model.layers))
        assert model(images).shape == (2, 7)
    assert {layer: len(values) for layer, values in features.items()} == dict.fromkeys(
        model.layers, 2
    )
    assert features[EMBEDDING].shape == (2, model.network.head_hidden_size)
    names = sorted(name for name, _ in model.network.named_parameters())
    assert sorted(name for layer in layer_groups(model) for name in layer) == names
    model.freeze(len(model.stages))
    trained = [name for name, p in model.network.named_parameters() if p.requires_grad]
    assert trained
    assert all(name.startswith(model.head) for name in trained)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("qwen3_vit_88m_enc", 224, "is an encoder with no classifier"),
        ("halonet26t", 224, "cannot take an image_size of 224.\n.*designed for .* 256"),
        ("vit_small_patch32_224", 16, "cannot take an image_size of 16"),
    ],
)
def test_what_cannot_work_is_refused(name, size, message):
    with pytest.raises(InputError, match=message):
        check_model(settings_of({"model": name, "image_size": size, "method": "probe"}))


@pytest.mark.parametrize("failure", ["absent", "refuses"])
def test_a_network_without_timms_groups_has_its_children_as_stages(failure, monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError

    if failure == "absent":
        monkeypatch.delattr(timm.models.MetaFormer, "group_matcher")
    else:
        monkeypatch.setattr(timm.models.MetaFormer, "group_matcher", refuse)
    with torch.device("meta"):
        model = build_model("poolformer_s12", 7, 64)
    assert model.stages[0][0].startswith("stem.")
    assert layer_groups(model)[-1] == ["head.fc.weight", "head.fc.bias"]
