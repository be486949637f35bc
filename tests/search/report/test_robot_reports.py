"""What the report says of probes, of translated variants, and of one search over several datasets."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pipelines.jobs import Outcome
from pipelines.probe import svm
from search import Results
from search.figures import Filters, Findings, papers
from search.report.sentences import conclusion
from search.report.tables import one_table
from tests.support import StandIn, run_here, tiny_sweep, write_photos

LAYERS = ["stage3", "stage1"]


def parquet(record, table):
    return pd.read_parquet(f"{record.folder}/results/{table}")


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    """Real SVMs on a random network's features of synthetic containers."""
    top = tmp_path_factory.mktemp("probed")
    entry = {"kind": "rendered", "images": 192, "translate": [0, 0.3]}
    sweep = tiny_sweep(entry, method="probe", probe={"copies": 0}, space={"probe.layer": LAYERS})
    sweep["search"] |= {"sampler": "grid"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUGTUNE_CACHE", str(top / "cache"))
        return run_here(sweep, top / "out")


def test_the_layer_figure_shows_each_layers_score_on_each_dataset(probed):
    (panel,) = papers.layers(Findings("probed", probed), Filters())
    runs = parquet(probed, "runs").merge(parquet(probed, "probes")[["run_id", "layer"]])
    means = 100 * runs.groupby(["layer", "dataset"])["score"].mean()
    assert [bars.name for bars in panel.content.data] == LAYERS  # Baselines use the winner's layer.
    for bars in panel.content.data:
        assert dict(zip(bars.x, bars.y, strict=True)) == pytest.approx(means[bars.name].to_dict())


def test_the_translation_figure_and_the_spread_agree_with_the_predictions(probed):
    answers = parquet(probed, "predictions").query("part == 'test'")
    answers = answers.merge(parquet(probed, "candidates").query("name == 'none'"))
    correct = 100 * (answers["label"] == answers["predicted"])
    by_dataset = correct.groupby([answers["dataset"], answers["split"]]).mean().groupby("dataset")
    (panel,) = papers.translation(Findings("probed", probed), Filters())
    (line,) = (line for line in panel.content.data if line.name == "none")
    assert (line.x, line.y) == ((0, 30), pytest.approx(by_dataset.mean().tolist()))
    rows = [row for row in one_table(Results(probed).reports(), "spread").rows if row[1] == "none"]
    assert [row[0] for row in rows] == ["rendered", "rendered tr30"]
    expected = by_dataset.agg(["size", "mean", "std"]).to_numpy()
    assert np.array([row[2:] for row in rows], float) == pytest.approx(expected, abs=0.051)


def test_a_note_on_all_variants_is_given_once_and_converged_svms_get_none(probed):
    assert Results(probed).query("SELECT bool_and(converged) AS all FROM probes")["all"].item()
    notes = " ".join(Results(probed).report().notes)
    assert (notes.count("is synthetic data"), notes.count("SVM"), notes.count("Skipped")) == (
        1,
        0,
        0,
    )
    assert "rendered tr30: all images are moved by 30%" in notes


def test_skipped_files_and_svms_that_did_not_converge_are_noted(tmp_path, monkeypatch):
    monkeypatch.setattr(svm, "MAX_ITERATIONS", 1)
    entry = write_photos(tmp_path, 6, 12)
    (broken := Path(entry["train"], "red/frame_0.png")).write_bytes(b"not a picture")
    sweep = tiny_sweep(entry, method="probe", unreadable="skip")
    results = Results(run_here(sweep, tmp_path / "out", "search.trials=1"))
    notes = " ".join(results.report().notes)
    assert "did not converge in 5 of 5 runs (4 in the verdict)" in notes
    assert len(results.query("FROM probes WHERE NOT converged")) == 5
    assert "Skipped 1 image that could not be read" in notes
    assert results.query("FROM skipped")["fault"].tolist() == [f"{broken}: not an image"]


@pytest.mark.parametrize("parts", ["both", "shifted"])
def test_translated_copies_of_the_same_photos_do_not_narrow_an_interval(tmp_path, parts):
    def by_file(job, dataset, resources):
        """Wrong on the first frames, wherever they are moved to."""
        paths, labels = dataset.collection.manifest["path"].to_pylist(), dataset.collection.labels
        wrong = np.array([int(Path(path).stem.partition("_")[2]) < 15 for path in paths])
        for name in job.runs:
            scored = dataset.splits[name].scored(True).items()
            answers = {part: (labels + wrong)[rows] % 3 for part, rows in scored}
            yield Outcome("complete", name, 0.5, 1, answers)

    entry = write_photos(tmp_path) | {"translate": [0, 0.1, 0.2], "translate_parts": parts}
    record = run_here(tiny_sweep(entry), tmp_path / "out", "search.trials=1", execute=by_file)
    report = Results(record).report()
    alone = report.datasets["shifted"].named("none").interval
    assert 0.1 < np.ptp(alone) < 1
    assert report.named("none").interval == pytest.approx(alone)


def test_a_joint_search_gives_the_shared_winner_each_datasets_own_and_the_cost(photos, tmp_path):
    planted = {"near": [0.9, 0.7, 0.2], "far": [0.2, 0.7, 0.8], "even": [0.5, 0.6, 0.5]}
    entry = write_photos(tmp_path, 4, 200)
    sweep = tiny_sweep(photos, space={"prime.depth": [1, 2, 3]})
    sweep["data"] = [entry | {"name": name} for name in planted]
    sweep["search"] |= {"sampler": "grid", "seeds": 3}
    stand_in = StandIn(lambda s, split: [0.3, *planted[split]][s.prime.depth], noise=0)
    report = Results(run_here(sweep, tmp_path / "out", execute=stand_in)).report()
    assert report.named(report.recommended).settings == {"prime.depth": 2}
    rows = [[*row[:4], row[5][-14:]] for row in one_table([report], "sharing").rows]
    assert rows == [
        ["near", "70.0", "90.0", "+20.0", " prime.depth=1"],
        ["far", "70.0", "80.0", "+10.0", " prime.depth=3"],
        ["even", "60.0", "60.0", "+0.0", "the shared one"],
    ]
    assert "costs near 20.0 points, far 10.0 points" in [*conclusion(report)][-1]
