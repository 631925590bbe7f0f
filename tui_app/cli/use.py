"""eval and runs: using what has been trained."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tui_app.cli.options import CheckpointChoice, Json, Run, loaded_run
from tui_app.text import duration, figure


def evaluate(
    run: Run,
    split: Annotated[Literal["train", "val", "test"], typer.Option(help="Scoring test is recorded.")] = "val",
    checkpoint: CheckpointChoice = "auto",
    json: Json = False,
) -> None:
    """Score a whole split.

    \b
    Example: nplm-tui eval runs/mlp-1 --split test
    """
    from tui_app.cli.output import print_json, to_stderr, to_stdout
    from tui_app.cli.watch import watch

    loaded = loaded_run(run, checkpoint)
    scored = watch(loaded.score(split))
    if split == "test" and scored.test_scores > 1:
        to_stderr(
            f"Test has now been scored {scored.test_scores} times. Choose settings on validation instead."
        )
    if json:
        return print_json(
            {"split": split, "step": scored.step, "test_scores": scored.test_scores} | scored.metrics
        )
    metrics = "  ".join(f"{name} {figure(value, 4)}" for name, value in scored.metrics.items())
    to_stdout(f"{split} at step {scored.step:,}: {metrics}")


def runs(
    folder: Annotated[Path, typer.Argument(help="Where to look.")] = Path("runs"), json: Json = False
) -> None:
    """List runs, newest first.

    \b
    Example: nplm-tui runs
    """
    from engine.errors import UserError, explain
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
    status = run["status"] + (f", {duration(run['seconds_left'])} left" if run["seconds_left"] else "")
    return str(run["run_dir"]), status, step, Path(run["model"]).name, data, figure(run["val_loss"])
