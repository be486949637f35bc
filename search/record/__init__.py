"""The record: the Parquet tables under ``results/``, which hold all of a sweep's state."""

from search.record.launches import DatasetSummary, Launch
from search.record.record import Record, Row
from search.record.schema import FORMAT_VERSION, SHARED, column_of

__all__ = ["FORMAT_VERSION", "SHARED", "DatasetSummary", "Launch", "Record", "Row", "column_of"]
