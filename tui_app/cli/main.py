"""The nplm-tui program: it lists the commands, and turns their errors into messages and exit statuses."""

import gc
import sys
from typing import Annotated

import typer

from engine.errors import explain
from engine.memory import keep_freed_memory, with_large_stack_frame
from engine.user_code.children import safe_child_imports
from tui_app.cli import ask, browse, chat, course, fit, probe, sample, share, sweep, train
from tui_app.cli.options import may_run_code
from tui_app.cli.output import print_json, to_stderr, to_stdout
from tui_app.cli.streams import NOTES, guard_streams
from tui_app.leaving import BAD_INPUT, exit_at_once, on_stop_signals, stop_when_window_closes

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("open")(browse.open_playground)
app.command()(fit.fit)
app.command()(browse.presets)
app.command()(browse.new_model)
app.command()(may_run_code(train.run))
app.command()(may_run_code(train.resume))
app.command()(may_run_code(train.fork))
app.command()(train.stop)
app.command()(may_run_code(sample.sample))
app.command()(may_run_code(chat.chat))
app.command()(may_run_code(ask.score))
app.command()(may_run_code(probe.trace))
app.command("eval")(may_run_code(ask.evaluate))
app.command()(ask.predict)
app.command()(may_run_code(ask.results))
app.command()(may_run_code(ask.neighbours))
app.command()(train.runs)
app.command()(may_run_code(probe.data))
app.command()(may_run_code(probe.lr_find))
app.command()(may_run_code(probe.overfit))
app.command()(may_run_code(sweep.sweep))
app.command()(may_run_code(share.report))
app.command()(may_run_code(share.export))
app.command()(course.lessons)
app.command()(course.hand_in)
app.command()(course.check)


@app.callback(invoke_without_command=True)
def playground(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    ascii_only: browse.Ascii = False,
) -> None:
    """Train small language models in the terminal. With no command, the playground opens."""
    if version:
        from importlib import metadata

        to_stdout(f"nplm-tui {metadata.version('nplm-tui')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        browse.open_playground(ascii_only=ascii_only)


def execute(arguments: list[str]) -> int:
    """Run a command, and return its exit status."""
    NOTES.clear()
    try:
        with safe_child_imports():
            app(arguments, prog_name="nplm-tui")
    except SystemExit as ending:
        if ending.code == BAD_INPUT:  # typer has already printed what is wrong with the arguments.
            _print_if_json(arguments, {"error": "Bad arguments."})
        return int(ending.code or 0)
    except Exception as error:
        from tui_app.cli.watch import InterruptedJobError

        if isinstance(error, InterruptedJobError):
            _print_if_json(arguments, {"status": "stopped"})
            return error.exit_status
        if (message := explain(error)) is None:
            raise
        message = " ".join([message, *getattr(error, "__notes__", ())])
        to_stderr(f"Error: {message}")
        _print_if_json(arguments, {"error": message})
        return BAD_INPUT
    return 0


def _print_if_json(arguments: list[str], result: dict[str, str]) -> None:
    """With --json, print this object in place of the result that the command did not produce."""
    if "--json" in arguments:
        NOTES.clear()
        print_json(result)


@with_large_stack_frame
def main() -> None:
    # Importing torch makes a million long-lived objects, so frequent garbage collection would waste time.
    gc.set_threshold(100_000, 50, 100)
    keep_freed_memory()
    guard_streams()
    with on_stop_signals(exit_at_once):  # A command with work to save installs its own handler.
        stop_when_window_closes()
        status = execute(sys.argv[1:])
    gc.freeze()  # The garbage collection at exit then skips the objects that exist now.
    sys.exit(status)
