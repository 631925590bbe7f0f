"""What several commands share: their arguments and options, and the steps that load a preset or a run."""

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from engine.sampling import SAMPLING_OPTIONS
from presets import preset_files, toml_files
from tui_app.cli.output import to_stderr
from tui_app.text import unescaped

if TYPE_CHECKING:
    from engine.config import Config
    from engine.experiment.loaded import LoadedRun
    from engine.job import Job, Result
    from engine.runs.choice import Choice
    from engine.runs.folder import RunFolder, Which

Command = Callable[..., None]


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
    str, typer.Option(help="cpu, cuda, cuda:N or mps. auto puts a large model on a GPU, if it fits.")
]
CheckpointChoice = Annotated[
    Literal["auto", "latest", "best"],
    typer.Option("--checkpoint", help="best has the best validation score. auto takes it if clearly better."),
]


TRUST_HELP = "Run the Python model that comes with a TOML file or a run. Your consent is remembered."
TrustCode = Annotated[bool, typer.Option("--trust-code", help=TRUST_HELP)]


def may_run_code(command: Command) -> Command:
    """Add the option --trust-code to a command."""

    @wraps(command)
    def with_consent(*, trust_code: bool, **arguments: Any) -> None:
        from engine.user_code.consent import trusting

        with trusting(trust_code):
            command(**arguments)

    option = Parameter("trust_code", Parameter.KEYWORD_ONLY, default=False, annotation=TrustCode)
    return _with_parameters(with_consent, [*signature(command).parameters.values(), option])


def with_sampling_options(names: Iterable[str], **defaults: Any) -> Callable[[Command], Command]:
    """Give a command these sampling options. It receives them together, as its parameter `settings`."""
    options = [_sampling_option(name, defaults.get(name, SAMPLING_OPTIONS[name].default)) for name in names]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_settings(**arguments: Any) -> None:
            from engine.sampling.settings import sampling_settings

            given = {option.name: arguments.pop(option.name) for option in options}
            texts = {name: unescaped(value) for name, value in given.items() if isinstance(value, str)}
            command(settings=sampling_settings(**given | texts), **arguments)

        parameters = list(signature(command).parameters.values())
        place = [parameter.name for parameter in parameters].index("settings")
        return _with_parameters(with_settings, [*parameters[:place], *options, *parameters[place + 1 :]])

    return decorate


def _sampling_option(name: str, default: Any) -> Parameter:
    declared = SAMPLING_OPTIONS[name]
    flag = "-n" if name == "n" else "--" + name.replace("_", "-")
    annotation = Annotated[declared.type, typer.Option(flag, help=declared.help)]  # type: ignore[name-defined]
    return Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation)


def _with_parameters(command: Command, parameters: list[Parameter]) -> Command:
    """Replace a command's signature, which is where typer finds its options."""
    vars(command)["__signature__"] = signature(command).replace(parameters=parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def watch(job: "Job[Result]") -> "Result":
    """Run a job (a generator of progress events) while showing its progress, and return its result."""
    from tui_app.cli.watch import Watcher

    with Watcher() as watcher:
        return watcher.watch(job)


def chosen_checkpoint(run: "RunFolder", choice: "Choice") -> "Which":
    from engine.runs.choice import choose_checkpoint

    which, notice = choose_checkpoint(run, choice)
    if notice:
        to_stderr(f"{notice.text} For the last step: --checkpoint latest")
    return which


def loaded_run(path: Path, choice: "Choice", device: str = "auto") -> "LoadedRun":
    from engine.runs.folder import RunFolder

    run = RunFolder.open_for_reading(path)
    which = chosen_checkpoint(run, choice)
    from engine.experiment.loaded import LoadedRun  # A wrong path is refused before this imports torch.

    return LoadedRun(run, which, device)


def preset_config(
    preset: str, assignments: list[str] | None, variants: Sequence[dict[str, Any]] = ({},)
) -> "Config":
    from engine.config.files import parse_assignments
    from engine.experiment.request import requested_config

    return requested_config(preset, parse_assignments(assignments or []), variants)
