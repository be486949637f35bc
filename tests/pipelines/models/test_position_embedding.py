import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

from pipelines.errors import InputError
from pipelines.models.pretrained import ready_made
from tests.support import settings_of

DINOV2 = "vit_small_patch14_dinov2"


@pytest.fixture(scope="module")
def dinov2_file():
    try:
        return hf_hub_download(f"timm/{DINOV2}.lvd142m", "model.safetensors")
    except Exception as error:
        pytest.skip(f"the published weights cannot be downloaded: {error}")


def start_of(cache, model, size, file=None):
    source = {"source.kind": "file", "source.path": str(file), "source.normalisation": "imagenet"}
    settings = settings_of({"model": model, "image_size": size} | (source if file else {}))
    state = load_file(ready_made(settings, cache).file)
    return {key.removeprefix("network."): v for key, v in state.items() if "." in key}


@pytest.mark.parametrize("size", [112, 100], ids=["whole patches", "with a remainder"])
def test_dinov2_loads_at_another_size_as_in_timm(dinov2_file, size, cache):
    expected = timm.create_model(f"{DINOV2}.lvd142m", pretrained=True, img_size=size)
    assert expected(torch.rand(1, 3, size, size)).shape == (1, 384)
    for state in (
        start_of(cache, DINOV2, size, dinov2_file),
        start_of(cache, f"{DINOV2}.lvd142m", size),
    ):
        torch.testing.assert_close(state, expected.state_dict(), rtol=0, atol=0)


def test_dinov2s_original_layout_loads(dinov2_file, cache, tmp_path):
    original = load_file(dinov2_file) | {"mask_token": torch.zeros(1, 384)}
    torch.save(original, file := tmp_path / "dinov2_vits14_pretrain.pth")
    expected = start_of(cache, DINOV2, 112, dinov2_file)
    torch.testing.assert_close(start_of(cache, DINOV2, 112, file), expected, rtol=0, atol=0)


def test_weights_for_another_patch_size_are_refused(cache, tmp_path):
    other = timm.create_model("vit_tiny_patch16_224", patch_size=8, img_size=32)
    save_file(other.state_dict(), file := tmp_path / "patch8.safetensors")
    with pytest.raises(InputError, match=r"patch_embed\.proj\.weight is \(192, 3, 8, 8\)"):
        start_of(cache, "vit_tiny_patch16_224", 96, file)
