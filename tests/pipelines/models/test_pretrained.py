import pytest
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

from pipelines.errors import InputError
from pipelines.resources import Resources
from pipelines.storage import Location
from pipelines.training.loop import starting_model
from search.engine.planner import Planner
from tests.support import prepared, robust_checkpoint, tiny_sweep


class Trap:
    def __init__(self, marker):
        self.marker = str(marker)

    def __reduce__(self):
        return open, (self.marker, "w")


@pytest.fixture
def start(photos, tmp_path):
    def model(source, name="resnet18"):
        inputs = prepared(tiny_sweep(photos, model=name, image_size=64, source=source))
        (plan,) = Planner(inputs, Location(tmp_path)).plans({"shifted": {}}, 0, "verdict")
        return starting_model(plan.job, 3, Resources()).eval()

    return model


@pytest.fixture(scope="module")
def imagenet():
    try:
        return load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors"))
    except Exception as error:
        pytest.skip(f"the published weights cannot be downloaded: {error}")


def assert_same_features(model, state):
    """Against torchvision's own ResNet and normalisation."""
    reference, images = torchvision.models.resnet18().eval(), torch.rand(2, 3, 64, 64)
    reference.load_state_dict(state)
    reference.fc = model.network.fc = torch.nn.Identity()
    normalise = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert torch.allclose(model(images), reference(normalise(images)), atol=1e-3, rtol=1e-3)


def test_published_weights_by_timm_name(start, imagenet):
    assert_same_features(start({"kind": "published", "weights": "timm/resnet18.tv_in1k"}), imagenet)


@pytest.mark.parametrize("container", ["model", "state_dict"])
def test_a_robust_checkpoint_by_epsilon(start, imagenet, tmp_path, container):
    torch.save(robust_checkpoint(imagenet, container), tmp_path / "resnet18_l2_eps1.ckpt")
    assert_same_features(start({"kind": "robust", "epsilon": 1.0, "path": tmp_path}), imagenet)
    with pytest.raises(InputError, match=r"no file .*resnet18_l2_eps0\.05\.ckpt"):
        start({"kind": "robust", "epsilon": 0.05, "path": tmp_path})


@pytest.mark.parametrize(
    "save",
    [
        save_file,
        torch.save,
        lambda state, file: torch.save(state, file, _use_new_zipfile_serialization=False),
        lambda state, file: torch.save(
            {"state_dict": {f"module.{k}": v for k, v in state.items()}}, file
        ),
    ],
)
def test_a_users_file_however_it_was_saved(start, tmp_path, save):
    state = torchvision.models.resnet18().state_dict()
    save(state, tmp_path / "weights.bin")
    assert_same_features(start({"kind": "file", "path": tmp_path / "weights.bin"}), state)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda file: None, "there is no file"),
        (lambda file: file.write_text("\n<!DOCTYPE html><title>Sign in</title>"), "an HTML page"),
        (lambda file: file.write_text("version https://git-lfs.github.com/spec/v1"), "LFS pointer"),
        (lambda file: file.write_bytes(b"PK\x03\x04 and no more"), "cut short"),
        (lambda file: file.touch(), "cut short"),
        (lambda file: torch.save({"model": Trap(file.with_name("ran"))}, file), "pickled code"),
        (lambda file: torch.save(torch.nn.Linear(1, 1), file), "pickled code"),
        (lambda file: torch.save({"epoch": 3}, file), "conv1.weight is missing"),
        (lambda file: torch.save(torchvision.models.resnet34().state_dict(), file), "does not fit"),
    ],
)
def test_bad_weights_are_reported_and_never_run(start, tmp_path, write, message):
    write(tmp_path / "weights.pt")
    with pytest.raises(InputError, match=message):
        start({"kind": "file", "path": tmp_path / "weights.pt"})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ({"kind": "published"}, "small", "no published weights"),
        ({"kind": "published", "weights": "resnet50.a1_in1k"}, "resnet18", "not for model"),
        ({"kind": "published", "weights": "resnet18.tv"}, "resnet18", "resnet18.tv_in1k"),
        ({"kind": "robust", "epsilon": 0.2}, "resnet18", "choose from"),
        ({"epsilon": 0.5}, "resnet18", "source.kind is missing"),
    ],
)
def test_nothing_falls_back_to_random_weights(start, source, name, message):
    with pytest.raises(InputError, match=message):
        start(source, name)
