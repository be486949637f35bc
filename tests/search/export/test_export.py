"""Exports from sweeps that really trained."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from PIL import Image
from safetensors.torch import save_file
from torch import nn

from pipelines.augment import Prime, RandomZoom
from pipelines.images.decode import load
from pipelines.inference.labelling import examples_at, remarks_on, table_of_answers
from search import InputError, Results, load_model, load_policy
from search.query.formats import as_json
from tests.support import augtune, run_here, tiny_sweep

METHODS = {
    "finetune": {"train.crop": True, "space.zoom.max": None},
    "best epoch": {"protocol": "paper", "train.epochs": 4, "resize": "pad"},
    "probe": {"method": "probe", "probe.layer": "stage3", "data.translate": 0.2},
    "plain probe": {
        "method": "probe",
        "probe": {"copies": 0, "unit_length": False, "layer": "stage1", "c": 100},
        "space": None,
    },
}


def parquet(folder, table):
    return pd.read_parquet(f"{folder}/results/{table}")


def train(top, changes):
    """Synthetic containers, which so little training often gets wrong."""
    sweep = tiny_sweep({"kind": "rendered", "images": 192, "splits": ["S1", "S2"]})
    sweep["search"] |= {"trials": 2, "sampler": "random"}
    assignments = [f"{key}={json.dumps(value)}" for key, value in changes.items()]
    return Path(run_here(sweep, top / "out", f"cache={top.parent / 'cache'}", *assignments).folder)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"), METHODS["finetune"])


@pytest.fixture(scope="module")
def exported(trained):
    Results(trained).export(policy="searched")
    return trained / "export"


def best_seed(folder, policy, split):
    """The verdict's run of `policy` that did best on val, with its answers and their images."""
    candidates = parquet(folder, "candidates").query("split == @split")
    own = candidates[candidates["name"].str.startswith("trial" if policy == "searched" else policy)]
    runs = own[["run_id"]].merge(parquet(folder, "runs"))
    answers = parquet(folder, "predictions").merge(parquet(folder, "examples"))
    return answers[answers["run_id"] == runs.loc[runs["score"].idxmax(), "run_id"]]


@pytest.mark.parametrize("method", METHODS)
def test_an_exported_model_repeats_every_recorded_answer(method, trained, tmp_path):
    folder = trained if method == "finetune" else train(tmp_path, METHODS[method])
    files = Results(folder).export(tmp_path / "home", split="S2", policy="searched")
    model, recorded = load_model(files["model"], "cpu"), best_seed(folder, "searched", "S2")
    examples = json.loads(recorded[["path", "box", "frame", "shift"]].to_json(orient="records"))
    assert [answer.predicted for answer in model.predict(examples)] == list(recorded["predicted"])
    correct = (recorded["label"] == recorded["predicted"]).groupby(recorded["part"]).mean()
    assert model.description.accuracy == pytest.approx(correct.to_dict())
    assert recorded["predicted"].nunique() > 1
    assert 0 < correct["val"] < 1


def test_the_commands_reproduce_the_recorded_accuracy(trained, tmp_path):
    done = augtune("export", trained, "--to", tmp_path / "home")
    names = [Path(line).name for line in done.stdout.splitlines()]
    assert names == ["policy.json", "model.safetensors", "optuna.log"]
    assert "first of 2 splits" in done.stderr
    assert all(
        str(trained.parents[1]).encode() not in f.read_bytes() for f in tmp_path.glob("home/*")
    )
    recorded = best_seed(trained, Results(trained).report().recommended, "S1").query(
        "part == 'test'"
    )
    sql = """
        SELECT DISTINCT path, e.label, box, frame, shift FROM predictions JOIN examples AS e
        USING (dataset, example) WHERE part = 'test' AND split = 'S1'
    """
    (tmp_path / "test.json").write_text(as_json(Results(trained).arrow(sql)))
    (tmp_path / "=cut.png").write_bytes(b"\x89PNG")
    done = augtune(
        "predict", "home", "test.json", "=cut.png", "--format=json", cwd=tmp_path, expect=1
    )
    *rows, unread = json.loads(done.stdout)
    assert {r["path"]: r["predicted"] for r in rows} == dict(recorded[["path", "predicted"]].values)
    assert f"Accuracy: {(recorded['label'] == recorded['predicted']).mean():.2%}" in done.stderr
    assert (unread["predicted"], "not an image" in unread["error"]) == (None, True)
    assert f"1 of {len(rows) + 1} images could not be read" in done.stderr


