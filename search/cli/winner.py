"""The commands that preview a policy, export the winner, and predict with it."""

from typing import Annotated

import typer

from pipelines.errors import InputError
from search.cli.app import Assignments, SweepName, app
from search.cli.results import RowFormat, print_data

Split = Annotated[
    str | None, typer.Option(metavar="NAME", help="The split to use. [default: the first]")
]
AllowCode = Annotated[
    bool,
    typer.Option(
        "--allow-code", help="Allow importing and running the code that an exported file names."
    ),
]


@app.command()
def preview(
    sweep: SweepName,
    assignments: Assignments = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A baseline or an exported policy.json. Repeatable."),
    ] = None,
    along: Annotated[
        str | None,
        typer.Option(metavar="KEY[=V,V...]", help="Show one row for each value of a setting."),
    ] = None,
    images: Annotated[int, typer.Option(min=1, max=64, help="How many images to show.")] = 8,
    split: Split = None,
    seed: Annotated[
        int,
        typer.Option(min=0, max=2**31, help="The seed that picks the images and augments them."),
    ] = 0,
    out: Annotated[str, typer.Option(metavar="FILE", help="The picture to write.")] = "preview.png",
    allow_code: AllowCode = False,
) -> None:
    """Draw your images as the sweep's policies augment them."""
    from search.sweep.loading import load_sweep

    loaded = load_sweep(sweep, assignments or ())

    from search.preview.contact_sheet import contact_sheet, write_sheet
    from search.preview.rows import Preview

    shown, names = Preview(loaded, split, seed), policy or ()
    strips = shown.along(along, names, allow_code) if along else shown.policies(names, allow_code)
    write_sheet(contact_sheet([shown.original, *strips], shown.examples(images), seed), out)
    typer.echo(out)


@app.command()
def export(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A sweep's --out folder.")],
    to: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Where to write the files. [default: DIR/export]"),
    ] = None,
    split: Split = None,
    policy: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The policy to export. [default: the recommended one]"),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="PART", help="Export only the policy, model or study. Repeatable."),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace existing files.")] = False,
    refit: Annotated[
        bool, typer.Option("--refit", help="Train the model again on all labelled photos.")
    ] = False,
    allow_code: AllowCode = False,
) -> None:
    """Export the recommended policy and its trained model.

    This also writes the trials as an Optuna study.
    """
    from search.export.files import export as write

    for file in write(
        folder, to, split, policy, only or (), force, _say, refit, allow_code
    ).values():
        typer.echo(file)


@app.command()
def predict(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="An exported model, or its folder.")
    ],
    images: Annotated[
        list[str], typer.Argument(metavar="IMAGE...", help="Images, folders, or tables with boxes.")
    ],
    form: RowFormat = "table",
    device: Annotated[
        str | None, typer.Option(help="The torch device. [default: a GPU if there is one]")
    ] = None,
    network: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE:FACTORY", help="The factory of your own network, if it has moved."
        ),
    ] = None,
    allow_code: AllowCode = False,
) -> None:
    """Label images with an exported model."""
    from rich.progress import track

    from pipelines.inference.labelling import examples_at, remarks_on, table_of_answers
    from pipelines.inference.prediction import load_model
    from search.display import console_for
    from search.query.formats import FORMATS

    predictor = load_model(model, device, network=network, allow_code=allow_code)
    examples = examples_at(images, predictor.classes, _say)
    console = console_for(stderr=True)
    answers = track(
        predictor.predict(examples),
        "Labelling",
        len(examples),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    table = table_of_answers(examples, list(answers))
    print_data(FORMATS[form](table))
    for remark in remarks_on(table, predictor.classes):
        _say(remark)
    if "error" in table.column_names:
        failed = len(table["error"].drop_null())
        raise InputError(f"{failed:,} of {len(table):,} images could not be read: see `error`.")


def _say(text: str) -> None:
    from search.display import printable

    typer.echo(printable(text), err=True)
