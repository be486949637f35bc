"""The built-in SQL views. docs/results.md describes every column."""

import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from search.record import SHARED, Record, Row, column_of

if TYPE_CHECKING:
    from search.verdict.judge import PolicyResult

# A parameter with more values than this is cut into `BINS` ranges of equally many trials.
MAX_LEVELS, BINS = 10, 5

SQL_VIEWS = {
    "leaderboard": """
        SELECT sweep,
            row_number() OVER (PARTITION BY sweep, scope ORDER BY score DESC, trial_id) AS rank,
            * EXCLUDE (sweep, status, elapsed, finished_at, error)
        FROM trials WHERE score IS NOT NULL ORDER BY rank, score DESC, sweep, scope
    """,
    "best_per_split": """
        SELECT best.*, trials.* EXCLUDE (
            sweep, trial_id, scope, status, score, seconds, elapsed, finished_at, error
        )
        FROM (
            SELECT sweep, dataset, split, trial_id, runs.score
            FROM runs JOIN trials USING (sweep, trial_id) WHERE trials.status = 'complete'
            QUALIFY 1 = row_number() OVER (
                PARTITION BY sweep, split ORDER BY runs.score DESC, trial_id
            )
        ) AS best JOIN trials USING (sweep, trial_id) ORDER BY best.sweep, split
    """,
    "effects": f"""
        WITH scored AS (
            SELECT *,
                count(DISTINCT number) OVER own > {MAX_LEVELS} AS binned,
                (rank() OVER (own ORDER BY number) - 1) * {BINS} // count(*) OVER own AS bin,
                avg(score) OVER own AS overall
            FROM parameters JOIN trials USING (sweep, trial_id) WHERE score IS NOT NULL
            WINDOW own AS (PARTITION BY sweep, scope, parameter)
        )
        SELECT sweep, scope, parameter,
            if(binned, printf('%.3g to %.3g', min(number), max(number)), min(value)) AS value,
            min(number) AS low, max(number) AS high, count(*) AS trials,
            avg(score) AS mean_score, stddev_samp(score) AS deviation, max(score) AS best_score,
            avg(score - overall) AS effect
        FROM scored GROUP BY sweep, scope, parameter, binned, if(binned, bin::TEXT, scored.value)
        ORDER BY sweep, scope, parameter, low, 4
    """,
}

_TEXT, _NUMBER = pa.string(), pa.float64()
_WHERE = {"level": _TEXT, "name": _TEXT, "policy": _TEXT}
_INTERVAL = {"low": _NUMBER, "high": _NUMBER}


def _parameters(record: Record) -> pa.Table:
    schema = pa.schema(
        {"trial_id": pa.int64(), "parameter": _TEXT, "value": _TEXT, "number": _NUMBER}
    )
    trials, tables = record.read("trials"), [schema.empty_table()]
    for key in record.last_launch().settings["space"]:
        own = trials.filter(pc.field(column_of(key)).is_valid())
        values = own[column_of(key)]
        numeric = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
        numbers = values.cast(_NUMBER) if numeric else pa.nulls(len(own), _NUMBER)
        columns = [own["trial_id"], pa.repeat(key, len(own)), values.cast(_TEXT), numbers]
        tables.append(pa.table(columns, schema=schema))
    return pa.concat_tables(tables)


def _policies(record: Record) -> Iterator[tuple[Row, PolicyResult]]:
    from search.report import report_of  # SciPy is slow to import, and most queries need none.

    report = report_of(record)
    levels = {"sweep": {SHARED: report}, "dataset": report.datasets, "split": report.splits}
    for level, comparisons in levels.items():
        for name, comparison in comparisons.items():  # type: ignore[attr-defined]
            for policy in comparison.policies:
                where = {"level": level, "name": name, "policy": policy.name}
                yield where | {"recommended": policy.name == comparison.recommended}, policy


def _verdict(record: Record) -> pa.Table:
    rows = [
        where
        | policy.model_dump(exclude={"name"})
        | dict(zip(_INTERVAL, policy.interval, strict=True))
        | {"settings": None if policy.settings is None else json.dumps(policy.settings)}
        for where, policy in _policies(record)
    ]
    columns = _WHERE | {"recommended": pa.bool_(), "test_accuracy": _NUMBER} | _INTERVAL
    columns |= {"val_score": _NUMBER, "in_domain_accuracy": _NUMBER}
    columns |= {"trial_id": pa.int64(), "settings": _TEXT}
    return pa.Table.from_pylist(rows, pa.schema(columns))


def _differences(record: Record) -> pa.Table:
    rows = [
        where | {"baseline": rival} | dict(gap) | dict(zip(_INTERVAL, gap.interval, strict=True))
        for where, policy in _policies(record)
        for rival, gap in policy.versus.items()
    ]
    columns = _WHERE | {"baseline": _TEXT, "difference": _NUMBER} | _INTERVAL
    return pa.Table.from_pylist(rows, pa.schema(columns | {"beats": pa.bool_()}))


def _skipped(record: Record) -> pa.Table:
    datasets = record.last_launch().datasets
    rows = [{"dataset": d.name, "fault": fault} for d in datasets for fault in d.skipped]
    return pa.Table.from_pylist(rows, pa.schema({"dataset": _TEXT, "fault": _TEXT}))


# These are computed for one sweep at a time, and then concatenated like the tables.
COMPUTED_VIEWS: dict[str, Callable[[Record], pa.Table]] = {
    "parameters": _parameters,
    "verdict": _verdict,
    "differences": _differences,
    "skipped": _skipped,
}
