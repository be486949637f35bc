"""A query under limits on time, memory and rows, for the dashboard's SQL box.

It runs in a process of its own. DuckDB's memory limit does not count strings and lists, and one
long function call cannot be interrupted, so only ending the process holds the limits.
"""

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil
import pyarrow as pa

from pipelines.errors import InputError
from search.query.database import run_query
from search.query.formats import distinctly_named
from search.query.names import named_records

_REFUSED = 3
_TOO_LARGE = "The query needs too much memory. Narrow it, or run it with `augtune query`."


@dataclass(frozen=True)
class Limits:
    seconds: float = 20
    memory_bytes: int = 2 * 2**30
    rows: int = 10_000
    result_bytes: int = 32 * 2**20


def limited_query(locations: Sequence[str], sql: str, limits: Limits) -> tuple[pa.Table, bool]:
    """The first rows of the result, and whether there were more."""
    request = json.dumps({"locations": list(locations), "sql": sql, "limits": asdict(limits)})
    # The child imports this very package, whatever the current folder holds.
    start = (
        "import sys; sys.path.insert(0, sys.argv[1]); import search.query.limited as m; m.serve()"
    )
    command = [sys.executable, "-P", "-c", start, str(Path(__file__).parents[2])]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
        try:
            output = _watch(child, request.encode(), limits)
        finally:
            child.kill()
    if child.returncode:
        refused = child.returncode == _REFUSED
        raise InputError(output.decode() if refused else "DuckDB could not finish this query.")
    table = pa.ipc.open_stream(output).read_all()
    return table.slice(0, limits.rows), len(table) > limits.rows


def _watch(child: subprocess.Popen[bytes], request: bytes | None, limits: Limits) -> bytes:
    deadline, process = time.monotonic() + limits.seconds, psutil.Process(child.pid)
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return child.communicate(request, timeout=0.05)[0]
        request = None
        with suppress(psutil.Error):
            if process.memory_info().rss > limits.memory_bytes:
                raise InputError(_TOO_LARGE)
    raise InputError(
        f"The query was stopped after {limits.seconds:g} s. Narrow it, or run it with `augtune query`."
    )


def serve() -> None:
    request = json.load(sys.stdin)
    limits = Limits(**request["limits"])
    settings = {"threads": 2, "memory_limit": f"{limits.memory_bytes}B"}
    try:
        records = named_records(request["locations"])
        table = run_query(records, request["sql"], rows=limits.rows + 1, limits=settings)
        if table.nbytes > limits.result_bytes:
            raise InputError("The result is too large to show. Run it with `augtune query`.")
    except InputError as error:
        sys.stdout.buffer.write(str(error).encode())
        sys.exit(_REFUSED)
    table = distinctly_named(table)
    with pa.ipc.new_stream(sys.stdout.buffer, table.schema) as stream:
        stream.write_table(table)
