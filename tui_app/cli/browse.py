"""The commands for getting started: new-model, presets and open."""

from pathlib import Path
from typing import Annotated

import typer

from engine.text import shell_quoted
from tui_app.cli.options import Json, Set, TrustCode, preset_names
from tui_app.cli.output import print_json, print_table, to_stdout

Ascii = Annotated[bool, typer.Option("--ascii", help="Draw with ASCII characters only.")]


def new_model(
    file: Annotated[Path, typer.Argument(help="The Python file to write.")],
    family: Annotated[
        str,
        typer.Option(
            "--from", metavar="TYPE", help="neural_bigram, bow, mlp, wavenet, rnn, gru, lstm or gpt."
        ),
    ] = "mlp",
    json: Json = False,
) -> None:
    """Write a short, working model for you to edit.

    \b
    Example: nplm-tui new-model mine.py --from gru
    """
    from engine.user_code.templates import write_template

    preset = write_template(file, family)
    model_type = f"{file}:Net"
    if json:
        return print_json({"file": file, "type": model_type, "preset": preset})
    arguments = f"{preset} --set {shell_quoted(f'model.type={model_type}')}"
    to_stdout(f"Wrote {file}")
    to_stdout(f"To train it: nplm-tui run {arguments}")
    to_stdout(f"To edit it beside its curve, press E in: nplm-tui open {arguments}")


def presets(
    name: Annotated[
        str | None, typer.Argument(help="A preset to print as TOML.", autocompletion=preset_names)
    ] = None,
    assignments: Set = None,
    json: Json = False,
) -> None:
    """List the built-in presets, or print one to edit.

    \b
    Example: nplm-tui presets gpt-names > preset.toml
    """
    from dataclasses import asdict

    from engine.config.files import catalogue, find_preset, load_config, to_toml
    from engine.config.places import BUILT_IN
    from presets import preset_files

    if name is None:
        if json:
            return print_json({"presets": [asdict(preset) for preset in catalogue()]})
        rows = (
            (preset.name, preset.description + (" (download)" if preset.needs_download else ""))
            for preset in catalogue()
        )
        return print_table(("", ""), rows)
    config = load_config(name, assignments or [])
    as_written = name.removeprefix(BUILT_IN) in preset_files() and not assignments
    text = find_preset(name).read_text("utf-8") if as_written else to_toml(config)
    if json:
        return print_json({"name": name, "toml": text, "settings": config.model_dump()})
    to_stdout(text.removesuffix("\n"))


def open_playground(
    target: Annotated[
        str | None,
        typer.Argument(
            help="A preset, a TOML file, a run, a folder of runs or of lessons, or hf:OWNER/MODEL.",
            autocompletion=preset_names,
        ),
    ] = None,
    assignments: Set = None,
    ascii_only: Ascii = False,
    trust_code: TrustCode = False,
) -> None:
    """Open the playground. If another process is training the run, follow it live.

    \b
    Example: nplm-tui open runs/mlp-1
    """
    from tui_app.playground.launch import launch

    raise typer.Exit(launch(target, assignments or [], ascii_only, trust_code))
