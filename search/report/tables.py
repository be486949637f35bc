"""Writes reports as Markdown, LaTeX and CSV, with users' text escaped."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pipelines.errors import InputError
from search.display import csv_text, printable
from search.report.contents import Report
from search.report.sentences import INTERVAL, conclusion
from search.report.text import Grid, grids, heading, side_by_side

# An underscore inside a word is no emphasis, so trivial_augment stays readable.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#!]|(?<![^\W_])_|_(?![^\W_])")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    # At the start of a row, LaTeX would read these as arguments of `\\`.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


def one_table(reports: Sequence[Report], name: str | None) -> Grid:
    """The table `name`, by default the first. Several sweeps' rows are united by column name."""
    found = [(report.sweep, grid) for report in reports for grid in grids(report)]
    names = list(dict.fromkeys(grid.name for _, grid in found))
    if name == "sweeps":
        return side_by_side(reports)
    if not names:
        raise InputError("There is no table yet, because no trial has completed.")
    if name and name not in names:
        raise InputError(
            f"--table: there is no {name!r} here. Choose from {', '.join(names)}, sweeps."
        )
    found = [(sweep, grid) for sweep, grid in found if grid.name == (name or names[0])]
    if len(reports) == 1:
        return found[0][1]
    # A policy may share its name with another column, so columns are keyed by name and occurrence.
    keys = [[(c, g.columns[:at].count(c)) for at, c in enumerate(g.columns)] for _, g in found]
    columns = list(dict.fromkeys(key for own in keys for key in own))
    rows, text = [], {0}
    for own, (sweep, grid) in zip(keys, found, strict=True):
        text |= {1 + columns.index(own[at]) for at in grid.text}
        for row in grid.rows:
            cells = dict(zip(own, row, strict=True))
            rows.append([sweep, *(cells.get(key, "-") for key in columns)])
    titles = ["sweep", *(title for title, _ in columns)]
    return replace(found[0][1], columns=titles, rows=rows, text=tuple(text))


def as_csv(grid: Grid) -> str:
    """An interval becomes two numbers, and a missing number an empty cell."""

    def cells(row: list[str], header: bool = False) -> Iterator[str]:
        for at, cell in enumerate(row):
            if grid.columns[at] == INTERVAL:
                yield from ("low", "high") if header else [*cell.split(" to "), ""][:2]
            else:
                yield cell

    rows = [["" if cell == "-" else cell for cell in cells(row)] for row in grid.rows]
    return csv_text([list(cells(grid.columns, header=True)), *rows])


def as_markdown(grid: Grid) -> str:
    rule = [":--" if at in grid.text else "--:" for at in range(len(grid.columns))]
    header, *rows = ([*map(_markdown, row)] for row in (grid.columns, *grid.rows))
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join([f"**{_markdown(grid.title)}**", "", *lines, ""])


def as_latex(grid: Grid) -> str:
    """It needs the booktabs package."""
    alignment = "".join("l" if at in grid.text else "r" for at in range(len(grid.columns)))
    header, *rows = (
        rf"    {' & '.join(map(_latex, row))} \\" for row in (grid.columns, *grid.rows)
    )
    opening = [r"\begin{table}", r"  \centering", rf"  \caption{{{_latex(grid.title)}}}"]
    body = [r"    \toprule", header, r"    \midrule", *rows, r"    \bottomrule"]
    tabular = [rf"  \begin{{tabular}}{{{alignment}}}", *body, r"  \end{tabular}"]
    return "\n".join([*opening, *tabular, r"\end{table}", ""])


def markdown_document(reports: Sequence[Report]) -> str:
    blocks = [as_markdown(side_by_side(reports))] if len(reports) > 1 else []
    for report in reports:
        blocks.append(f"## {_markdown(heading(report))}\n")
        blocks += [f"{_markdown(sentence)}\n" for sentence in conclusion(report)]
        blocks += map(as_markdown, grids(report))
        blocks += [f"Note: {_markdown(note)}\n" for note in report.notes]
    return "\n".join(blocks)


def latex_document(reports: Sequence[Report]) -> str:
    """The tables, to be input into a paper. The sentences and notes are comments."""
    blocks = [as_latex(side_by_side(reports))] if len(reports) > 1 else []
    for report in reports:
        remarks = [heading(report), *conclusion(report), *report.notes]
        blocks.append("".join(f"% {printable(remark)}\n" for remark in remarks))
        for grid in grids(report):
            titled = replace(grid, title=f"{report.sweep}: {grid.title}")
            blocks.append(as_latex(titled if len(reports) > 1 else grid))
    return "\n".join(blocks)


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    return printable(text).translate(_LATEX)


TABLE_FORMATS = {"markdown": as_markdown, "latex": as_latex, "csv": as_csv}
DOCUMENT_FORMATS = {"markdown": markdown_document, "latex": latex_document}
