"""The commands that train and manage runs: run, resume, fork, runs and stop."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from engine.errors import UserError, explain
from engine.text import shell_quoted
from tui_app.cli.fit import run_fit
from tui_app.cli.options import (
    CheckpointChoice,
    Json,
    Out,
    Presets,
    Run,
    Set,
    chosen_checkpoint,
    preset_config,
    watch,
)
from tui_app.cli.output import print_json, print_table, score_column, to_stderr, to_stdout
from tui_app.leaving import resume_hint, set_options
from tui_app.text import status_words


def run(presets: Presets, out: Out = None, assignments: Set = None, json: Json = False) -> None:
    """Train a preset without the playground, or several in turn; or a lesson, such as lesson:bigram.

    \b
    Example: nplm-tui run mlp --set data.source=words.txt
    """
    from engine.config.files import find_preset
    from engine.course.lessons import is_lesson, load_lesson
    from engine.runs.folder import RunFolder, reserve_folder
    from tui_app.cli.headless import train

    if len(presets) > 1:
        return _run_in_turn(presets, out, assignments or [], json)
    [preset] = presets
    if is_lesson(path := find_preset(preset)):
        from tui_app.cli.lesson import run_lesson

        return run_lesson(load_lesson(path), out, assignments, json)

    def create() -> RunFolder:
        return RunFolder.create(preset_config(preset, assignments), out or reserve_folder(Path(preset).stem))

    train(create, [], json, is_new=True)


def _run_in_turn(presets: list[str], out: Path | None, assignments: list[str], json: bool) -> None:
    """Train several presets into folders under `out`. Check them all first, since a queue runs unattended."""
    from engine.config.files import SOURCE_KEYS, find_preset, parse_assignments
    from engine.course.lessons import is_lesson
    from engine.data.files.folders import is_missing
    from engine.experiment.request import requested_configs
    from engine.runs.folder import RUNS, RunFolder, reserve_folder
    from engine.user_code.consent import require_trust
    from tui_app.cli.headless import require_one_process, train_in_turn

    require_one_process()
    if lessons := [preset for preset in presets if is_lesson(find_preset(preset))]:
        raise UserError(f"{lessons[0]} is a lesson. Run it by itself.")
    configs = dict(zip(presets, requested_configs(presets, parse_assignments(assignments)), strict=True))
    if out and RunFolder(out).exists():
        raise UserError(f"{out} is a run. For several presets, --out names a folder to hold their runs.")
    for name, config in configs.items():
        require_trust(config.model)
        if missing := [config.get(key) for key in SOURCE_KEYS if is_missing(config.get(key))]:
            raise UserError(f"{name}: there is no {missing[0]}.")
    # Create every folder now, so that the whole queue can be listed and resumed.
    runs: list[RunFolder] = []
    with ExitStack() as on_failure:  # Leave no partial queue, which `resume` would take as complete.
        for name in presets:
            runs.append(RunFolder.create(configs[name], reserve_folder(Path(name).stem, out or RUNS)))
            on_failure.callback(runs[-1].discard_if_unstarted)
        on_failure.pop_all()
    train_in_turn(runs, [], json, are_new=True)


def resume(
    runs: Annotated[list[Path], typer.Argument(help="A run folder, several, or a folder that holds some.")],
    assignments: Set = None,
    json: Json = False,
) -> None:
    """Continue a run from its latest checkpoint, or several in turn.

    \b
    Example: nplm-tui resume runs/mlp-1 --set train.steps=5000
    """
    from engine.config.files import parse_assignments
    from engine.fit.record import point_fit_at
    from engine.runs.folder import RunFolder, runs_to_resume
    from tui_app.cli.headless import require_one_process, train, train_in_turn

    queue = runs_to_resume(runs)
    if [each.path for each in queue] != runs[:1]:
        require_one_process()
        if fits := [each.path for each in queue if each.unfinished_fit_file.exists()]:
            raise UserError(f"{fits[0]} is a fit that has not yet chosen its model. Resume it by itself.")
        return train_in_turn(queue, assignments or [], json, are_new=False)
    run = runs[0]
    if RunFolder(run).unfinished_fit_file.exists():
        if assignments:
            point_fit_at(RunFolder(run), parse_assignments(assignments))
        return run_fit(RunFolder(run), json)
    with _offering_new_data(run, assignments or []):
        train(lambda: RunFolder.open(run), assignments or [], json)


def fork(
    run: Run,
    checkpoint: CheckpointChoice = "latest",
    out: Out = None,
    assignments: Set = None,
    json: Json = False,
) -> None:
    """Continue from a run's checkpoint in a new folder, leaving the run as it is.

    \b
    Example: nplm-tui fork runs/mlp-1 --checkpoint best --set train.lr=0.001
    """
    from engine.config.files import parse_assignments
    from engine.runs.continuing import fork
    from engine.runs.folder import RunFolder
    from tui_app.cli.headless import train

    def create() -> RunFolder:
        original, values = RunFolder.open(run), parse_assignments(assignments or [])
        return fork(original, chosen_checkpoint(original, checkpoint), out, values=values)

    with _offering_new_data(run, assignments or []):
        train(create, [], json, is_new=True)


@contextmanager
def _offering_new_data(run: Path, assignments: list[str]) -> Iterator[None]:
    """A run cannot continue on other data. If --set asks for that, suggest a new run or fine-tuning."""
    from engine.config.places import as_a_path
    from engine.data.sources import DataChangedError
    from engine.runs.folder import RunFolder

    try:
        yield
    except DataChangedError as error:
        if not any(assignment.strip().startswith("data.source") for assignment in assignments):
            raise
        command = f"nplm-tui run {shell_quoted(RunFolder(run).config_file)}{set_options(assignments)}"
        offers = [str(error), f"For a new model on this data: {command}"]
        if RunFolder(run).config().uses("train.lr"):
            base = shell_quoted(f"finetune.base={as_a_path(run)}")
            offers.append(f"To train this one further on it: {command} --set {base}")
        raise UserError("\n".join(offers)) from None


def runs(
    folder: Annotated[Path, typer.Argument(help="Where to look.")] = Path("runs"), json: Json = False
) -> None:
    """List runs, newest first.

    \b
    Example: nplm-tui runs
    """
    from engine.runs.folder import find_runs
    from engine.runs.log import live_status, seconds_left

    listed: list[dict[str, Any]] = []
    statuses = []
    for run in find_runs(folder):
        try:
            status, config, test_scores = live_status(run), run.config(), run.test_score_count()
        except (UserError, OSError) as error:
            to_stderr(f"Skipped: {explain(error)}")
            continue
        what = {"model": config.model.type, "data": config.data.source, "yardstick": status.yardstick}
        left = {"seconds_left": seconds_left(run, status)}
        listed.append({"run_dir": run.path, "test_scores": test_scores} | what | status.result() | left)
        statuses.append(status)
    if json:
        return print_json({"runs": listed})
    if not listed:
        return to_stdout(f"No runs in {folder} yet. To make one: nplm-tui run mlp")
    metric, scores = score_column(statuses)
    rows = ((*_table_row(run), score) for run, score in zip(listed, scores, strict=True))
    print_table(("run", "status", "step", "model", "data", f"val {metric}"), rows)


def _table_row(run: dict[str, Any]) -> tuple[str, ...]:
    step, data = f"{run['step']:,}", Path(run["data"]).name
    status = status_words(run["status"], run["step"], run["seconds_left"])
    return str(run["run_dir"]), status, step, Path(run["model"]).name, data


def stop(run: Run, json: Json = False) -> None:
    """Ask the process that trains a run to save and stop, and wait until it has.

    \b
    Example: nplm-tui stop runs/mlp-1
    """
    from engine.runs import lock
    from engine.runs.folder import RunFolder, find_runs
    from tui_app.cli.headless import result_of

    if not RunFolder(run).exists() and (inside := [each for each in find_runs(run) if each.is_locked()]):
        commands = "\n".join(f"  nplm-tui stop {shell_quoted(each.path)}" for each in inside)
        raise UserError(f"{run} is a folder of runs. These are training:\n{commands}")
    folder = RunFolder.open(run)
    has_stopped = watch(lock.stop(folder))
    if json:
        return print_json(result_of(folder))
    status = folder.status()
    if not has_stopped:
        to_stdout(f"{run} is paused in a playground, or else still loading. It will stop when it can.")
    else:
        to_stdout(f"{run}: {status.status} at step {status.step:,}.")
        if status.status == "stopped":
            to_stdout(resume_hint(run))
