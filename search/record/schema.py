"""The record's tables. docs/results.md describes every column."""

from collections.abc import Mapping

import pyarrow as pa

FORMAT_VERSION = 1
VERSION_KEY = b"augtune.format"
# The scope of a trial that covers every split.
SHARED = "all"

_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_TEXT, _WHOLE, _NUMBER, _TIME = pa.string(), pa.int64(), pa.float64(), pa.timestamp("us", "UTC")
_RUN = {"run_id": _TEXT, "trial_id": _WHOLE, "split": _TEXT}

COLUMNS: dict[str, dict[str, pa.DataType]] = {
    "launches": {
        "format": _WHOLE,
        "started_at": _TIME,
        "settings": _TEXT,
        "fingerprints": _TEXT,
        "datasets": _TEXT,
        "versions": _TEXT,
    },
    "examples": {
        "dataset": _TEXT,
        "example": _WHOLE,
        "path": _TEXT,
        "label": _TEXT,
        "group": _TEXT,
        "box": pa.list_(_NUMBER),
        "frame": pa.list_(_NUMBER),
        "shift": pa.list_(_NUMBER),
        "cluster": _WHOLE,
        "corruption": _TEXT,
    },
    "suggestions": {"trial_id": _WHOLE, "scope": _TEXT, "policy": _TEXT},
    "trials": {
        "trial_id": _WHOLE,
        "scope": _TEXT,
        "status": _TEXT,
        "score": _NUMBER,
        "seconds": _NUMBER,
        "elapsed": _NUMBER,
        "finished_at": _TIME,
        "error": _TEXT,
    },
    "runs": {
        **_RUN,
        "dataset": _TEXT,
        "stage": _TEXT,
        "seed": _WHOLE,
        "status": _TEXT,
        "score": _NUMBER,
        "epoch": _WHOLE,
        "source_id": _TEXT,
        "settings": _TEXT,
        "device": _TEXT,
        "threads": _WHOLE,
        "node": _TEXT,
        "seconds": _NUMBER,
        "finished_at": _TIME,
        "error": _TEXT,
    },
    "epochs": {**_RUN, "epoch": _WHOLE, "loss": _NUMBER, "score": _NUMBER, "seconds": _NUMBER},
    "scores": {**_RUN, "part": _TEXT, "group": _TEXT, "images": _WHOLE, "accuracy": _NUMBER},
    "predictions": {
        "run_id": _TEXT,
        "dataset": _TEXT,
        "split": _TEXT,
        "part": _TEXT,
        "example": _WHOLE,
        "label": _TEXT,
        "predicted": _TEXT,
    },
    "probes": {
        **_RUN,
        "layer": _TEXT,
        "c": _NUMBER,
        "converged": pa.bool_(),
        "cv_accuracy": _NUMBER,
        "score": _NUMBER,
        "feature_seconds": _NUMBER,
        "svm_seconds": _NUMBER,
    },
    "heads": {
        **_RUN,
        "kind": _TEXT,
        "penalty": _NUMBER,
        "shifted_weight": _NUMBER,
        "centre": pa.bool_(),
        "train_images": _WHOLE,
        "shifted_images": _WHOLE,
    },
    "starts": {
        "name": _TEXT,
        "status": _TEXT,
        "images_per_second": _NUMBER,
        "val_images": _WHOLE,
        "score": _NUMBER,
        "note": _TEXT,
        "policy": _TEXT,
        "source_id": _TEXT,
        "minutes": _NUMBER,
    },
    "sources": {
        "source_id": _TEXT,
        "stage": _TEXT,
        "seed": _WHOLE,
        "epsilon": _NUMBER,
        "radius": _NUMBER,
        "status": _TEXT,
        "score": _NUMBER,
        "settings": _TEXT,
        "device": _TEXT,
        "seconds": _NUMBER,
        "finished_at": _TIME,
        "error": _TEXT,
    },
    "candidates": {
        **_RUN,
        "name": _TEXT,
        "scope": _TEXT,
        "dataset": _TEXT,
        "seed": _WHOLE,
        "policy": _TEXT,
        "after_trials": _WHOLE,
    },
}
# A run's rows in these tables are written first, and count only once it has a row in `runs`.
RUN_DETAILS = ("epochs", "scores", "predictions", "probes", "heads")
# Records from version 0.1.0 lack these tables, which then read as empty.
ADDED_TABLES = ("heads", "starts")
# Appending rewrites a table's last shard, so these bound the cost of a write.
SHARD_ROWS = {"runs": 2_000, "suggestions": 5_000, "trials": 5_000}
DEFAULT_SHARD_ROWS = 50_000


def column_of(key: str) -> str:
    """A searched setting's column in `trials`."""
    return key.replace(".", "_")


def schema_of(table: str, searched: Mapping[str, type]) -> pa.Schema:
    columns = dict(COLUMNS[table])
    if table == "trials":
        columns |= {column_of(key): _TYPES[kind] for key, kind in searched.items()}
    return pa.schema(columns, metadata={VERSION_KEY: str(FORMAT_VERSION)})
