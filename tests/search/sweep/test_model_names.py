"""A `model` with a weights tag, and the layer at which a network is probed by default."""

import json

import pytest

from pipelines.errors import InputError
from pipelines.settings import RunSettings
from search import Results, load_model
from search.engine import launch
from search.sweep.loading import load_sweep
from tests.support import run_here, settings_of, tiny_sweep

TAGGED = "resnet18.tv_in1k"
SPELT_OUT = {"model": "resnet18", "source.kind": "published", "source.weights": TAGGED}


@pytest.mark.parametrize(
    "given",
    [
        {"model": TAGGED},
        {"model": f"timm/{TAGGED}"},
        {"model": TAGGED, "source.kind": "published"},
        {"model": TAGGED, "source.weights": TAGGED},
    ],
)
def test_a_tag_means_the_published_weights(given, photos):
    ((_, settings),) = load_sweep(tiny_sweep(photos) | given).settings_by_dataset({})
    ((_, expected),) = load_sweep(tiny_sweep(photos) | SPELT_OUT).settings_by_dataset({})
    assert settings == expected
    assert settings.identity() == expected.identity()


def test_a_tag_can_be_searched_or_in_a_named_policy(photos):
    space = {"model": ["small", TAGGED], "train.freeze": [0, 1]}
    sweep = load_sweep(tiny_sweep(photos, space=space, policies={"big": {"model": TAGGED}}))
    assert sweep.has_effect("train.freeze", {"model": TAGGED})
    assert not sweep.has_effect("train.freeze", {"model": "small"})
    ((_, settings),) = sweep.settings_by_dataset(sweep.baseline("big", sweep.data[0], "shifted"))
    assert SPELT_OUT.items() <= settings.flat().items()


def test_pretraining_starts_from_a_tags_weights():
    settings = settings_of({"model": TAGGED, "source.kind": "pretrain"})
    assert SPELT_OUT.items() <= settings.for_pretraining().flat().items()


@pytest.mark.parametrize(
    ("given", "culprit"),
    [
        ({"source": {"kind": "robust"}}, "source.kind is robust"),
        ({"source": {"kind": "none"}}, "source.kind is none"),
        ({"source": {"path": "weights.pt"}}, "source.path is"),
        ({"source": {"weights": "resnet18.a1_in1k"}}, "source.weights is resnet18.a1_in1k"),
        ({"space": {"source.kind": ["published", "none"]}}, "source.kind is none"),
        ({"policies": {"scratch": {"source.kind": "none"}}}, "source.kind is none"),
    ],
)
def test_a_source_that_contradicts_the_tag_is_refused(given, culprit, photos):
    with pytest.raises(InputError, match=f"{TAGGED} names published weights, but {culprit}"):
        load_sweep(tiny_sweep(photos, model=TAGGED, **given))


@pytest.mark.parametrize(
    ("given", "layer"),
    [
        ({"model": "efficientnet_b0"}, "embedding"),
        ({"model": TAGGED}, "embedding"),
        ({"model": "efficientnet_b0", "probe.layer": "avg"}, "avg"),
        ({"model": "efficientnet_b0", "probe.default_layer": "last_stage"}, None),
        ({"model": "small"}, None),
        ({"model": "alexnet"}, None),
        ({"model": "networks:mine"}, None),
    ],
)
def test_only_a_timm_network_is_probed_at_its_embedding_by_default(given, layer):
    settings = settings_of({"method": "probe"} | given)
    assert settings.probe.layer == layer
    assert RunSettings.from_recorded(settings.effective()).probe.layer == layer


@pytest.mark.parametrize(("is_old", "layer"), [(True, "avg"), (False, "embedding")])
def test_a_sweep_keeps_the_layer_that_it_began_with(is_old, layer, photos, tmp_path, monkeypatch):
    content = tiny_sweep(
        photos,
        model="test_efficientnet",
        method="probe",
        probe={"copies": 0},
        space={"probe.c": [0.1, 1, 10]},
        search={"trials": 1, "seeds": 1, "finalists": 1, "baselines": []},
    )
    row = launch.Launch.row

    def row_without_the_setting(self):
        del self.settings["probe"]["default_layer"]
        return row(self)

    with monkeypatch.context() as patch:
        if is_old:
            patch.setattr(launch.Launch, "row", row_without_the_setting)
        run_here(content, tmp_path / "out", *["probe.default_layer=last_stage"] * is_old)
    for trials in (2, 3):
        record = run_here(content, tmp_path / "out", f"search.trials={trials}")
    assert len(record.rows("trials")) == 3
    assert {fit["layer"] for fit in record.rows("probes")} == {layer}
    files = Results(record.folder).export(tmp_path / "export", policy="searched")
    recorded = json.loads(files["policy"].read_bytes())["settings"]["probe.layer"]
    assert recorded == (None if is_old else layer)
    photo = f"{photos['shifted']}/red/frame_0.png"
    (answer,) = load_model(tmp_path / "export").predict([photo])
    assert answer.predicted in ("red", "green", "blue")