def test_an_export_replaces_nothing_else_unless_forced(trained, tmp_path):
    results, home = Results(trained), tmp_path / "home"
    first = {file: file.read_bytes() for file in results.export(home).values()}
    results.export(home)
    (home / "policy.json").unlink()
    with pytest.raises(InputError, match=r"--force:\n.*model.safetensors$"):
        results.export(home, split="S2")
    assert sorted(file.name for file in home.iterdir()) == ["model.safetensors", "optuna.log"]
    assert all(file.read_bytes() == first[file] for file in first if file.exists())
    results.export(home, split="S2", force=True)
    assert load_model(home).description.split == "S2"


def test_what_cannot_be_exported_is_named(records, trained, tmp_path):
    shutil.copytree(trained / "results", tmp_path / "bare/results")
    for folder, options, message in (
        (records["running"], {}, "no verdict yet"),
        (trained, {"split": "s2"}, "choose from S1, S2"),
        (trained, {"policy": "paper"}, "Choose from searched, none"),
        (trained, {"only": "weights"}, "Choose from policy, model, study"),
        (tmp_path / "bare", {}, "missing or damaged"),
    ):
        with pytest.raises(InputError, match=message):
            Results(folder).export(tmp_path / "home", **options)
    assert not (tmp_path / "home").exists()


def test_each_split_of_a_separate_search_exports_its_own_winner(records, tmp_path):
    trials = parquet(records["paper"].folder, "trials")
    for split in ("S1", "S2"):
        files = Results(records["paper"]).export(
            tmp_path / split, split=split, policy="searched", only="policy"
        )
        policy, own = json.loads(files["policy"].read_bytes()), trials.query("scope == @split")
        winner = own.set_index("trial_id").loc[policy["trial_id"]]
        assert policy["settings"]["zoom.max"] == winner["zoom_max"]


@pytest.mark.parametrize(("name", "studies"), [("awkward", 1), ("paper", 3), ("empty", 1)])
def test_optuna_reads_the_study(records, tmp_path, name, studies):
    files = Results(records[name]).export(tmp_path, only="study")
    storage = JournalStorage(JournalFileBackend(str(files["study"])))
    names = optuna.get_all_study_names(storage)
    found = [t for n in names for t in optuna.load_study(study_name=n, storage=storage).trials]
    trials = parquet(records[name].folder, "trials").set_index("trial_id")
    assert (len(names), len(found)) == (studies, len(trials))
    for trial in found:
        row = trials.loc[trial.user_attrs["trial_id"]]
        assert trial.state.name == {"complete": "COMPLETE", "failed": "FAIL"}[row["status"]]
        assert trial.value == (row["score"] if row["status"] == "complete" else None)
        assert trial.params == {k: row[k.replace(".", "_")] for k in trial.params} != {}
        assert list(trial.intermediate_values) == [1, 2] or row["status"] == "failed"


def edited(exported, folder, settings=None, **top):
    content = json.loads((exported / "policy.json").read_text())
    content |= top | {"settings": content["settings"] | (settings or {})}
    (file := folder / "policy.json").write_text(json.dumps(content), "utf-8-sig")
    return file


def test_the_policy_is_the_augmentation_that_it_describes(exported, tmp_path):
    settings = {"train.flip": False, "prime.depth": 2, "prime.alpha": 2.5, "zoom.max": 1.5}
    policy, batch = load_policy(edited(exported, tmp_path, settings)), torch.rand(5, 3, 18, 18)
    by_hand = nn.Sequential(RandomZoom(1, 1.5, 16), Prime(depth=2, alpha=2.5, beta=1))
    outputs = []
    for transform in (by_hand, policy, pickle.loads(pickle.dumps(policy))):
        torch.manual_seed(1)
        outputs.append(transform(batch))
    assert all(torch.equal(outputs[0], other) for other in outputs[1:])


