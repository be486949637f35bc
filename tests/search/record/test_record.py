import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from pipelines.errors import InputError
from search.record import Record
from search.report import report_of
from tests.support import StandIn, run_here, tiny_sweep

WRITER = """
import sys
from search.record import Record
record = Record(sys.argv[1])
record.tables["trials"].limit = 100
for number in range(600):
    record.append("trials", [{"trial_id": number, "status": "complete", "error": "x" * number}])
"""


@pytest.fixture
def record(tmp_path):
    record = Record(tmp_path / "out")
    record.create({"prime.depth": int, "train.flip": bool})
    return record


def test_pandas_reads_a_whole_table_at_any_moment(record):
    folder = Path(record.folder / "results/trials")
    assert pd.read_parquet(folder).dtypes["prime_depth"] == "int64"
    with subprocess.Popen([sys.executable, "-c", WRITER, record.folder]) as writer:
        while writer.poll() is None:
            assert pd.read_parquet(folder).trial_id.is_unique
    assert list(pd.read_parquet(folder).trial_id) == list(range(600))
    assert len(list(folder.iterdir())) == 6


def test_details_without_their_run_are_forgotten(record):
    record.append("runs", [{"run_id": "kept", "status": "complete"}])
    record.append("epochs", [{"run_id": "kept"}, {"run_id": "killed"}])
    record.discard_incomplete()
    assert [row["run_id"] for row in record.rows("epochs")] == ["kept"]


def test_a_newer_or_damaged_record_is_refused(record):
    file = Path(record.folder / "results/runs/part-00000.parquet")
    pq.write_table(pq.read_table(file).replace_schema_metadata({"augtune.format": "99"}), file)
    with pytest.raises(InputError, match="Upgrade augtune"):
        record.read("runs")
    file.write_bytes(b"PAR1")
    with pytest.raises(InputError, match="damaged"):
        record.read("runs")


def test_a_users_own_results_folder_is_left_alone(tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/mine.csv").touch()
    with pytest.raises(InputError, match="holds other files"):
        Record(tmp_path).create({})


def test_the_record_says_how_it_was_made_and_its_tables_agree(photos, tmp_path):
    record = run_here(tiny_sweep(photos), tmp_path / "out")
    launch = record.last_launch()
    assert launch.settings["train"]["momentum"] == 0.9
    assert {"torch", "ray", "augtune", "python"} <= launch.versions.keys()
    predictions, scores = (record.read(name).to_pandas() for name in ("predictions", "scores"))
    right = (predictions.label == predictions.predicted).groupby(
        [predictions.run_id, predictions.part]
    )
    pooled = scores[scores.group.isna()].set_index(["run_id", "part"]).accuracy
    assert list(right.mean()) == pytest.approx(list(pooled[right.mean().index]))
    assert scores[scores.part == "test"].trial_id.isna().all()
    candidates = record.read("candidates").to_pandas()
    for policy, own in zip(report_of(record).policies, ("trial", "none"), strict=True):
        ids = candidates.run_id[candidates.name.str.startswith(own)]
        assert policy.test_accuracy == pytest.approx(pooled[:, "test"][ids].mean())
        assert all((record.folder / "weights" / f"{run_id}.safetensors").exists() for run_id in ids)


def test_an_unfinished_sweep_reports_no_winner(photos, tmp_path):
    report = report_of(run_here(tiny_sweep(photos), tmp_path / "out", execute=StandIn(), events=7))
    assert (report.recommended, report.policies, len(report.leaderboard)) == (None, [], 2)
