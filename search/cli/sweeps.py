"""The commands that run a sweep, here or on a cluster."""

import signal
import time
from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from pipelines.errors import InputError
from search.cli.app import Assignments, Layout, SweepName, TrainDomain, app

RESUME = "run the same command to resume"

Out = Annotated[
    str, typer.Option(metavar="DIR", help="Where the results go: a folder, s3://... or gs://...")
]
Code = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="Your own modules or packages, for the workers to import."),
]


@app.command()
def run(
    out: Out,
    sweep: Annotated[
        str,
        typer.Argument(
            metavar="DATA_OR_SWEEP",
            help="A folder of photos, a manifest, a sweep's YAML file or a preset's name.",
        ),
    ] = "demo",
    minutes: Annotated[
        float | None,
        typer.Option(metavar="N", help="The time for the whole command.  [default: 10, for data]"),
    ] = None,
    layout: Layout = None,
    train: TrainDomain = None,
    assignments: Assignments = None,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Join a Ray cluster from one of its nodes: its address, or auto.",
        ),
    ] = None,
    code: Code = None,
) -> None:
    """Find the best model for your data, and compare it with the baselines.

    Run the same command again to resume the sweep, or with more minutes to extend it.
    """
    began = time.time()
    from pipelines.storage import Location
    from search.display import printable
    from search.init import sweep_for
    from search.runtime.bundle import make_importable
    from search.subprocess_sweep import SweepRequest

    def say(line: str) -> None:
        typer.echo(printable(line), err=True)

    make_importable(code or ())
    settings = sweep_for(sweep, Location(out), assignments or (), minutes, say, layout, train)
    request = SweepRequest(settings, Location(out), address, code or (), began=began)
    _run_and_report(partial(request.run_in_subprocess, RESUME, detached=False), out)


@app.command()
def submit(
    sweep: SweepName,
    out: Out,
    address: Annotated[
        str, typer.Option(metavar="URL", help="Ray's job server, as in http://127.0.0.1:8265.")
    ],
    assignments: Assignments = None,
    code: Code = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id and exit without waiting.")
    ] = False,
) -> None:
    """Run a sweep as a job on a Ray cluster. Submit it again to follow, resume or extend it."""
    from search.runtime.bundle import make_importable
    from search.runtime.cluster.submit import JobServer
    from search.sweep.loading import load_sweep

    def say(line: str) -> None:
        typer.echo(line, err=True)

    make_importable(code or ())
    settings = load_sweep(sweep, assignments or ())
    jobs = JobServer(address)
    job_id, is_new = jobs.submit(settings, out, code or ())
    say(f"Submitted {job_id}" if is_new else f"{job_id} is already running")
    advice = f"Watch it: {jobs.command('logs --follow', job_id)}\n"
    advice += f"Stop it:  {jobs.command('stop', job_id)}"
    if detach:
        say(advice)
        typer.echo(job_id)
        return
    try:
        raise typer.Exit(jobs.follow(job_id, say, typer.echo))
    except KeyboardInterrupt:
        say(f"The job is still running.\n{advice}")
        raise typer.Exit(130) from None


@app.command(hidden=True)
def job() -> None:
    """The entry point of a submitted job. It starts in the folder that was uploaded with the job."""
    import json
    import os
    from pathlib import Path

    from pipelines.storage import Location
    from search.runtime.bundle import JOB_FILE, VERDICT_MARKER
    from search.subprocess_sweep import SweepRequest
    from search.sweep import Sweep

    submitted = json.loads(Path(JOB_FILE).read_text())
    os.chdir("..")  # Another node on this host replaces this folder when it unpacks the job.
    request = SweepRequest(
        Sweep.model_validate(submitted["sweep"]), Location(submitted["out"]), "auto", ()
    )
    _run_and_report(
        request.run_here, submitted["out"], VERDICT_MARKER
    )  # `submit` explains a lost driver.


def _run_and_report(run_sweep: Callable[[], None], out: str, heading: str | None = None) -> None:
    from search.display import console_for
    from search.runtime.local.supervisor import SweepProcessError

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run_sweep()
    except SweepProcessError as error:
        raise InputError(str(error)) from None
    except KeyboardInterrupt:
        typer.echo(f"Stopped. The finished runs are kept: {RESUME}.", err=True)
        raise typer.Exit(130) from None
    from search.record import Record
    from search.report import report_of
    from search.report.text import print_report

    verdict = report_of(Record(out))
    if heading:
        typer.echo(heading)
    print_report(verdict, console_for())
    if not verdict.recommended:
        raise InputError("No policy completed all its verdict runs, so there is no winner.")
