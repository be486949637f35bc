import io
import json

import pandas as pd
import pytest
import torch
import torchvision
from rich.console import Console

from pipelines.datasets.readers.rendered import write_rendered
from pipelines.jobs import Pretraining
from search.report import report_of
from search.report.text import print_report
from search.sweep.loading import load_sweep, preset_names
from tests.layouts import write_all
from tests.support import StandIn, augtune, robust_checkpoint, run_here

C_CCM_PRESETS = [name for name in preset_names() if name.startswith("c-ccm")]


@pytest.fixture(scope="module")
def reduced(tmp_path_factory):
    """Rendered frames and stand-ins for the ImageNet weights, at a size that takes seconds."""
    top = tmp_path_factory.mktemp("c-ccm")
    write_rendered(top, 96)
    file = top / "resnet18_l2_eps0.ckpt"
    torch.save(robust_checkpoint(torchvision.models.resnet18().state_dict()), file)
    for epsilon in (0.05, 0.1, 0.5, 1):
        (top / f"resnet18_l2_eps{epsilon}.ckpt").symlink_to(file)
    fast = ["image_size=16", "train.epochs=1", "search={trials: 1, seeds: 1, finalists: 1}"]
    fast += [f"policies.{name}.train.epochs=1" for name in ("ST", "ST-FT", "AT-FT")]
    return [f"data.path={top}", f"source.path={top}", "policies.ST-FT.source.kind=robust", *fast]


@pytest.mark.parametrize("preset", C_CCM_PRESETS)
def test_runs_to_a_verdict_on_rendered_data(preset, reduced, tmp_path):
    record = run_here(preset, tmp_path / "out", *reduced)
    report, output = report_of(record), io.StringIO()
    print_report(report, Console(file=output, width=200))
    assert report.recommended
    assert list(report.splits) == ["S1", "S2", "S3"]
    assert "synthetic" in output.getvalue()
    if report.protocol == "paper":
        assert "selected on these images" in output.getvalue()
        assert "champagne flute" in output.getvalue()
    if preset in ("c-ccm-pa", "c-ccm-depth"):
        published = [86.73, 75.66, 84.21] if preset == "c-ccm-pa" else [73.42, 84.93, 75.03]
        assert [100 * row.published for row in report.published] == pytest.approx(published)
    if preset == "c-ccm-at-pa":
        runs = {run["split"]: json.loads(run["settings"]) for run in record.rows("runs")}
        keys = ("source.epsilon", "prime.depth", "prime.alpha", "prime.beta", "train.lr")
        assert [[runs[split][key] for key in keys] for split in report.splits] == [
            [0.05, 3, 5, 1, 0.005],
            [0.5, 1, 5, 1, 0.005],
            [0.5, 3, 6, 2, 0.005],
        ]


def test_the_published_figures_are_the_authors_table_pooled(real_data):
    table = pd.read_csv(real_data / "c-ccm/icip2021_results.csv")
    table["right"] = table.n_images * table.accuracy_percent
    sums = table.groupby(["strategy", "split"])[["right", "n_images"]].sum()
    for entry in load_sweep("c-ccm", ["data.path=."]).published[:3]:
        own = sums.loc[entry.name.replace("-", "->")]
        assert entry.accuracy == pytest.approx(dict(own.right / own.n_images), abs=0.01)


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    return write_all(tmp_path_factory.mktemp("layouts"))


@pytest.mark.parametrize("preset", [name for name in preset_names() if name.startswith("robot")])
def test_a_robot_preset_fits_its_network_and_sets_its_figures_beside_ours(
    preset, layouts, tmp_path
):
    """With a stand-in for ImageNet-sized training."""
    kinds = {"robot-table1": ["icub", "jhuit"], "robot-table2": ["rgbd"]}
    paths = [layouts[kind] for kind in [*kinds.get(preset, ["icub", "jhuit", "rgbd"]), "source"]]
    small, stand_in = ["image_size=75", "store_size=80", "source.train.epochs=1"], StandIn()
    report = report_of(run_here(preset, tmp_path / "out", *paths, *small, execute=stand_in))
    sources = {job.id for job in stand_in.started if isinstance(job, Pretraining)}
    published = {(row.name, row.split): round(100 * row.published, 2) for row in report.published}
    assert report.recommended
    assert len(published) == {"robot-table1": 45, "robot-table2": 60, "robot-inception": 5}.get(
        preset, 0
    )
    assert len(sources) == 5 or preset == "robot"
    if preset == "robot-table2":
        assert published["dirty-zoom-pool5", "rgbd tr30"] == 82.31


def test_the_joint_preset_runs_on_all_four_layouts(layouts, tmp_path):
    small = ["model=small", "image_size=16", "train.epochs=2", "source.train.epochs=1"]
    small += ["search={trials: 3, seeds: 2, finalists: 1, baselines: [paper]}"]
    augtune("run", "joint", "--out", tmp_path, *(f"--set={s}" for s in [*small, *layouts.values()]))
    report = json.loads(augtune("report", tmp_path, "--json").stdout)
    assert list(report["datasets"]) == ["c-ccm", "rgbd", "jhuit", "icub"]
    assert all(dataset["sharing_cost"] for dataset in report["datasets"].values())
    runs, trials, probes = (
        pd.read_parquet(tmp_path / "results" / t) for t in ("runs", "trials", "probes")
    )
    by_dataset = runs.groupby(["trial_id", "dataset"]).score.mean().groupby("trial_id").mean()
    assert list(trials.sort_values("trial_id").score) == pytest.approx(list(by_dataset))
    assert set(runs.groupby("trial_id").source_id.nunique()) == {1}
    assert set(runs.dataset[runs.run_id.isin(probes.run_id)]) == {"rgbd", "jhuit", "icub"}
    assert set(probes.split[probes.cv_accuracy.notna()].str[:4]) == {"rgbd"}
