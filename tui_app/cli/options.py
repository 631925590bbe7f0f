"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from presets import preset_files


def _preset_names(incomplete: str) -> list[str]:
    files = [path.name for path in Path().glob("*.toml")]
    return [name for name in [*preset_files(), *files] if name.startswith(incomplete)]


Preset = Annotated[
    str, typer.Argument(help="A built-in preset's name, or a TOML file.", autocompletion=_preset_names)
]
Run = Annotated[Path, typer.Argument(help="A run folder.")]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeat for more.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Out = Annotated[Path | None, typer.Option(help="The folder to create. Default: a new one under runs/.")]
CheckpointChoice = Annotated[
    Literal["latest", "best"], typer.Option("--checkpoint", help="best: the lowest validation loss.")
]
