"""The commands that read a sweep's results: query, report and dashboard."""

import sys
from typing import Annotated, Literal

import typer

from pipelines.errors import InputError
from search.cli.app import AsJson, Folders, app

RowFormat = Annotated[
    Literal["table", "csv", "json"], typer.Option("--format", help="The output format.")
]


class _WithoutPandas:
    """Hides pandas. Arrow and DuckDB import it if they can, and printing a query does not need it."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


@app.command()
def query(
    folders: Folders,
    sql: Annotated[
        str,
        typer.Argument(
            metavar="SQL", help="One DuckDB query, or - to read it from standard input."
        ),
    ],
    form: RowFormat = "table",
) -> None:
    """Query the results of one or more sweeps with SQL.

    Start with "SELECT * FROM leaderboard LIMIT 10". "SHOW TABLES" lists the tables and views, and
    "DESCRIBE trials" the columns of one.
    """
    sys.meta_path.insert(0, _WithoutPandas())

    from search.query.formats import FORMATS
    from search.results import Results

    print_data(FORMATS[form](Results(*folders).arrow(sys.stdin.read() if sql == "-" else sql)))


@app.command()
def report(
    folders: Folders,
    as_json: AsJson = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write an HTML report with the figures.")
    ] = None,
    photos: Annotated[
        bool, typer.Option(help="Include misclassified images in the HTML report.")
    ] = True,
    form: Annotated[
        Literal["text", "markdown", "latex", "csv"],
        typer.Option("--format", help="The format of the tables."),
    ] = "text",
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="Print one table, such as differences.")
    ] = None,
) -> None:
    """Print how the best policy compares with the baselines.

    With --html, write the report as a web page with figures.
    """
    import json

    from search.display import console_for
    from search.report.tables import DOCUMENT_FORMATS, TABLE_FORMATS, one_table
    from search.report.text import print_grid, print_report, side_by_side
    from search.results import Results

    if as_json + bool(html) + (form != "text" or bool(table)) > 1:
        raise InputError("Choose one of --json, --html, and --format or --table.")
    results = Results(*folders)
    if html:
        results.write_html(html, photos)
        typer.echo(html)
        return
    reports, console = results.reports(), console_for()
    if as_json:
        content = [each.model_dump(mode="json") for each in reports]
        typer.echo(json.dumps(content[0] if len(content) == 1 else content, indent=2))
    elif form == "csv" or (table and form != "text"):
        print_data(TABLE_FORMATS[form](one_table(reports, table)))
    elif table:
        print_grid(one_table(reports, table), console)
    elif form != "text":
        print_data(DOCUMENT_FORMATS[form](reports))
    else:
        for at, each in enumerate(reports):
            typer.echo("\n" * bool(at), nl=False)
            print_report(each, console)
        if len(reports) > 1:
            typer.echo()
            print_grid(side_by_side(reports), console)


@app.command()
def dashboard(
    folders: Folders,
    port: Annotated[
        int | None,
        typer.Option(
            min=1, max=65535, help="The port to listen on. [default: the first free one from 8501]"
        ),
    ] = None,
) -> None:
    """Watch sweeps in a browser. The page can be opened from this machine only."""
    from search.dashboard.server import serve
    from search.results import Results

    def announce(address: str) -> None:
        typer.echo(address)
        typer.echo("Open that address in a browser. Ctrl-C stops the dashboard.", err=True)

    serve(Results(*folders).records, port, announce)


def print_data(text: str) -> None:
    """Writes `text` unchanged to a pipe, and without control characters to a terminal."""
    from search.display import printable

    if sys.stdout.isatty():
        text = "".join(f"{printable(line)}\n" for line in text.splitlines())
    sys.stdout.write(text)
    sys.stdout.flush()
