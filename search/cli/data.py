"""The commands that prepare a sweep: init, check and fetch."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pipelines.errors import InputError
from search.cli.app import AsJson, Assignments, Layout, SweepName, TrainDomain, app
from search.cli.sweeps import Code


@app.command()
def init(
    data: Annotated[
        str, typer.Argument(help="A folder of photos, a manifest or a public dataset.")
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The sweep file to write.")] = Path(
        "sweep.yaml"
    ),
    layout: Layout = None,
    train: TrainDomain = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> None:
    """Write a sweep file for your data, to edit before running it."""
    from search.display import printable
    from search.init import write_sweep_for

    for line in write_sweep_for(data, out, layout, train, force):
        typer.echo(printable(line))


@app.command()
def check(
    sweep: SweepName,
    assignments: Assignments = None,
    as_json: AsJson = False,
    quick: Annotated[
        bool,
        typer.Option("--quick", help="Only count the images. Do not open them or time any run."),
    ] = False,
    code: Code = None,
) -> None:
    """Validate a sweep and estimate its time and disk use.

    This also prepares and counts its images.
    """
    from search.check import check_of, print_check
    from search.console_progress import ConsoleProgress
    from search.display import console_for
    from search.runtime.bundle import make_importable
    from search.sweep.loading import load_sweep

    make_importable(code or ())
    progress = ConsoleProgress(console_for(stderr=True))
    found = check_of(load_sweep(sweep, assignments or ()), progress, quick, code or ())
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
    else:
        print_check(found, console_for())


@app.command()
def fetch(
    dataset: Annotated[str, typer.Argument(help="The dataset to download: c-ccm, rgbd or icub.")],
    to: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to put it. [default: data/DATASET]")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Accept the terms without asking.")] = False,
    mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Download from this address instead.")
    ] = None,
) -> None:
    """Download and unpack a public dataset."""
    from search.display import console_for
    from search.fetch import fetch_dataset

    def agrees() -> bool:
        if not yes and not sys.stdin.isatty():
            raise InputError("Pass --yes to accept these terms and download.")
        return yes or typer.confirm("Accept the terms and download?", err=True)

    folder = to or Path("data") / dataset
    typer.echo(fetch_dataset(dataset, folder, mirror, agrees, console_for(stderr=True)))
