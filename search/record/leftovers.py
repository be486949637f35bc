"""Cleans up checkpoints and weights. It touches a file only if the record names its run."""

from collections.abc import Set

from pipelines.storage import Location
from search.record import Record


def remove_checkpoints(record: Record) -> None:
    """Removes checkpoints of ended runs that a kill left behind.

    A failed run keeps its own to resume.
    """
    runs = record.rows("runs", ["run_id", "status"])
    ended = [run["run_id"] for run in runs if run["status"] != "failed"]
    ours = {name for run_id in ended for name in (f"{run_id}.pt", f".{run_id}.pt.draft")}
    for entry in (record.folder / "checkpoints").entries():
        if entry.name in ours and not entry.is_dir:
            Location(entry.path).remove()


def forget_runs_without_weights(record: Record, wanted: Set[str]) -> set[str]:
    """Forgets the `wanted` runs that have no weights, so that they train again, and returns them.

    Release 0.1.0 deleted a former finalist's weights, and left an empty RUN.dropped in their place.
    """
    entries = (record.folder / "weights").entries()
    markers = {file.stem: file for e in entries if (file := Location(e.path)).suffix == ".dropped"}
    if dropped := markers.keys() & wanted:
        record.forget_runs(dropped)
    for run_id in dropped:
        markers[run_id].remove()
    return dropped
