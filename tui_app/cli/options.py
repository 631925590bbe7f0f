"""Arguments and options that several commands share."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from engine.errors import UserError
from presets import preset_files, toml_files

if TYPE_CHECKING:
    from engine.config import Config
    from engine.experiment.loaded import LoadedRun
    from engine.runs.choice import Choice
    from engine.runs.folder import RunFolder, Which


def preset_names(incomplete: str) -> list[str]:
    files = [path.name for path in toml_files(Path())]
    return [name for name in [*preset_files(), *files] if name.startswith(incomplete)]


def _setting_keys(incomplete: str) -> list[str]:
    from engine.config.root import SETTINGS

    return [f"{key}=" for key in SETTINGS if key.startswith(incomplete)]


Preset = Annotated[
    str, typer.Argument(help="A built-in preset's name, or a TOML file.", autocompletion=preset_names)
]
Presets = Annotated[
    list[str], typer.Argument(help="Built-in presets' names, or TOML files.", autocompletion=preset_names)
]
Run = Annotated[Path, typer.Argument(help="A run folder.")]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a setting. Repeat for more.", autocompletion=_setting_keys
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Out = Annotated[Path | None, typer.Option(help="The folder to create. Default: a new one under runs/.")]
Device = Annotated[
    str, typer.Option(help="cpu, cuda, cuda:N or mps. auto: a GPU for a large model, if it has room.")
]
CheckpointChoice = Annotated[
    Literal["auto", "latest", "best"],
    typer.Option(
        "--checkpoint", help="best: the lowest validation loss. auto: that, if the latest is clearly worse."
    ),
]


def chosen_checkpoint(run: "RunFolder", choice: "Choice") -> "Which":
    from engine.runs.choice import choose_checkpoint
    from tui_app.cli.output import to_stderr

    which, notice = choose_checkpoint(run, choice)
    if notice:
        to_stderr(f"{notice.text} For the last step: --checkpoint latest")
    return which


def loaded_run(path: Path, choice: "Choice", device: str = "auto") -> "LoadedRun":
    from engine.runs.folder import RunFolder

    run = RunFolder.open_for_reading(path)
    which = chosen_checkpoint(run, choice)
    from engine.experiment.loaded import LoadedRun  # only now, so that a wrong path need not wait for torch

    return LoadedRun(run, which, device)


def preset_config(
    preset: str, assignments: list[str] | None, variants: Sequence[dict[str, Any]] = ({},)
) -> "Config":
    """Refuses a setting that was asked for, and that neither the preset nor any variant of it uses."""
    from engine.config.files import load_config, parse_assignments
    from engine.config.root import require_used
    from engine.user_code.consent import trust_if_named

    config, asked = load_config(preset, assignments or []), parse_assignments(assignments or [])
    for key in asked:
        if all(key in settings for settings in variants):
            raise UserError(f"--set {key} would have no effect: every variant has its own value for it.")
    configs = []
    for settings in variants:
        with suppress(UserError):  # a sweep says so in that variant's row
            configs.append(config.with_values(settings))
    require_used(asked, configs or [config])
    require_used(dict.fromkeys(variants[0]), configs or [config])
    trust_if_named(asked, config.model)
    return config
