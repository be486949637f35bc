"""The commands that list and clear a cache."""

from typing import Annotated

import typer

from search.cli.app import AsJson, app

cache = typer.Typer(
    help="List or clear what augtune has cached.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(cache, name="cache")

CacheOption = Annotated[
    str | None,
    typer.Option(
        "--cache",
        metavar="DIR",
        help="The cache folder, or the --out folder of a sweep that ran on a cluster. "
        "By default, this machine's cache.",
    ),
]


@cache.command("list")
def list_(location: CacheOption = None, as_json: AsJson = False) -> None:
    """Show the size of each section of the cache."""
    import json
    from dataclasses import asdict

    from rich.filesize import decimal

    from search.caches import sections_of
    from search.display import console_for, table_of

    sections = sections_of(location)
    if as_json:
        typer.echo(json.dumps([asdict(section) for section in sections], indent=2))
        return
    rows = [[s.name, f"{s.entries:,}", decimal(s.bytes), s.location] for s in sections]
    console_for().print(table_of(["section", "entries", "size", "location"], rows, (0, 3)))


@cache.command()
def clear(
    sections: Annotated[list[str] | None, typer.Argument(metavar="[SECTION]...")] = None,
    location: CacheOption = None,
) -> None:
    """Delete sections of the cache. Do not run this while a sweep is using them.

    By default it deletes every section except sources, whose pre-trained models can take days to
    train again.
    """
    from rich.filesize import decimal

    from search import caches

    cleared = caches.clear(location, sections or ())
    freed, names = sum(s.bytes for s in cleared), ", ".join(s.name for s in cleared)
    typer.echo(f"Freed {decimal(freed)} in {names}.", err=True)
