"""One table: a few bounded Parquet files of one schema, each replaced atomically."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatch

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipelines.errors import InputError
from pipelines.storage import Location
from search.record.schema import FORMAT_VERSION, VERSION_KEY


class Shards:
    """Any number of processes may read at any moment. One may write."""

    def __init__(self, folder: Location, limit: int, before_writing: Callable[[], None]) -> None:
        self.folder, self.limit, self.before_writing = folder, limit, before_writing
        self._tail: tuple[int, pa.Table] | None = None

    def files(self) -> list[Location]:
        return sorted(
            Location(e.path) for e in self.folder.entries() if fnmatch(e.name, "part-*.parquet")
        )

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        if not (files := self.files()):
            raise InputError(f"{self.folder} is missing or empty, so the results are incomplete.")
        return pa.concat_tables(_read(file, columns) for file in files)

    def create(self, schema: pa.Schema) -> None:
        """An empty shard, so that readers find the columns before there is any row."""
        self.replace(schema.empty_table())

    def replace(self, table: pa.Table) -> None:
        """For a table that is always written whole, and so has one shard."""
        self._write(0, table)

    @property
    def schema(self) -> pa.Schema:
        return self._last()[1].schema

    def append(self, rows: pa.Table) -> None:
        """`rows` go into one shard, so that they appear together."""
        number, tail = self._last()
        if len(tail) and len(tail) + len(rows) > self.limit:
            self._write(number + 1, rows)
        elif len(rows):
            self._write(number, pa.concat_tables([tail, rows]).combine_chunks())

    def keep(self, column: str, values: pa.Array) -> None:
        """Removes the rows whose `column` is not among `values`."""
        for file in self.files():
            kept = pc.is_in(_read(file, [column])[column], values)
            if not pc.all(kept, min_count=0).as_py():
                self._write(_number(file), _read(file).filter(kept))
        self._tail = None

    def _last(self) -> tuple[int, pa.Table]:
        if self._tail is None:
            file = self.files()[-1]
            self._tail = _number(file), _read(file)
        return self._tail

    def _write(self, number: int, table: pa.Table) -> None:
        content = pa.BufferOutputStream()
        pq.write_table(table, content, compression="zstd")
        self.before_writing()
        (self.folder / f"part-{number:05}.parquet").write_bytes(content.getvalue().to_pybytes())
        self._tail = number, table


def _number(file: Location) -> int:
    return int(file.stem.removeprefix("part-"))


def _read(file: Location, columns: Sequence[str] | None = None, attempts: int = 8) -> pa.Table:
    content = file.read_bytes()
    try:
        with pq.ParquetFile(pa.BufferReader(content)) as shard:
            version = int((shard.schema_arrow.metadata or {}).get(VERSION_KEY, FORMAT_VERSION))
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{file} is in record format {version}, and this augtune reads up to "
                    f"{FORMAT_VERSION}. Upgrade augtune."
                )
            return shard.read(columns)
    except (pa.ArrowInvalid, OSError) as error:
        # Reading from a bucket takes two requests, for the size and the bytes, and the file may be
        # replaced between them.
        if file.is_remote and attempts > 1:
            return _read(file, columns, attempts - 1)
        raise InputError(f"{file} is damaged ({error}). Restore it from a copy.") from None
