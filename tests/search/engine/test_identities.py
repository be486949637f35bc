"""Run ids and cache keys, pinned to what release 0.1.0 computed.

A changed id would train finished runs again. Worse, an id that stayed the same while a default
changed would reuse a result that is stale. Never update these values: mend the code.
"""

from itertools import product

import pytest

from pipelines.datasets.manifest import manifest_of
from pipelines.datasets.readers.rendered import write_rendered
from pipelines.images.store import ImageStore
from pipelines.keys import key_of
from pipelines.settings import SWITCHES, Preprocessing, is_built
from pipelines.storage import Location, State
from search.engine.planner import Planner
from search.inputs import Inputs
from search.sweep.loading import load_sweep, preset_names
from search.sweep.space import extremes_of, values_of
from tests.layouts import write_all

# By preset: one run's id, and a hash of every run id and source model's key.
PINNED = {
    "c-ccm": ("35fed865363f5ed9", "3be28745647873e1"),
    "c-ccm-at-ft": ("6b703fc9ff9b08f5", "b9b9a0785d85e66f"),
    "c-ccm-at-pa": ("2a90b6dbfeb1c4f9", "dd844993a59061bd"),
    "c-ccm-beta": ("3d3b5e944c2b3fb2", "b8d5440528302b7b"),
    "c-ccm-depth": ("3d3b5e944c2b3fb2", "2adb238a52be0321"),
    "c-ccm-joint": ("2e0eedb87a49cbd0", "6f17302e608decc2"),
    "c-ccm-pa": ("f76fba830d2d36e2", "9e5933d4e75a8e0a"),
    "c-ccm-st": ("35fed865363f5ed9", "4029c37e64c5b91d"),
    "c-ccm-st-ft": ("068fe94617396b31", "5a710b926be51008"),
    "demo": ("b316ec5014f7350b", "f7382481f81e72aa"),
    "joint": ("0b46ae384a502d8f", "3d23e296234fa277"),
    "robot": ("39e1a802b187e1a5", "0409cf9c448316de"),
    "robot-inception": ("b89969bced3b8d18", "531820175489004a"),
    "robot-table1": ("efde1648cdb9a1ce", "861d0ac7ba874cf6"),
    "robot-table2": ("90ea909d97eac13a", "0b417bd1968c7d3b"),
}
KINDS = {"robot-table1": ["icub", "jhuit"], "robot-table2": ["rgbd"]}


@pytest.fixture(scope="module")
def locations(tmp_path_factory):
    top = tmp_path_factory.mktemp("identities")
    write_rendered(top / "rendered", 96)
    return write_all(top) | {"rendered": f"data.path={top / 'rendered'}"}


def assignments(preset, locations):
    if preset.startswith("robot"):
        return [locations[k] for k in [*KINDS.get(preset, ["icub", "jhuit", "rgbd"]), "source"]]
    if preset == "joint":
        return [location for kind, location in locations.items() if kind != "rendered"]
    return ["data.images=96"] if preset == "demo" else [locations["rendered"]]


def every_combination(sweep):
    keys = [key for key in sweep.space if is_built(key) or key in SWITCHES]
    lowest = {key: extremes_of(dimension)[0] for key, dimension in sweep.space.items()}
    for point in product(*(values_of(sweep.space[key]) for key in keys)):
        yield lowest | dict(zip(keys, point, strict=True))


def identities(preset, locations, monkeypatch):
    """With no download, and with a constant in place of the images' content."""
    monkeypatch.setattr("pipelines.models.pretrained.build_once", lambda target, _: target)
    monkeypatch.setattr("search.inputs.inputs.Inputs.fingerprint", lambda *_: "images")
    monkeypatch.setattr("search.inputs.inputs.check_runs", lambda *_: None)
    inputs = Inputs(load_sweep(preset, assignments(preset, locations)))
    planner, sweep, plans = Planner(inputs, Location("/sweep")), inputs.sweep, []
    for name in sweep.baselines:
        policies = {split: inputs.data.baseline(name, split) for split in inputs.data.splits}
        plans += planner.plans(policies, planner.fresh_seeds[0], "verdict")
    for policy in every_combination(sweep) if sweep.searches else ():
        plans += planner.trial_plans(dict.fromkeys(inputs.data.splits, policy), 7)
    ids = {key for plan in plans for key in (plan.job.id, *plan.job.runs.values())}
    ids |= {plan.job.start.stem for plan in plans if plan.job.start}
    return next(iter(plans[0].job.runs.values())), key_of(sorted(ids))


@pytest.mark.parametrize("preset", preset_names())
def test_a_presets_run_ids_and_source_keys(preset, locations, monkeypatch):
    assert identities(preset, locations, monkeypatch) == PINNED[preset]


@pytest.mark.parametrize(
    ("form", "key"), [("decoded", "ba65d327b0390c8a"), ("encoded", "0ae9738ac9f75f14")]
)
def test_an_image_stores_key(form, key, monkeypatch):
    monkeypatch.setattr(
        "pipelines.images.store.states_of", lambda paths, _: [State(1, 2, 3)] * len(paths)
    )
    manifest = manifest_of(["/data/a.png", "/data/b.png"], ["a", "b"], None, [(1, 2, 3, 4), None])
    preprocessing = Preprocessing(size=46, resize="pad", margin=0.2)
    assert ImageStore.of(manifest, preprocessing, Location("/cache"), form).folder.name == key
