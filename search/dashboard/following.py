"""Caches each sweep's data for all browser sessions, until its record changes."""

from collections.abc import Hashable

from search.figures import Findings
from search.record import Record

_latest: dict[str, tuple[Hashable, Findings]] = {}


def version_of(record: Record) -> Hashable:
    """Changes whenever a launch begins, a job or a trial ends, or a verdict is reached."""
    ends = [record.read(table, ["finished_at"])[0] for table in ("runs", "trials", "sources")]
    return (
        tuple(record.read("launches", ["started_at"])[0].to_pylist()),
        *((len(times), times[-1].value if len(times) else None) for times in ends),
        tuple(map(str, record.rows("candidates", ["run_id", "name", "after_trials"]))),
    )


def current(name: str, record: Record) -> Findings:
    """The same object for as long as the record is unchanged."""
    stamp = version_of(record)
    if name not in _latest or _latest[name][0] != stamp:
        _latest[name] = stamp, Findings(name, record)
    return _latest[name][1]
