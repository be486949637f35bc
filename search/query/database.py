"""Runs a query in a DuckDB that sees only the tables it names: no files, network or extensions."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.errors import InputError
from search.display import printable
from search.query.views import COMPUTED_VIEWS, SQL_VIEWS
from search.record import Record
from search.record.schema import COLUMNS

TABLES, VIEWS = list(COLUMNS), [*SQL_VIEWS, *COMPUTED_VIEWS]
Parameters = Sequence[Any] | Mapping[str, Any] | None

_SANDBOX: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
# PIVOT is parsed as several statements. What they change lasts only as long as the query.
_READS = ("SELECT", "MULTI")
_LISTS_TABLES = {"show", "information_schema", "duckdb_views", "duckdb_columns"}
_WORD = re.compile(rb'"?(\w*)')


def run_query(
    records: Mapping[str, Record],
    sql: str,
    parameters: Parameters = None,
    rows: int | None = None,
    limits: Mapping[str, Any] | None = None,
) -> pa.Table:
    """The first `rows` of one query's result. `limits` are DuckDB's settings."""
    with duckdb.connect(config=_SANDBOX | dict(limits or {})) as connection:
        try:
            _check(connection, sql)
            connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            connection.execute("SET lock_configuration = true")
            for name in _needed(sql):
                if name in SQL_VIEWS:
                    connection.execute(f"CREATE TEMP VIEW {name} AS {SQL_VIEWS[name]}")
                else:
                    connection.register(name, concatenated(records, name))
            result = connection.sql(sql, params=parameters)
            return _plain((result if rows is None else result.limit(rows)).to_arrow_table())
        except duckdb.Error as error:
            raise InputError(_explained(error)) from None


def concatenated(records: Mapping[str, Record], name: str) -> pa.Table:
    """Every sweep's rows, after a `sweep` column. A column that a sweep lacks is null there."""
    tables = []
    for sweep, record in records.items():
        table = COMPUTED_VIEWS[name](record) if name in COMPUTED_VIEWS else record.read(name)
        tables.append(table.add_column(0, "sweep", pa.repeat(sweep, len(table))))
    return pa.concat_tables(tables, promote_options="permissive")


def _check(connection: duckdb.DuckDBPyConnection, sql: str) -> None:
    kinds = [statement.type.name for statement in connection.extract_statements(sql)]
    if len(kinds) != 1 or kinds[0] not in _READS:
        raise InputError(
            "The record can only be read: give one query, such as SELECT * FROM leaderboard LIMIT 10."
        )


def _needed(sql: str) -> list[str]:
    """The tables and views that `sql` names, each listed after those that it depends on."""
    text, needed = sql.encode(), []
    names = (duckdb.token_type.identifier, duckdb.token_type.keyword)
    found = (_WORD.match(text, at) for at, kind in duckdb.tokenize(sql) if kind in names)
    words = {match[1].decode().lower() for match in found if match}
    for name in [*TABLES, *VIEWS]:
        if name in words or words & _LISTS_TABLES:
            needed += [*(_needed(SQL_VIEWS[name]) if name in SQL_VIEWS else []), name]
    return list(dict.fromkeys(needed))


def _plain(table: pa.Table) -> pa.Table:
    """DuckDB sums into decimals, which pandas and JSON would not treat as numbers."""
    for at, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type):
            values = table.column(at)
            whole = not field.type.scale and (pc.max(pc.abs(values)).as_py() or 0) < 2**63
            values = values.cast(pa.int64()) if whole else values.cast("string").cast("float64")
            table = table.set_column(at, field.name, values)
    return table


def _explained(error: duckdb.Error) -> str:
    message = "\n".join(map(printable, str(error).strip().splitlines()))
    if isinstance(error, duckdb.PermissionException):
        return "A query can read the record and nothing else: no file, address or extension."
    if isinstance(error, duckdb.OutOfMemoryException):
        return "The query needs too much memory. Narrow it with WHERE, or aggregate sooner."
    if isinstance(error, duckdb.CatalogException) and "Table with name" in message:
        # DuckDB's own suggestion would consider only the few tables that were registered.
        known = f"The tables are {', '.join(TABLES)}. The views are {', '.join(VIEWS)}."
        return f"{message.splitlines()[0]}\n{known}"
    return message
