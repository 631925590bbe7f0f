"""The nplm-tui command, and its one path for errors."""

import gc
import sys
from typing import Annotated

import typer

from engine.errors import explain
from tui_app.cli import browse, finetune, probe, train, use

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("open")(browse.open_playground)
app.command()(browse.presets)
app.command()(train.run)
app.command()(train.resume)
app.command()(train.fork)
app.command()(use.sample)
app.command("eval")(use.evaluate)
app.command()(finetune.predict)
app.command()(finetune.results)
app.command()(finetune.neighbours)
app.command()(use.runs)
app.command()(probe.data)
app.command()(probe.lr_find)
app.command()(probe.overfit)
app.command()(probe.sweep)


@app.callback(invoke_without_command=True)
def playground(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    ascii_only: browse.Ascii = False,
) -> None:
    """Train small language models in the terminal. With no command, opens the playground."""
    if version:
        from importlib import metadata

        print(f"nplm-tui {metadata.version('nplm-tui')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        browse.open_playground(ascii_only=ascii_only)


def execute(arguments: list[str]) -> int:
    """Runs a command, and returns its exit status."""
    try:
        app(arguments, prog_name="nplm-tui")
    except SystemExit as ending:
        return int(ending.code or 0)
    except Exception as error:
        from tui_app.cli.output import tell
        from tui_app.cli.watch import InterruptedJobError

        if isinstance(error, InterruptedJobError):
            return error.exit_status
        if (message := explain(error)) is None:
            raise
        tell(f"Error: {message}")
        return 2
    return 0


def main() -> None:
    # Importing torch makes a million objects that never die; walking them again and again is wasted time.
    gc.set_threshold(100_000, 50, 100)
    status = execute(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
