"""Sweeps from a user's own program."""

import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pandas as pd
import psutil
import pytest
import torch
from torch import nn

from search import InputError, Results, load_model, load_policy, tune
from search.sweep.loading import load_sweep
from tests.support import augtune, run_here, tiny_sweep, write_photos, write_sweep

MANUAL = (Path(__file__).parents[2] / "docs/python.md").read_text()
SCRIPT = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)[-1]
# The same program goes on: it finds its sweep finished, and then wants another seed.
MORE = """
tune(sweep, "sweeps/noise", quiet=True)
tune(sweep, "sweeps/noise", {"search.seeds": 3})
import sys
assert "ray" not in sys.modules
"""
DULL = {"red": (124, 120, 120), "green": (120, 124, 120), "blue": (120, 120, 124)}


def network(classes, width=4):
    return nn.Sequential(nn.Conv2d(3, width, 3), nn.Flatten(), nn.Linear(width * 14 * 14, classes))


class Dim(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, images):
        return images * self.factor


def test_the_manuals_script_searches_its_own_network_and_transform(tmp_path):
    write_photos(tmp_path / "photos", classes=DULL)
    (tmp_path / "script.py").write_text(SCRIPT + MORE)
    command = [sys.executable, "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert "transform_args_sigma" in done.stdout
    assert "Prediction(predicted='" in done.stdout
    assert done.stderr.count("Reading the data") == 2  # One call was quiet.
    assert done.stderr.count("at a time on the") == 2
    record = tmp_path / "sweeps/noise/results"
    trials = pd.read_parquet(record / "trials")
    assert trials["status"].isin(["complete", "pruned"]).tolist() == [True] * 3
    assert trials["transform_args_sigma"].between(0, 0.2).all()
    assert trials["transform_args_sigma"].nunique() > 1
    runs = pd.read_parquet(record / "runs").merge(
        pd.read_parquet(record / "candidates")[["run_id", "name"]]
    )
    assert {json.loads(s)["transform"] for s in runs.query("name == 'none'")["settings"]} == {None}

    # Elsewhere the script is gone, and its network lives in a module.
    (tmp_path / "nets.py").write_text(SCRIPT.partition("class Noise")[0])
    home = tmp_path / "sweeps/noise/export"
    with pytest.raises(InputError, match=r"needs __main__:network, which cannot be imported"):
        load_model(home, allow_code=True)
    arguments = home, "photos/shifted", "--network=nets:network", "--format=json"
    rows = json.loads(augtune("predict", *arguments, cwd=tmp_path).stdout)
    namespace = {}
    exec((tmp_path / "nets.py").read_text(), namespace)
    model = load_model(home, network=partial(namespace["network"]))
    trial = trials.set_index("trial_id").loc[model.description.trial_id]
    assert model.network.network[0][0].out_channels == trial["model_args_width"]
    accuracy = model.description.accuracy
    right = sum(row["label"] == row["predicted"] for row in rows)
    assert right / len(rows) == pytest.approx((accuracy["val"] + accuracy["test"]) / 2)


def test_a_probe_on_a_users_network_loads_only_with_permission(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "own_parts.py").write_text(
        "from torch import nn\n"
        "def network(classes, width):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(768, width), nn.Linear(width, classes))\n"
    )
    entry = write_photos(tmp_path, classes=DULL)
    sweep = tiny_sweep(
        entry, model="own_parts:network", transform="torch.nn:Dropout", method="probe"
    )
    sweep["space"] = {"transform_args.p": [0.25, 0.5]}
    record = run_here(write_sweep(tmp_path, sweep), tmp_path / "out", "model_args.width=9")
    files = Results(record).export(policy="searched")
    for load, file in ((load_model, files["model"]), (load_policy, files["policy"])):
        with pytest.raises(InputError, match="If you trust that code"):
            load(file)
    model = load_model(files["model"], "cpu", allow_code=True)
    tested = Results(record).query(
        "SELECT DISTINCT path, e.label FROM predictions JOIN examples AS e USING (example) "
        "WHERE part = 'test'"
    )
    correct = tested["label"] == [answer.predicted for answer in model.predict(tested["path"])]
    assert correct.mean() == pytest.approx(model.description.accuracy["test"])
    policy = load_policy(files["policy"], allow_code=True)
    dropped = (policy(torch.ones(50, 3, 16, 16)) == 0).float().mean()
    assert dropped == pytest.approx(policy.settings.transform_args["p"], abs=0.02)
    replaced = load_policy(files["policy"], transform=lambda p: Dim(p))
    assert replaced(torch.ones(3, 16, 16)).mean() == policy.settings.transform_args["p"]


def test_changes_are_python_values(photos, tmp_path):
    changes = {"model": network, "data.train": Path(photos["shifted"]), "zoom.max": 1.5}
    changes |= {"space.model_args.width": range(2, 4), "search": {"trials": 9}}
    sweep = load_sweep(write_sweep(tmp_path, tiny_sweep(photos)), changes)
    assert sweep.space == {"prime.depth": [1, 2, 3], "model_args.width": [2, 3]}
    assert (sweep.search.trials, sweep.search.seeds, sweep.zoom.max) == (9, 2, 1.5)
    assert (sweep.data[0].train, sweep.model.endswith(":network")) == (photos["shifted"], True)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"transform": Dim(0.5)}, "a class or a function that makes the module"),
        ({"transform": Dim, "transform_args.factr": 2}, r"cannot be called as \(factr=...\)"),
        ({"model": lambda classes: None}, "should return a torch.nn.Module"),
        ({"model": network, "image_size": 32}, "cannot take an image_size of 32"),
        ({"search.trails": 3}, "Did you mean search.trials"),
    ],
)
def test_a_mistake_is_raised_before_any_trial(photos, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        tune(tiny_sweep(photos), tmp_path / "out", changes, quiet=True)
    assert not (tmp_path / "out/results").exists()


def test_a_sweep_ends_with_the_program_that_asked_for_it(photos, tmp_path):
    sweep = write_sweep(tmp_path, tiny_sweep(photos, train={"epochs": 100_000}))
    script = f"from search import tune; tune({str(sweep)!r}, 'out')"
    program = psutil.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.PIPE)
    try:
        assert any(b"at a time" in line for line in program.stderr)
        started = program.children(recursive=True)
    finally:
        program.kill()
    program.communicate(timeout=120)
    _, alive = psutil.wait_procs(started, timeout=10)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
