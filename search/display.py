"""Formats values and tables for terminals and CSV files."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Importing these would make a query a fifth slower.
    from rich.console import Console
    from rich.table import Table

    from pipelines.fields import Value

# Control characters, and those that reverse the direction of the text after them.
_CONTROLS = dict.fromkeys(
    [*range(32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A)], "?"
)
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def console_for(stderr: bool = False) -> Console:
    """A console that reads no markup in users' text, and does not wrap output to a pipe or a file."""
    from rich.console import Console

    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000
    return console


def printable(text: str) -> str:
    return text.translate(_CONTROLS)


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    lines: list[str] = []
    # The writer quotes a carriage return only with its default line ending, CRLF. So write with
    # that, then convert to LF for pipes.
    csv.writer(SimpleNamespace(write=lines.append)).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines)


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{100 * fraction:.1f}"


def value_text(value: Value) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def policy_text(policy: Mapping[str, Value]) -> str:
    return " ".join(f"{key}={value_text(value)}" for key, value in policy.items())


def duration_unit(seconds: float) -> tuple[str, float]:
    """The unit that suits a duration, and its length in seconds."""
    if seconds < 120:
        return "seconds", 1
    return ("minutes", 60) if seconds < 7200 else ("hours", 3600)


def duration_text(seconds: float) -> str:
    unit, length = duration_unit(seconds)
    return f"{seconds / length:,.{length > 1:d}f} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table_of(
    columns: Sequence[str], rows: Sequence[Sequence[str]], text: Sequence[int] = (0,)
) -> Table:
    """Columns whose index is in `text` are left-aligned. The others, numbers, are right-aligned."""
    from rich import box
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for at, column in enumerate(columns):
        table.add_column(
            printable(column), justify="left" if at in text else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(printable, row))
    return table
