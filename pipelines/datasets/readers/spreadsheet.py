"""Reads named columns of text from CSV as spreadsheets save it, or from Parquet."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from pipelines.datasets.reader import limited_bytes, read_limited
from pipelines.errors import InputError
from pipelines.storage import Location

MAX_TITLE_LINES = 50


@dataclass(frozen=True)
class Sheet:
    """A table's columns, with cells stripped and headers in lower case without punctuation."""

    file: Location
    columns: dict[str, list[str]]
    lines: Sequence[int]
    separator: str | None  # None for Parquet

    def error_at(self, row: int, message: str) -> InputError:
        unit = "line" if self.separator else "row"
        return InputError(f"{self.file}, {unit} {self.lines[row]}: {message}.")

    def number(self, column: str, row: int) -> float:
        text = self.columns[column][row]
        thousands = {None: None, ";": "."}.get(self.separator, ",")
        if thousands and re.fullmatch(rf"[1-9][0-9]?[{thousands}][0-9]{{3}}", text):
            plain, decimal = text.replace(thousands, ""), f"{text.replace(',', '.')}0"
            raise self.error_at(row, f"{column} {text} is ambiguous. Write {plain} or {decimal}")
        if not re.fullmatch(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,2})?", text):
            raise self.error_at(row, f"{column} should be a number, got {text!r}")
        return float(text.replace(",", "."))


def read_sheet(file: Location, required: Sequence[str]) -> Sheet:
    if file.suffix in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{file} is a workbook. Save its sheet as CSV (UTF-8).")
    sheet = _parquet(file) if file.suffix == ".parquet" else _csv(file, required)
    if missing := [name for name in required if name not in sheet.columns]:
        raise InputError(f"{file} has no column {missing[0]}, only {', '.join(sheet.columns)}.")
    if not sheet.lines:
        raise InputError(f"{file} has no rows.")
    return sheet


def _headers(cells: Iterable[str]) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]


def _columns_by_header(
    file: Location, headers: list[str], columns: Iterable[list[str]]
) -> dict[str, list[str]]:
    if twice := [name for name, count in Counter(headers).items() if name and count > 1]:
        raise InputError(f"{file} has the column {twice[0]} twice. Keep one.")
    return {name: column for name, column in zip(headers, columns, strict=True) if name}


def _parquet(file: Location) -> Sheet:
    try:
        table = pq.read_table(pa.BufferReader(limited_bytes(file)))
    except pa.ArrowInvalid as error:
        raise InputError(f"{file} is not a Parquet file: {error}") from None
    table = table.select(
        [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    )
    texts = (["" if v is None or v != v else str(v).strip() for v in c.to_pylist()] for c in table)
    columns = _columns_by_header(file, _headers(table.column_names), texts)
    return Sheet(file, columns, range(1, len(table) + 1), None)


def _csv(file: Location, required: Sequence[str]) -> Sheet:
    text = read_limited(file)
    start, separator, titles = _find_header(file, text, required)
    headers = _headers(titles)
    columns, lines = [list[str]() for _ in headers], []
    width = max(at + 1 for at, name in enumerate(headers) if name)
    titles = [title.strip() for title in titles[:width]]
    for line, cells in _records(file, text, start, separator):
        if any(cells[len(headers) :]) or (any(cells[width:]) and separator == ","):
            raise InputError(
                f"{file}, line {line} has more cells than the header. Quote any cell that holds "
                f"{separator!r}, such as a number with a decimal comma."
            )
        if any(cells) and cells[:width] != titles:  # Concatenated files repeat their header.
            lines.append(line)
            for column, cell in itertools.zip_longest(columns, cells[: len(columns)], fillvalue=""):
                column.append(cell)  # type: ignore[union-attr]
    return Sheet(file, _columns_by_header(file, headers, columns), lines, separator)


def _find_header(file: Location, text: str, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Finds the first line that names the required columns, and detects the separator from it."""
    for start, line in enumerate(itertools.islice(io.StringIO(text, newline=""), MAX_TITLE_LINES)):
        for separator in ",;\t|":
            cells = next(
                csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), []
            )
            if set(required) <= set(_headers(cells)):
                return start, separator, cells
    raise InputError(f"{file} needs a header row with the columns {' and '.join(required)}.")


def _records(
    file: Location, text: str, start: int, separator: str
) -> Iterator[tuple[int, list[str]]]:
    lines = itertools.islice(io.StringIO(text, newline=""), start + 1, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield start + 1 + reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"{file}, line {start + 1 + reader.line_num}: {error}.") from None