@pytest.mark.parametrize("resize", ["squash", "pad", "crop"])
def test_the_policy_takes_what_training_loops_hold(exported, tmp_path, resize):
    policy = load_policy(edited(exported, tmp_path, {"resize": resize}), size=35)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8))
    (image := image.resize((120, 80), Image.Resampling.BICUBIC)).save(tmp_path / "a.png")
    pixels = torch.tensor(np.asarray(image)).permute(2, 0, 1)
    assert policy(image.convert("L")).shape == (3, 35, 35)
    assert not torch.equal(policy(image), policy(image))
    stored = load({"path": str(tmp_path / "a.png")}, policy.preprocessing)
    centre = torch.tensor(stored[2:37, 2:37]).permute(2, 0, 1) / 255
    policy.eval()
    assert torch.equal(policy(image), centre)
    for seen in (policy(pixels), policy(pixels[None] / 255)[0]):
        assert (seen - centre).abs().mean() < 0.005
    with pytest.raises(ValueError, match=r"got \(80, 120, 3\)"):
        policy(pixels.permute(1, 2, 0))


@pytest.mark.parametrize(
    ("settings", "top", "message"),
    [
        ({"prime.dept": 2}, {}, "Did you mean prime.depth"),
        ({"image_size": "large"}, {}, "image_size: Input should be a valid integer"),
        ({"zoom.min": 3}, {}, r"zoom.min \(3\) is above zoom.max"),
        ({"image_size": 224}, {}, r"store_size \(18\) is below image_size"),
        ({}, {"version": 99}, "Upgrade augtune"),
        ({}, {"kind": "model"}, "is not a policy"),
        ({"transform": "torch.nn:Identity"}, {}, "If you trust that code"),
        ({"transform": "torch.nn.Identity"}, {}, "should be module:factory"),
    ],
)
def test_a_badly_edited_policy_is_refused(exported, tmp_path, settings, top, message):
    with pytest.raises(InputError, match=message):
        load_policy(edited(exported, tmp_path, settings, **top))


def test_a_file_that_is_not_a_model_is_refused(exported, tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((exported / "model.safetensors").read_bytes()[:-9])
    for file, message in (
        (tmp_path / "other.safetensors", "not a model from"),
        (tmp_path / "cut.safetensors", "cut short"),
        (exported / "policy.json", "not safetensors"),
        (tmp_path, "There is no"),
    ):
        with pytest.raises(InputError, match=message):
            load_model(file)


def test_folders_and_tables_bring_their_labels_and_boxes(exported, tmp_path):
    model, said = load_model(exported), []
    first, second = model.classes[:2]
    for name in (first, second):
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (30, 20), "red").save(tmp_path / "photos" / name / "a.png")
    (tmp_path / "boxes.csv").write_text(
        f"Path;xmin;ymin;xmax;ymax;note\nphotos/{first}/a.png;1;2;20,5;10;x\n"
    )
    places = [tmp_path / "photos", tmp_path / "photos" / first, tmp_path / "boxes.csv"]
    examples = examples_at(map(str, places), model.classes, said.append)
    table = table_of_answers(examples, list(model.predict(examples)))
    assert table["label"].to_pylist() == [first, second, None, None]
    assert table["box"].to_pylist() == [None, None, None, [1, 2, 20.5, 10]]
    assert said == ["boxes.csv: these columns of the manifest are not used: note."]
    assert "of 2 labelled images" in next(remarks_on(table, model.classes))
    assert f"no class {second!r}" in next(remarks_on(table, [first]))
    (tmp_path / "bad.json").write_text('[{"path": "a.png"}, {"path": "b.png", "box": [1]}]')
    with pytest.raises(InputError, match="box in object 2"):
        examples_at([str(tmp_path / "bad.json")], model.classes, said.append)
