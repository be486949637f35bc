"""The application, and the arguments that several commands share."""

from typing import Annotated, Literal

import typer

app = typer.Typer(
    help="Find the augmentation and pre-training that keep a classifier accurate on shifted data.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SweepName = Annotated[str, typer.Argument(metavar="SWEEP", help="A YAML file or a preset's name.")]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in search.trials=50."),
]
Folders = Annotated[
    list[str], typer.Argument(metavar="DIR...", help="The --out folder of each sweep.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Layout = Annotated[
    Literal["domains", "groups", "manifest"] | None,
    typer.Option(help="Read the folders as domain/class, as class/group, or from a manifest."),
]
TrainDomain = Annotated[str | None, typer.Option(metavar="NAME", help="The domain to train on.")]
