"""The results of sweeps, for Python programs and notebooks."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from pipelines.errors import InputError
from pipelines.storage import Location
from search.query.database import TABLES, VIEWS, Parameters, run_query
from search.query.names import SweepLocation, named_records

if TYPE_CHECKING:
    import pandas as pd

    from search.report import Report


class Results:
    """The records of one sweep or several. Every call reads them as they are at that moment."""

    def __init__(self, *locations: SweepLocation) -> None:
        self.records = named_records(locations)

    def __repr__(self) -> str:
        return f"Results({', '.join(repr(str(r.folder)) for r in self.records.values())})"

    def query(self, sql: str, parameters: Parameters = None) -> pd.DataFrame:
        """DuckDB SQL. `parameters` fill its `?` from a list, or its `$name` from a mapping."""
        return self.arrow(sql, parameters).to_pandas()

    def arrow(self, sql: str, parameters: Parameters = None) -> pa.Table:
        return run_query(self.records, sql, parameters)

    def table(self, name: str) -> pd.DataFrame:
        """The whole of a table or a view."""
        if name not in (known := [*TABLES, *VIEWS]):
            raise InputError(f"There is no table {name!r}. Choose from {', '.join(known)}.")
        return self.query(f"FROM {name}")

    def reports(self) -> list[Report]:
        """What `augtune report --json` prints, for each sweep."""
        from search.report import report_of

        return [report_of(record, name) for name, record in self.records.items()]

    def report(self) -> Report:
        if len(self.records) > 1:
            raise InputError(f"These are {len(self.records)} sweeps. Call reports() instead.")
        return self.reports()[0]

    def write_html(self, file: str | os.PathLike[str], photos: bool = True) -> None:
        """What `augtune report --html` writes."""
        from search.html_report import write_html_report

        write_html_report(self.records, Location(file), photos)

    def export(
        self,
        to: str | os.PathLike[str] | None = None,
        *,
        split: str | None = None,
        policy: str | None = None,
        only: Sequence[str] = (),
        force: bool = False,
        refit: bool = False,
        allow_code: bool = False,
    ) -> dict[str, Location]:
        """What `augtune export` writes: the files of the `policy`, the `model` and the `study`."""
        from search.export.files import export

        if len(self.records) > 1:
            raise InputError(f"These are {len(self.records)} sweeps. Export one at a time.")
        (record,) = self.records.values()
        parts = [only] if isinstance(only, str) else only
        return export(
            record,
            Location(to) if to else None,
            split,
            policy,
            parts,
            force,
            refit=refit,
            allow_code=allow_code,
        )
