import io
import random

import pandas as pd
import pytest
from markdown_it import MarkdownIt

from pipelines.errors import InputError
from search.report.tables import as_csv, as_latex, as_markdown, latex_document, one_table
from search.report.text import Grid
from search.results import Results
from tests.support import augtune
from tests.sweeps import AWKWARD_POLICY


def test_a_markdown_parser_reads_back_any_cell_as_plain_text():
    draw, parser = random.Random(0), MarkdownIt().enable(["table", "strikethrough"])
    pieces = [*"\\`*_[]()<>|&~$#!a1", "amp;", "<b>", "__", "a b"]
    cells = ["".join(draw.choices(pieces, k=6)) for _ in range(500)]
    tokens = parser.parse(as_markdown(Grid("t", "title", ["name"], [[cell] for cell in cells])))
    parts = [token.children for token in tokens if token.type == "inline"][2:]
    assert [[(p.type, p.content) for p in own] for own in parts] == [[("text", c)] for c in cells]


def test_latex_escapes_what_it_would_run(records):
    grid = Grid("t", "50%", ["a_b&c", "n"], [["[x]\\input{y}$#~^<", "1"]])
    assert r"\caption{50\%}" in as_latex(grid)
    assert r"a\_b\&c & n \\" in as_latex(grid)
    assert (
        r"{[}x{]}\textbackslash{}input\{y\}\$\#\textasciitilde{}\textasciicircum{}\textless{} & 1 \\"
    ) in as_latex(grid)
    document = latex_document(Results(*records.values()).reports())
    assert document.count(r"\begin{tabular}") == document.count(r"\end{tabular}") > 10


def test_csv_unites_sweeps_and_holds_numbers(records):
    reports = Results(records["cups"], records["awkward"], records["empty"]).reports()
    table = pd.read_csv(io.StringIO(as_csv(one_table(reports, "differences"))))
    row = table.set_index("baseline").loc[AWKWARD_POLICY]
    gap = reports[1].named("searched").versus[AWKWARD_POLICY]
    assert row["sweep"] == "awkward"
    assert [row["difference"], row["low"], row["high"]] == pytest.approx(
        [100 * value for value in (gap.difference, *gap.interval)], abs=0.051
    )
    trials = pd.read_csv(io.StringIO(as_csv(one_table(reports, "leaderboard"))))
    assert trials.groupby("sweep")["prime.width"].count().to_dict() == {"awkward": 1, "cups": 0}
    with pytest.raises(InputError, match="Choose from accuracy, differences"):
        one_table(reports, "nope")
    with pytest.raises(InputError, match="no trial has completed"):
        one_table(reports[2:], None)


def test_the_command_prints_markdown_for_sweeps_in_any_state(records):
    folders = [record.folder for record in records.values()]
    page = (
        MarkdownIt().enable("table").render(augtune("report", *folders, "--format=markdown").stdout)
    )
    assert page.count("<h2>") == len(records)
    assert '<th style="text-align:right">standard deviation</th>' in page
    assert "No verdict yet for running" in page
    assert "<img" not in page
    assert "Choose one" in augtune("report", *folders, "--json", "--format=csv", expect=1).stderr
