"""A sweep and an export that release 0.1.0 wrote, from synthetic photos, with what it said of them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from search import Results, load_model, load_policy
from tests.support import run_here

FIXTURE = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "released")


def test_its_report_has_the_same_accuracies(released):
    then = json.loads((released / "report.json").read_text())
    now = Results(released / "sweep").report().model_dump(mode="json")
    for key in ("recommended", "trials", "leaderboard", "finalists", "seeds"):
        assert now[key] == then[key]
    for own, other in zip(now["policies"], then["policies"], strict=True):
        for key in ("name", "test_accuracy", "val_score", "settings", "groups"):
            assert own[key] == other[key]


def test_its_tables_and_its_page_open(released):
    results = Results(released / "sweep")
    assert results.query("SELECT count(*) AS n FROM trials").n[0] == 2
    assert len(results.table("leaderboard")) == 2
    results.write_html(page := released / "report.html", photos=False)
    assert "searched" in page.read_text()


def test_its_model_gives_the_same_predictions(released):
    then = json.loads((released / "predictions.json").read_text())
    answers = load_model(released / "export").predict([released / path for path in then])
    for answer, (predicted, score) in zip(answers, then.values(), strict=True):
        assert (answer.predicted, answer.score) == (predicted, pytest.approx(score, abs=1e-4))


def test_its_policy_augments(released):
    policy = load_policy(released / "export" / "policy.json")
    assert policy(torch.rand(2, 3, 18, 18)).shape == (2, 3, 16, 16)


def test_it_exports_the_same_weights_again(released):
    files = Results(released / "sweep").export(released / "again", policy="searched")
    now, then = load_file(files["model"]), load_file(released / "export" / "model.safetensors")
    torch.testing.assert_close(now, then, rtol=0, atol=0)
    policy = json.loads((released / "export" / "policy.json").read_text())
    assert json.loads(files["policy"].read_bytes()) == policy


def test_it_extends_without_training_a_finished_run_again(released):
    before = Results(released / "sweep").table("runs")
    record = run_here(released / "sweep.yaml", released / "sweep")
    assert len(record.rows("runs")) == len(before)
    record = run_here(released / "sweep.yaml", released / "sweep", "search.trials=3")
    after = Results(record.folder).table("runs").set_index("run_id")
    assert len(record.rows("trials")) == 3
    assert list(after.finished_at[before.run_id]) == list(before.finished_at)
    assert Results(record.folder).report().recommended
