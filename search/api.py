"""Runs a sweep from a Python program."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipelines.errors import InputError, listing
from pipelines.storage import Location
from search.display import console_for, printable
from search.init import sweep_for
from search.results import Results
from search.runtime.bundle import Code, make_importable
from search.runtime.cluster.connect import is_connected
from search.subprocess_sweep import SweepRequest


def tune(
    sweep: str | Path | Mapping[str, Any],
    out: str | os.PathLike[str],
    changes: Mapping[str, Any] | None = None,
    *,
    minutes: float | None = None,
    address: str | None = None,
    code: Code = (),
    quiet: bool = False,
) -> Results:
    """Runs a sweep to its verdict in `out`, or resumes or extends the one there, as `augtune run` does.

    `sweep` is a folder of photos or a manifest, a preset's name, a YAML file, or a dict of that
    file's shape. `changes` are settings by dotted name, as for `--set`. In both, `model` and
    `transform` may be the factories themselves. `minutes` is the time for the whole call.
    """
    began, console = time.time(), console_for(stderr=True)
    console.quiet = quiet
    code = [code] if isinstance(code, str | Path) else code
    make_importable(code)
    settings = sweep_for(
        sweep, Location(out), changes or (), minutes, lambda line: console.print(printable(line))
    )
    request = SweepRequest(settings, Location(out), address, code, quiet, began)
    if is_connected():
        request.run_here()
    else:
        request.run_in_subprocess("call it again to resume", detached=True)
    results = Results(request.out)
    if not (report := results.report()).recommended:
        raise InputError(
            f"No policy completed all its verdict runs, so {out} has no winner."
            + listing(report.notes)
        )
    return results
