"""The normalisation that a user's weights file gets."""

import json

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from pipelines.errors import InputError
from pipelines.keys import key_of, sha256_of
from pipelines.models.pretrained import ready_made
from pipelines.models.zoo import build_model
from search import Results, load_model
from search.sweep.loading import load_sweep
from tests.support import run_here, settings_of, tiny_sweep

MEAN, STD = [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]
STATED = {"mean": MEAN, "std": STD}
IMAGENET = [0.485, 0.456, 0.406, 0.229, 0.224, 0.225]


@pytest.fixture
def state():
    return {k: v.contiguous() for k, v in build_model("small", 2, 16).network.state_dict().items()}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.bin"


@pytest.fixture
def used(cache, file):
    """The mean and the deviation of the weights that a run would start from."""

    def values(model="small", size=16, path=file, **source):
        changes = {"model": model, "image_size": size, "source.kind": "file", "source.path": path}
        settings = settings_of(changes | {f"source.{k}": v for k, v in source.items()})
        found = load_file(ready_made(settings, cache).file)
        return pytest.approx(torch.cat([found["mean"], found["std"]]).flatten().tolist(), abs=1e-6)

    return values


def as_tensors(**values):
    return {name: torch.tensor(own).view(3, 1, 1) for name, own in values.items()}


@pytest.mark.parametrize(
    "save",
    [
        lambda s, f: save_file(s, f, {"mean": str(MEAN), "std": str(tuple(STD))}),
        lambda s, f: save_file(s, f, {"pretrained_cfg": json.dumps(STATED)}),
        lambda s, f: save_file(s | as_tensors(**STATED), f),
        lambda s, f: save_file({f"network.{k}": s[k] for k in s} | as_tensors(**STATED), f),
        lambda s, f: torch.save({"state_dict": s, "config": STATED, "mean": 0.9, "std": 0.1}, f),
        lambda s, f: torch.save({"model": s} | as_tensors(**STATED), f),
        lambda s, f: torch.save(
            {"model": s, "args": STATED}, f, _use_new_zipfile_serialization=False
        ),
    ],
)
def test_from_the_file_before_a_config(used, state, file, save):
    save(state, file)
    file.with_name("config.json").write_text(json.dumps({"mean": [0.5], "std": [0.5]}))
    assert used() == MEAN + STD
    assert used(normalisation="imagenet") == IMAGENET


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("config.json", {"architecture": "small", "pretrained_cfg": STATED}, MEAN + STD),
        ("config.json", {"architecture": "resnet18", "pretrained_cfg": STATED}, IMAGENET),
        ("config.json", {"mean": [25.5, 51, 76.5], "std": [102, 127.5, 153]}, MEAN + STD),
        ("config.json", ["unrelated"], IMAGENET),
        ("open_clip_config.json", {"preprocess_cfg": STATED}, MEAN + STD),
        ("preprocessor_config.json", {"image_mean": MEAN, "image_std": STD}, MEAN + STD),
        (
            "preprocessor_config.json",
            {"image_mean": 0.5, "image_std": 0.25},
            [0.5] * 3 + [0.25] * 3,
        ),
        ("preprocessor_config.json", STATED | {"do_normalize": False}, [0] * 3 + [1] * 3),
    ],
)
def test_from_a_config_beside_the_file(used, state, file, name, config, expected):
    save_file(state, file)
    assert used() == IMAGENET
    file.with_name(name).write_text(json.dumps(config))
    assert used() == expected


def test_from_a_snapshot_in_hugging_faces_cache(used, state, tmp_path):
    (tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshots/main").mkdir(parents=True)
    save_file(state, tmp_path / "blobs/0a1b")
    (snapshot / "model.safetensors").symlink_to("../../blobs/0a1b")
    (snapshot / "config.json").write_text(json.dumps({"pretrained_cfg": STATED}))
    assert used(path=snapshot / "model.safetensors") == MEAN + STD


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mean": [0.5, 0.5, 0.5], "std": [0.5, 0.5, 0.5]}', "disagree"),
        ('{"mean": [0.5, 0.5], "std": [1]}', "one or three numbers"),
        ('{"mean": [0.5], "std": [0]}', "above 0"),
        ('{"mean": [0.5', "not valid JSON"),
    ],
)
def test_a_bad_config_is_an_error_that_the_setting_overrules(used, state, file, text, message):
    save_file(state, file)
    file.with_name("preprocessor_config.json").write_text(json.dumps(STATED))
    file.with_name("config.json").write_text(text)
    with pytest.raises(InputError, match=message):
        used()
    assert used(normalisation="inception") == [0.5] * 6


def test_a_vit_is_not_guessed(used, file):
    name = "vit_small_patch16_224"
    save_file(timm.create_model(name, img_size=16, num_classes=0).half().state_dict(), file)
    with pytest.raises(InputError, match=r"(?s)Set source\.normalisation.*imagenet: dino"):
        used(name)
    config = {"pretrained_cfg": timm.get_pretrained_cfg(f"{name}.dino").to_dict()}
    file.with_name("config.json").write_text(json.dumps(config))
    assert used(name) == IMAGENET


def test_the_caches_key_is_as_in_the_first_release_unless_the_normalisation_differs(
    state, file, cache
):
    save_file(state, file)
    source = {"source.kind": "file", "source.path": file}
    stems = [
        ready_made(settings_of(source | {"source.normalisation": given}), cache).file.stem
        for given in (None, "imagenet", "clip")
    ]
    assert stems[0] == stems[1] == key_of(("small", {}, 40), sha256_of(file)) != stems[2]
    assert not any("normalisation" in key for key in settings_of(source).effective())


@pytest.mark.parametrize(
    ("given", "message"),
    [("dino", "should be imagenet"), ("124 116 104 / 58", "divide"), ("nan / 1", "three numbers")],
)
def test_a_bad_setting_is_refused(photos, file, given, message):
    sweep = tiny_sweep(photos, source={"kind": "file", "path": file})
    with pytest.raises(InputError, match=rf"source\.normalisation.*{message}"):
        load_sweep(sweep, [f"source.normalisation={given}"])


@pytest.mark.parametrize("method", ["finetune", "probe"])
def test_the_setting_reaches_the_record_and_the_exported_model(photos, state, file, method):
    save_file(state, file)
    sweep = tiny_sweep(photos, method=method, source={"kind": "file", "path": file}, space={})
    sweep["search"] |= {"trials": 1, "seeds": 1}
    out = file.with_name("out")
    record = run_here(sweep, out, "source.normalisation=0.1,0.2,0.3/0.4,0.5,0.6")
    model = load_model(Results(record).export()["model"], "cpu")
    assert model.description.settings["source.normalisation"] == "0.1 0.2 0.3 / 0.4 0.5 0.6"
    first = next(m for m in model.modules() if isinstance(m, torch.nn.Conv2d))
    seen, images = [], torch.rand(1, 3, 18, 18)
    first.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    model(images)
    mean, std = as_tensors(**STATED).values()
    torch.testing.assert_close(seen[0], (model.view(images) - mean) / std)
    with pytest.raises(InputError, match=r"source\.normalisation was"):
        run_here(sweep, out, "source.normalisation=clip")
