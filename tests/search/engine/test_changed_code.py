"""A sweep and the cache after an edit to the user's network."""

import json
import sys
from dataclasses import asdict
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file

from pipelines.errors import InputError
from pipelines.factories import factory, finding
from pipelines.models.zoo import build_model
from pipelines.probe.features import Extractor
from pipelines.resources import Resources
from pipelines.storage import Location
from search.engine.launch import begin_launch, inputs_for, refuse_changed_settings
from search.engine.planner import Planner
from search.sweep.loading import load_sweep
from tests.support import build_store_here, prepared, run_here, tiny_sweep

NETS = """
import os
from torch import nn

class Net(nn.Sequential):
    WIDTH = 8
    ACTIVATION = nn.ReLU

    def __init__(self, classes, bias=True):
        width = self.WIDTH + int(os.environ.get("WIDER", 0))
        layers = nn.Linear(768, width, bias), self.ACTIVATION(), nn.Linear(width, classes)
        super().__init__(nn.Flatten(), *layers)
"""


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Writes the module, and forgets it as the end of a process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        (tmp_path / "edited.py").write_text(NETS.replace(old, new))
        sys.modules.pop("edited", None)
        monkeypatch.setattr(finding, "_registered", {})
        monkeypatch.setattr(finding, "_received_keys", {})

    write()
    yield write
    sys.modules.pop("edited", None)


@pytest.fixture
def sweep(photos):
    search = {"trials": 1, "seeds": 1, "finalists": 1, "baselines": ["none"]}
    return tiny_sweep(photos, model="edited:Net", search=search, train={"epochs": 1})


def launch(content, record):
    sweep = load_sweep(content)
    refuse_changed_settings(record, sweep)
    inputs = inputs_for(record, sweep)
    inputs.build_stores(build_store_here)
    begin_launch(record, sweep, inputs)
    return inputs


def first_plan(inputs, folder):
    return Planner(inputs, Location(folder)).plans({"shifted": {}}, 0, "verdict")[0]


def as_first_release(record):
    """Makes the record's launch look like one of 0.1.0, whose hashes no Python can repeat now."""
    (row,) = map(asdict, record.launches())
    del row["settings"]["source"]["normalisation"]
    row["fingerprints"] = {
        name: "0123456789abcdef" if name.startswith("The code") else key
        for name, key in row["fingerprints"].items()
        if not name.startswith("The network")
    }
    record.replace(
        "launches",
        [{k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in row.items()}],
    )
    return record


def test_a_sweep_resumes_only_with_the_same_network(edit, sweep, tmp_path, monkeypatch):
    record = run_here(sweep, tmp_path / "out")
    for old, new in (("WIDTH = 8", "WIDTH = 64"), ("ReLU", "Tanh")):
        edit(old, new)
        with pytest.raises(InputError, match="The code of edited:Net has changed"):
            launch(sweep, record)
    edit("WIDTH = 8", "WIDTH = 8  # enough")
    launch(sweep, record)
    monkeypatch.setenv("WIDER", "1")
    with pytest.raises(InputError, match=r"The network that edited:Net\(\) builds has changed"):
        launch(sweep, record)
    assert len(record.launches()) == 2


def test_the_caches_keys_follow_the_network(edit, sweep, tmp_path, monkeypatch):
    save_file(factory("edited:Net")(2).state_dict(), file := tmp_path / "weights.safetensors")
    from_file = sweep | {"source": {"kind": "file", "path": file}}

    def keys():
        source = first_plan(
            prepared(sweep | {"source": {"kind": "pretrain", "format": "shapes"}}), "."
        )
        probe = first_plan(prepared(sweep | {"method": "probe"}), ".")
        return source.pretraining.id, Extractor(probe.job, 3, Resources()).key

    before, converted = keys(), first_plan(prepared(from_file), ".").job.start
    edit("WIDTH = 8", "WIDTH = 8  # enough")
    assert (keys(), first_plan(prepared(from_file), ".").job.start) == (before, converted)
    edit("ReLU", "Tanh")
    assert set(keys()).isdisjoint(before)
    assert first_plan(prepared(from_file), ".").job.start != converted
    edit()
    monkeypatch.setenv("WIDER", "1")
    assert keys()[1] != before[1]
    with pytest.raises(InputError, match="does not fit"):
        prepared(from_file)


@pytest.mark.parametrize("method", ["finetune", "probe"])
def test_a_sweep_of_the_first_release_is_checked_by_its_weights(edit, sweep, tmp_path, method):
    sweep["method"] = method
    record = as_first_release(run_here(sweep, tmp_path / "out"))
    edit("WIDTH = 8", "WIDTH = 64")
    with pytest.raises(InputError, match=r"1\.weight was \(8, 768\) and is now \(64, 768\)"):
        launch(sweep, record)
    edit()
    notes = " ".join(launch(sweep, record).notes())
    assert "have the shapes of the stored weights" in notes
    assert "could not be checked" in notes
    assert "could not be checked" not in " ".join(launch(sweep, record).notes())
    edit("ReLU", "Tanh")
    with pytest.raises(InputError, match="The code of edited:Net has changed"):
        launch(sweep, record)


def test_a_partial_keeps_the_name_that_the_first_release_gave_it(edit, sweep, tmp_path):
    old_name = "edited:Net@0a1b2c"
    finding.register(old_name, factory("edited:Net"))
    record = as_first_release(run_here(sweep | {"model": old_name}, tmp_path / "out", events=1))
    edit()
    inputs = launch(sweep | {"model": partial(factory("edited:Net"), bias=True)}, record)
    assert inputs.sweep.model == record.last_launch().settings["model"] == old_name
    assert "has no weights of it" in " ".join(inputs.notes())
    with pytest.raises(InputError, match="has changed"):
        launch(sweep | {"model": partial(factory("edited:Net"), bias=False)}, record)


def test_a_sweep_of_the_first_release_keeps_its_normalisation(sweep, tmp_path):
    torch.save(build_model("small", 2, 16).network.state_dict(), file := tmp_path / "weights.pt")
    sweep |= {"model": "small", "source": {"kind": "file", "path": file}}
    record = run_here(sweep, tmp_path / "out")
    (tmp_path / "config.json").write_text('{"mean": [0.5], "std": [0.5]}')
    with pytest.raises(InputError, match=r"source\.path\) has changed"):
        launch(sweep, record)
    inputs = launch(sweep, as_first_release(record))
    start = first_plan(inputs, tmp_path).job.start
    assert {run["source_id"] for run in record.rows("runs")} == {start.stem}
    assert load_file(start)["std"].flatten().tolist() == pytest.approx([0.229, 0.224, 0.225])
    assert "though config.json states inception" in " ".join(inputs.notes())
