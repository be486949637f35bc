"""From a folder of photos to an exported model, with real runs of a tiny network."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file

from pipelines.errors import InputError
from pipelines.models.weights import save_weights
from pipelines.models.zoo import build_model
from pipelines.storage import Location
from search import Results, load_model
from search.init import sweep_for
from search.report import report_of
from search.report.sentences import conclusion
from search.sweep.loading import load_sweep
from tests.support import COLOURS, augtune, run_here, write_photos


@pytest.fixture
def start(tmp_path):
    save_weights(
        build_model("small", 3, 16).backbone(), file := Location(tmp_path / "own.safetensors")
    )
    return {"model": "small", "image_size": 16, "source": {"kind": "file", "path": str(file)}}


def raced(entry, start, **changes):
    return {"data": [entry], "starts": [start], "method": "frozen"} | changes


def recolour(folder, by):
    """Gives each class the colour of the one `by` places on."""
    random, colours = np.random.default_rng(by), list(COLOURS.values())
    for at, name in enumerate(COLOURS):
        for file in sorted((folder / name).iterdir()):
            pixels = random.normal(colours[(at + by) % 3], 40, (20, 24, 3)).clip(0, 255)
            Image.fromarray(pixels.astype(np.uint8)).save(file)


def test_the_command_runs_a_folder_with_published_weights_and_refits(tmp_path):
    write_photos(tmp_path / "data", train=6, shifted=4)
    out, starts = (
        tmp_path / "out",
        "starts=[{model: mobilenetv3_large_100.ra_in1k, image_size: 64}]",
    )
    done = augtune("run", tmp_path / "data", "--out", out, "--minutes", 5, "--set", starts)
    assert "Plan: mobilenetv3_large_100.ra_in1k at 64 px embeds" in done.stderr
    _, use, accuracy, gain, *_ = done.stdout.splitlines()
    assert use.startswith("Use mobilenetv3_large_100.ra_in1k at 64 px, frozen")
    assert "18 training photos and 6 shifted ones" in use
    assert "% of 6 test images (95% interval" in accuracy
    assert "training on shifted photos" in gain
    assert load_sweep(out / "sweep.yaml").minutes == 5
    again = augtune("run", tmp_path / "data", "--out", out, "--set", starts)
    assert again.stdout == done.stdout
    assert "Running" not in again.stderr
    augtune("export", out)
    assert "all 30 labelled photos" in augtune("export", out, "--refit").stderr
    model = load_model(out / "export")
    assert model.description.accuracy == {}
    assert "not a measurement of this model" in model.description.refit
    assert next(model.predict(tmp_path / "data/shifted/red/frame_0.png")).predicted == "red"
    augtune("report", out, "--html", tmp_path / "report.html")
    assert "Use mobilenetv3" in (tmp_path / "report.html").read_text()


def test_shifted_photos_gain_and_the_baseline_gets_them_too(tmp_path, start):
    """Red, green and blue have other colours in the shifted photos, so train alone scores 0."""
    entry = write_photos(tmp_path / "data", train=5, shifted=40)
    recolour(tmp_path / "data/shifted", 1)
    report = report_of(run_here(raced(entry, start), tmp_path / "out"))
    accuracy = {policy.name: policy.test_accuracy for policy in report.policies}
    assert accuracy["no_shifted"] < 0.1
    assert min(accuracy["searched"], accuracy["frozen"]) > 0.8
    assert "training on shifted photos gains" in list(conclusion(report))[2]


@pytest.mark.parametrize("protocol", ["holdout", "source"])
def test_the_model_is_the_same_whatever_test_holds(tmp_path, start, protocol):
    """Under `source`, that is every shifted photo."""
    entry, heads = write_photos(tmp_path / "data"), []
    write_photos(tmp_path / "more", train=1, shifted=12)
    entry["test"] = str(tmp_path / "more/shifted")
    for by in (1, 2):
        for folder in ["more/shifted"] + ["data/shifted"] * (protocol == "source"):
            recolour(tmp_path / folder, by)
        run_here(raced(entry, start, protocol=protocol), out := tmp_path / f"out{by}")
        heads.append(load_file(Results(out).export(only="model")["model"])["probe.weight"])
    np.testing.assert_array_equal(*heads)


@pytest.mark.parametrize("method", ["frozen", "finetune", "probe", "lp_ft"])
def test_one_model_is_scored_on_each_shifted_set_and_refitted(tmp_path, start, method):
    entry = write_photos(tmp_path / "data", train=12, shifted=8)
    write_photos(tmp_path / "more", train=1, shifted=6)
    shutil.move(tmp_path / "more/shifted", tmp_path / "odd")
    recolour(tmp_path / "odd", 1)
    entry["shifted"] = [entry["shifted"], str(tmp_path / "odd")]
    sweep = {
        "data": [entry],
        "method": method,
        "train": {"epochs": 8, "lr": 0.01, "batch_size": 8},
    } | start
    sweep["search"] = {"seeds": 1, "baselines": []}
    report = report_of(record := run_here(sweep, tmp_path / "out", "head.shifted_weight=0"))
    accuracy = {name: split.policies[0].test_accuracy for name, split in report.splits.items()}
    assert accuracy["shifted"] > 0.8 > 0.2 > accuracy["odd"]
    assert "as the mean of 2 sets; the worst is odd" in list(conclusion(report))[1]
    weights = {file.read_bytes() for file in (tmp_path / "out/weights").glob("*.safetensors")}
    assert len(weights) == 1
    file = Results(record.folder).export(only="model", refit=True)["model"]
    assert f"all {3 * (12 + 8 + 6)} labelled photos" in load_model(file).description.refit


def test_refit_learns_from_test_too(tmp_path, start):
    entry = write_photos(tmp_path / "data", train=2, shifted=1)
    write_photos(tmp_path / "more", train=1, shifted=30)
    recolour(tmp_path / "more/shifted", 1)
    run_here(raced(entry | {"test": str(tmp_path / "more/shifted")}, start), tmp_path / "out")
    photo, results = tmp_path / "more/shifted/red/frame_0.png", Results(tmp_path / "out")
    assert next(load_model(results.export()["model"]).predict(photo)).predicted == "green"
    assert next(load_model(results.export(refit=True)["model"]).predict(photo)).predicted == "red"
    recolour(tmp_path / "more/shifted", 2)
    with pytest.raises(InputError, match="has changed since the sweep"):
        results.export(refit=True, force=True)


def test_one_training_image_and_two_shifted_ones_give_a_model_and_a_warning(tmp_path, start):
    entry = write_photos(tmp_path / "data", train=1, shifted=2)
    report = report_of(run_here(raced(entry, start, method="lp_ft"), tmp_path / "out"))
    assert report.model.train_images == 3
    assert "this recommendation is a guess" in list(conclusion(report))[-1]


def test_a_second_sweep_embeds_only_the_photos_that_are_new(tmp_path, start, cache):
    def embedded():
        files = (tmp_path / "cache/features").glob("*/*.safetensors")
        return len({int(i) for file in files for i in load_file(file)["ids"].tolist()}), len(
            list((tmp_path / "cache/features").iterdir())
        )

    entry = write_photos(tmp_path / "data", train=4, shifted=4)
    run_here(raced(entry, start), tmp_path / "first")
    assert embedded() == (24, 1)
    Image.new("RGB", (20, 20), "red").save(tmp_path / "data/train/red/new.png")
    run_here(raced(entry, start), tmp_path / "second")
    assert embedded() == (25, 1)


def test_the_kept_file_is_reused_with_its_edits_but_not_for_other_data(tmp_path):
    write_photos(tmp_path / "data", train=2, shifted=2)
    write_photos(tmp_path / "other", train=2, shifted=2)
    out, said = Location(tmp_path / "out"), []
    assert sweep_for(tmp_path / "data", out, (), None, said.append).minutes == 10
    file = tmp_path / "out/sweep.yaml"
    file.write_text(file.read_text().replace("starts: auto", "starts: [resnet18.tv_in1k]"))
    sweep = sweep_for(tmp_path / "data", out, {"search.seeds": 2}, 30, said.append)
    assert (sweep.minutes, sweep.search.seeds, len(sweep.start_policies())) == (30, 2, 1)
    with pytest.raises(InputError, match="is a sweep on other data"):
        sweep_for(tmp_path / "other", out, (), None, said.append)
    with pytest.raises(InputError, match="minutes should be above 0"):
        sweep_for(tmp_path / "data", out, (), float("nan"), said.append)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"starts": []}, "starts should be auto, or list"),
        ({"starts": [{"image_size": 64}]}, "starts.0 needs a model"),
        ({"starts": ["small"]}, "small has none"),
        ({"starts": [{"model": "resnet18", "train": {"lr": 1}}]}, "train.lr cannot differ"),
        (
            {"starts": [{"model": "resnet18", "source": {"path": "a.pth"}}]},
            "source.kind is missing",
        ),
        ({"starts": ["resnet18"], "model": "resnet50"}, "both name networks"),
        ({"starts": "auto", "space": {"image_size": [64, 128]}}, "List it under starts"),
        ({"starts": "auto", "search": {"scope": "per_split"}}, "must be shared"),
        ({"space": {"max_images": [10, 20]}}, "scored on the same images"),
    ],
)
def test_settings_that_a_race_cannot_honour_are_refused(photos, changes, message):
    with pytest.raises(InputError, match=message):
        load_sweep({"data": [photos]} | changes)


def test_starts_share_a_store_and_a_fixed_model_is_the_only_one(photos):
    robust = {"model": "resnet18", "image_size": 128, "source": {"kind": "robust", "epsilon": 0.5}}
    sweep = load_sweep({"data": [photos], "starts": ["resnet18.tv_in1k", robust]})
    assert [(p["image_size"], p["store_size"]) for p in sweep.start_policies()] == [
        (224, 224),
        (128, 224),
    ]
    assert sweep.model_validate(json.loads(sweep.model_dump_json())) == sweep
    fixed = load_sweep({"data": [photos], "starts": "auto"}, ["model=resnet50.a1_in1k"])
    assert [p["source.weights"] for p in fixed.start_policies(gpu=True)] == ["resnet50.a1_in1k"]
    auto = load_sweep({"data": [photos], "starts": "auto", "minutes": None})
    assert auto.minutes == 10
    assert auto.start_policies(gpu=True)[1:] == auto.start_policies()
