"""Reads and writes a sweep's record. It stays consistent if the process is killed at any moment."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock, Timeout

from pipelines.errors import InputError
from pipelines.storage import Location
from search.record.launches import Launch
from search.record.lease import Lease
from search.record.schema import (
    ADDED_TABLES,
    COLUMNS,
    DEFAULT_SHARD_ROWS,
    RUN_DETAILS,
    SHARD_ROWS,
    schema_of,
)
from search.record.shards import Shards

Row = dict[str, Any]


class Record:
    def __init__(self, folder: Location | Path | str) -> None:
        self.folder = Location(folder)
        self._lease: Lease | None = None
        self.tables = {
            name: Shards(
                self.folder / "results" / name,
                SHARD_ROWS.get(name, DEFAULT_SHARD_ROWS),
                self._confirm_lease,
            )
            for name in COLUMNS
        }

    def read(self, table: str, columns: Sequence[str] | None = None) -> pa.Table:
        if table in ADDED_TABLES and not self.tables[table].files():
            return schema_of(table, {}).empty_table().select(columns or list(COLUMNS[table]))
        return self.tables[table].read(columns)

    def rows(self, table: str, columns: Sequence[str] | None = None) -> list[Row]:
        return self.read(table, columns).to_pylist()

    def launches(self) -> list[Launch]:
        """One for each time that the sweep was started."""
        rows = self.rows("launches") if self.tables["launches"].files() else []
        return [Launch.from_row(row) for row in rows]

    def last_launch(self) -> Launch:
        if not (launches := self.launches()):
            raise InputError(
                f"{self.folder} holds no sweep. Give the --out folder of an `augtune run`."
            )
        return launches[-1]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the write lock, which is freed even if this process is killed."""
        busy_message = (
            f"Another sweep is running in {self.folder}. Wait for it, or choose another --out."
        )
        if self.folder.is_remote:
            with Lease(self.folder / ".lock", busy_message) as self._lease:
                yield
            return
        Path(self.folder).mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise InputError(busy_message) from None
        with held:
            yield

    def create(self, searched: Mapping[str, type]) -> None:
        """Creates empty tables. The record counts as a sweep once `launches` has a row."""
        results = self.folder / "results"
        ours = {shards.folder for shards in self.tables.values()}
        holds_rows = any(s.files() and len(s.read()) for s in self.tables.values())
        visible = [Location(entry.path) for entry in results.entries() if entry.name[0] != "."]
        if holds_rows or not ours.issuperset(visible):
            raise InputError(f"{results} holds other files. Choose another --out.")
        for name, shards in self.tables.items():
            shards.create(schema_of(name, searched))

    def add_missing_tables(self) -> None:
        for name in ADDED_TABLES:
            if not self.tables[name].files():
                self.tables[name].create(schema_of(name, {}))

    def append(self, table: str, rows: Sequence[Row] | Mapping[str, Any]) -> None:
        """`rows` are a list of rows, or columns by name."""
        self.tables[table].append(self._to_table(table, rows))

    def replace(self, table: str, rows: Sequence[Row] | pa.Table) -> None:
        self.tables[table].replace(self._to_table(table, rows))

    def discard_incomplete(self) -> None:
        """Removes failed runs and trials, so that they are retried, and rows that a kill left
        orphaned.
        """
        final_statuses = pa.array(["complete", "pruned", "diverged"])
        self.tables["trials"].keep("status", final_statuses)
        runs = self.read("runs", ["run_id", "trial_id", "status"])
        failed = runs.filter(pc.field("status") == "failed")["trial_id"].drop_null()
        # A failed run stops its trial's other runs, which are then recorded as pruned.
        cut_short = (pc.field("status") == "pruned") & pc.field("trial_id").isin(failed)
        ended = runs.filter((pc.field("status") != "failed") & ~cut_short)["run_id"].to_pylist()
        # Release 0.1.0 could record a probe's run twice, and then fail to report on it.
        self._keep_runs(run_id for run_id, rows in Counter(ended).items() if rows == 1)

    def forget_runs(self, run_ids: Set[str]) -> None:
        self._keep_runs(set(self.read("runs", ["run_id"])["run_id"].to_pylist()) - run_ids)

    def _keep_runs(self, run_ids: Iterable[str]) -> None:
        kept = pa.array(list(run_ids), pa.string())
        for name in ("runs", *RUN_DETAILS):
            self.tables[name].keep("run_id", kept)

    def _confirm_lease(self) -> None:
        if self._lease:
            self._lease.confirm()

    def _to_table(self, table: str, rows: Sequence[Row] | Mapping[str, Any] | pa.Table) -> pa.Table:
        schema = self.tables[table].schema
        if isinstance(rows, pa.Table):
            return rows.select(schema.names).cast(schema)
        if isinstance(rows, Mapping):
            return pa.Table.from_pydict(dict(rows), schema)
        return pa.Table.from_pylist(list(rows), schema)
