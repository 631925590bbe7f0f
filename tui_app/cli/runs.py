"""runs and stop: looking after what is training."""

from pathlib import Path
from typing import Annotated, Any

import typer

from engine.errors import UserError, explain
from engine.text import shell_quoted
from tui_app.cli.options import Json, Run
from tui_app.text import figure, status_words


def runs(
    folder: Annotated[Path, typer.Argument(help="Where to look.")] = Path("runs"), json: Json = False
) -> None:
    """List runs, newest first.

    \b
    Example: nplm-tui runs
    """
    from engine.runs.folder import find_runs
    from engine.runs.log import live_status, seconds_left
    from tui_app.cli.output import print_json, print_table, to_stderr, to_stdout

    listed: list[dict[str, Any]] = []
    for run in find_runs(folder):
        try:
            status, config, test_scores = live_status(run), run.config(), run.test_scores()
        except (UserError, OSError) as error:
            to_stderr(f"Skipped: {explain(error)}")
            continue
        what = {"model": config.model.type, "data": config.data.source, "yardstick": status.yardstick}
        left = {"seconds_left": seconds_left(run, status)}
        listed.append({"run_dir": run.path, "test_scores": test_scores} | what | status.result() | left)
    if json:
        return print_json({"runs": listed})
    if not listed:
        return to_stdout(f"No runs in {folder} yet. To make one: nplm-tui run mlp")
    print_table(("run", "status", "step", "model", "data", "val loss"), map(_cells, listed))


def _cells(run: dict[str, Any]) -> tuple[str, ...]:
    step, data = f"{run['step']:,}", Path(run["data"]).name
    status = status_words(run["status"], run["step"], run["seconds_left"])
    return str(run["run_dir"]), status, step, Path(run["model"]).name, data, figure(run["val_loss"])


def stop(run: Run, json: Json = False) -> None:
    """Ask the process that trains a run to save and stop, and wait until it has.

    \b
    Example: nplm-tui stop runs/mlp-1
    """
    from engine.runs import stopping
    from engine.runs.folder import RunFolder, find_runs
    from tui_app.cli.output import print_json, to_stdout
    from tui_app.cli.summary import result_of
    from tui_app.cli.watch import watch
    from tui_app.leaving import resume_hint

    if not RunFolder(run).exists() and (inside := [each for each in find_runs(run) if each.is_locked()]):
        commands = "\n".join(f"  nplm-tui stop {shell_quoted(each.path)}" for each in inside)
        raise UserError(f"{run} is a folder of runs. These are training:\n{commands}")
    folder = RunFolder.open(run)
    has_stopped = watch(stopping.stop(folder))
    if json:
        return print_json(result_of(folder))
    status = folder.status()
    if not has_stopped:
        to_stdout(f"{run} is paused in a playground, or else still loading, and will then stop.")
    else:
        to_stdout(f"{run}: {status.status} at step {status.step:,}.")
        if status.status == "stopped":
            to_stdout(resume_hint(run))
