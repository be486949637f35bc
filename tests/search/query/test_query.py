import csv
import io
import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from pipelines.errors import InputError
from search.query.database import TABLES, VIEWS
from search.query.formats import as_csv, as_json, as_table
from search.query.limited import Limits, limited_query
from search.record import column_of
from search.results import Results
from tests.support import augtune
from tests.sweeps import AWKWARD

MANUAL = (Path(__file__).parents[3] / "docs/results.md").read_text()
QUERIES = re.search(r"```sql\n(.*?)```", MANUAL, re.DOTALL)[1].strip().split("\n\n")


def parquet(record, table):
    return pd.read_parquet(f"{record.folder}/results/{table}")


def test_the_manuals_ten_queries_find_rows_and_run_on_an_unfinished_sweep(records):
    assert len(QUERIES) == 10
    for sql in QUERIES:
        assert len(Results(records["cups"], records["awkward"]).query(sql)), sql
        assert Results(records["empty"]).query(sql).empty, sql


def test_the_manual_describes_every_column(records):
    settings = {column_of(key) for key in records["cups"].last_launch().settings["space"]}
    for name in [*TABLES, *VIEWS]:
        section = MANUAL.partition(f"### `{name}`")[2].partition("\n#")[0]
        cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
        columns = set(Results(records["cups"]).table(name)) - settings - {"sweep"}
        assert set(re.findall(r"`(\w+)`", cells)) == columns, name


def test_the_views_agree_with_pandas_on_the_parquet(records):
    results, trials = Results(records["cups"]), parquet(records["cups"], "trials")
    ranked = trials.sort_values(["score", "trial_id"], ascending=[False, True])
    assert results.table("leaderboard")["trial_id"].tolist() == ranked["trial_id"].tolist()
    best = results.table("best_per_split").set_index("split")
    runs = parquet(records["cups"], "runs").query("stage == 'search'")
    assert best["score"].to_dict() == runs.groupby("split")["score"].max().to_dict()
    assert best["prime_depth"].to_dict() == {"S1": 3, "S2": 1, "S3": 3}
    effects = results.table("effects").set_index("parameter")
    means = trials.groupby("prime_depth")["score"].mean()
    assert effects.loc["prime.depth", "effect"].tolist() == pytest.approx(
        (means - trials["score"].mean()).tolist()
    )
    ranges = effects.loc["prime.alpha"]
    assert (len(ranges), ranges["trials"].sum()) == (5, len(trials))
    for row in ranges.itertuples():
        inside = trials["score"][trials["prime_alpha"].between(row.low, row.high)]
        assert row.mean_score == pytest.approx(inside.mean())


def test_the_verdict_view_agrees_with_the_predictions(records):
    results = Results(records["cups"])
    answers = parquet(records["cups"], "predictions").query("part == 'test'")
    answers = answers.merge(parquet(records["cups"], "candidates").query("name == 'none'"))
    expected = (answers["label"] == answers["predicted"]).groupby(answers["split"]).mean()
    found = results.query("FROM verdict WHERE level = 'split' AND policy = ?", ["none"])
    assert found.set_index("name")["test_accuracy"].to_dict() == pytest.approx(expected.to_dict())
    none = results.report().datasets["rendered"].named("none")
    assert (none.test_accuracy, none.split_deviation) == pytest.approx(
        (expected.mean(), expected.std())
    )


def test_sweeps_of_one_name_and_different_spaces_are_united(records, tmp_path):
    for parent, name in (("it's", "cups"), ("other", "awkward")):
        shutil.copytree(str(records[name].folder), tmp_path / parent / "run")
    first = tmp_path / "it's/run"
    results = Results(first, tmp_path / "other/run", first / "../run", records["running"])
    counts = results.query(
        "SELECT sweep, count(prime_depth) AS depths, sum((prime_width > 0)::INT) AS widths "
        "FROM trials GROUP BY ALL"
    ).set_index("sweep")
    assert set(counts.index) == {"it's/run", "other/run", "running"}
    assert (counts["depths"]["it's/run"], counts["depths"]["other/run"]) == (16, 0)
    assert counts["widths"].dropna().to_dict() == {"other/run": 5}


def test_a_query_reads_only_the_tables_that_it_names(records, tmp_path):
    shutil.copytree(str(records["cups"].folder), tmp_path / "out")
    shutil.rmtree(tmp_path / "out/results/epochs")
    sql = "SELECT 'é epochs' FROM \"Leaderboard\" -- not epochs"
    assert len(Results(tmp_path / "out").query(sql)) == 16
    with pytest.raises(InputError, match="epochs is missing"):
        Results(tmp_path / "out").table("epochs")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("FROM trails", "The tables are launches"),
        ("SELECT nope FROM trials", "nope"),
        ("SELEC 1", "syntax error"),
        ("", "give one query"),
        ("DROP VIEW trials", "only be read"),
        ("SELECT 1; SET enable_external_access = true", "only be read"),
        ("COPY trials TO '{}/new.csv'", "only be read"),
        ("FROM read_text('{}/own.csv')", "nothing else"),
        ("FROM '{}/own.csv'", "nothing else"),
    ],
)
def test_a_query_can_only_read_the_record(records, tmp_path, sql, message):
    (tmp_path / "own.csv").write_text("a\n1\n")
    with pytest.raises(InputError, match=message):
        Results(records["cups"]).query(sql.format(tmp_path))
    assert not (tmp_path / "new.csv").exists()


def test_the_sql_box_limits_rows_time_and_memory(records):
    def ask(sql, **limits):
        return limited_query(
            [str(records["cups"].folder)], sql, Limits(**{"seconds": 300} | limits)
        )

    table, cut = ask("SELECT range AS n, range AS n FROM range(10_000_000_000)", rows=3)
    assert (table.to_pydict(), cut) == ({"n": [0, 1, 2], "n_1": [0, 1, 2]}, True)
    with pytest.raises(InputError, match="stopped after 1 s"):
        ask("SELECT sum(hash(range)) FROM range(10_000_000_000_000)", seconds=1)
    with pytest.raises(InputError, match="too much memory"):
        ask("SELECT sum(len(repeat(range::TEXT, 10_000_000))) FROM range(100)", memory_bytes=2**28)
    with pytest.raises(InputError, match="too large to show"):
        ask("FROM predictions", result_bytes=1000)


def test_any_text_survives_json_and_is_harmless_in_csv_and_on_a_terminal():
    draw = random.Random(0)
    texts = [
        "".join(draw.choices("=+-@\t\r\n \"',;a1é界\x1b", k=draw.randint(1, 5))) for _ in range(500)
    ]
    table = pa.table({"=text": texts, "number": [-1.5] * len(texts)})
    assert [row["=text"] for row in json.loads(as_json(table))] == texts
    header, *rows = csv.reader(io.StringIO(as_csv(table), newline=""))
    assert header == ["'=text", "number"]
    for text, (cell, number) in zip(texts, rows, strict=True):
        assert (cell in (text, f"'{text}"), number) == (True, "-1.5")
        assert not cell.strip().startswith(tuple("=+-@")) or float(cell)
    shown = as_table(table)
    assert len(shown.splitlines()) == len(texts) + 3
    assert "\x1b" not in shown


def test_the_command_prints_each_format(records):
    folder = records["awkward"].folder
    sql = "SELECT DISTINCT label, 'nan'::DOUBLE AS x, 1.5 AS y FROM examples ORDER BY 1"
    rows = json.loads(augtune("query", folder, "-", "--format", "json", input=sql).stdout)
    assert rows == [{"label": label, "x": None, "y": 1.5} for label in AWKWARD]
    assert "\n'=1+1,nan,1.5\n" in augtune("query", folder, sql, "--format", "csv").stdout
    assert "holds no sweep" in augtune("query", f"{folder}-not", sql, expect=1).stderr


def test_reading_results_imports_neither_torch_nor_ray(records, tmp_path):
    code = (
        "import sys, search.dashboard.screen, search.dashboard.server\n"
        "from search import Results, tune\n"
        "results = Results(sys.argv[1]); results.table('verdict')\n"
        "results.write_html(sys.argv[2]); results.export(sys.argv[2] + '.d', only='policy')\n"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, str(records["cups"].folder), tmp_path / "report.html"]
    modules = set(subprocess.check_output(command, text=True).split())
    assert {"optuna", "torch", "ray"} & modules == {"optuna"}


def test_one_report_needs_one_sweep(records):
    record = records["running"]
    assert Results(record).report().recommended is None
    with pytest.raises(InputError, match="reports"):
        Results(record, records["cups"]).report()


def test_a_record_on_s3_reads_as_the_folder_does(records, s3):
    (s3 / "cups").upload(Path(records["cups"].folder))
    both = Results(f"{s3}/cups/", records["cups"])
    assert f"{s3.name}/cups" in both.records
    sql = "SELECT count(*) AS n FROM best_per_split GROUP BY split, score, trial_id"
    assert both.query(sql)["n"].tolist() == [2, 2, 2]
    Results(s3 / "cups").write_html(s3 / "report.html")
    assert b"Confusion matrix: S1" in (s3 / "report.html").read_bytes()
    files = Results(s3 / "cups").export(only=["policy", "study"])
    assert json.loads(files["policy"].read_bytes())["split"] == "S1"


def test_a_report_replaces_an_earlier_one_and_nothing_else(records, tmp_path):
    for name in ("running", "empty"):
        Results(records[name]).write_html(file := tmp_path / "report.html")
        assert f"<title>augtune: {name}</title>" in file.read_text()
    file.write_text("<!doctype html>mine")
    with pytest.raises(InputError, match="not an earlier report"):
        Results(records["empty"]).write_html(file)
    assert file.read_text().endswith("mine")
