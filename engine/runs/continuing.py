"""Continues a run with changed settings, in its own folder (resume) or in a new one (fork)."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from engine.atomic import building, replacing
from engine.config import Config
from engine.config.places import with_paths
from engine.config.root import require_used, when_it_changes
from engine.errors import UserError, require_utf8_name
from engine.runs.checkpoint import Header, copy_checkpoint, read_header
from engine.runs.folder import RUNS, RunFolder, Which, reserve_folder
from engine.runs.log import RunLog, seconds_per_step
from engine.runs.same_data import relocatable, relocated
from engine.runs.status import RunStatus
from engine.text import significant


def fork(
    run: RunFolder,
    which: Which,
    to: Path | None = None,
    root: Path = RUNS,
    values: Mapping[str, Any] | None = None,
) -> RunFolder:
    """Create a run that continues from a checkpoint of `run`, with the settings in `values` applied."""
    target = RunFolder(to or reserve_folder(f"{run.path.name}-fork", root))
    require_utf8_name(target.path)
    target.require_no_run()
    try:
        with building(target.path) as partial:
            copy_run(run, which, RunFolder(partial), values or {}, target.path)
    except BaseException:
        if to is None:
            target.path.rmdir()
        raise
    return target


def copy_run(
    run: RunFolder, which: Which, copy: RunFolder, values: Mapping[str, Any], destination: Path | None = None
) -> None:
    """Copy a run as of one checkpoint. If the folder will be renamed, `destination` is its final path."""
    source = run.checkpoint_file(which)
    values = minutes_as_steps(run, read_header(source).status, values)
    header = copy_checkpoint(source, copy.checkpoint_file(), lambda header: _changed(header, values))
    status = header.status
    with suppress(UserError):  # A missing or damaged best checkpoint is not copied.
        if read_header(best := run.checkpoint_file("best")).status.step <= status.step:
            copy_checkpoint(best, copy.checkpoint_file("best"))
    logs = (run.steps_file, run.log_file, run.progress_file, run.test_scores_file)
    starting_files = run.starting_files()
    if "finetune.base" in values:  # Resuming will verify and copy the newly named pretrained model.
        starting_files = [run.seen_file]
    for file in (*logs, *starting_files):
        if file.exists():
            with replacing(copy.path / file.name) as partial:
                shutil.copyfile(file, partial)
    RunLog(copy, len(status.series)).rewind(status.step)
    places = {key: value for key, value in values.items() if key in relocatable(header.config)}
    copy.write_config(with_paths(relocated(header.config, run), places), destination)
    copy.write_status(status)


def _changed(header: Header, values: Mapping[str, Any]) -> Header:
    """Apply `values` to a header. New data paths are left out, since their contents are not yet verified."""
    step = header.status.step
    others = {key: value for key, value in values.items() if key not in relocatable(header.config)}
    config, live = continued(header.config, step, others)  # "Live" settings can change during a run.
    config = with_live_change(config, step, live)
    total = config.at(step).total_steps
    state = header.status.status if step >= total else "stopped"
    status = header.status.model_copy(update={"status": state, "total_steps": total})
    return header.model_copy(update={"config": config, "status": status})


def steps_in(minutes: float, run: RunFolder, status: RunStatus) -> int:
    """Return how many steps the run takes in `minutes`, at its recent speed."""
    if (pace := seconds_per_step(run, status)) is None:
        raise UserError("The run has taken no steps yet, so its pace is unknown. Give train.steps.")
    return steps_at(pace, minutes)


def steps_at(pace: float, minutes: float) -> int:
    """Return how many steps of `pace` seconds fit in `minutes`, rounded to two significant digits."""
    return max(1, int(significant(60 * minutes / pace, 2)))


def minutes_as_steps(run: RunFolder, status: RunStatus, values: Mapping[str, Any]) -> Mapping[str, Any]:
    """Replace train.minutes in `values` with the step that the run will reach after that much more time."""
    if not (minutes := values.get("train.minutes")):
        return values
    require_used(values, [run.config().with_values(values)])
    others = {key: value for key, value in values.items() if key != "train.minutes"}
    return others | {"train.steps": status.step + steps_in(minutes, run, status)}


def is_incidental(key: str, config: Config) -> bool:
    """Return whether a setting is incidental: it only says how the run executes or where its files are."""
    return when_it_changes(key) == "resume" or key in relocatable(config)


def continued(config: Config, step: int, values: Mapping[str, Any]) -> tuple[Config, dict[str, Any]]:
    """Apply the incidental `values`. Return that config and the other changes, which apply from `step` on."""
    current = config.at(step)
    asked = current.with_values(values)
    require_used(values, [asked])
    wanted = current.differences(asked)
    incidental = {key: value for key, value in wanted.items() if is_incidental(key, config)}
    live = {key: value for key, value in wanted.items() if key not in incidental}
    _require_live(live)
    return with_paths(config, incidental), live


def _require_live(values: Mapping[str, Any]) -> None:
    for key in values:
        if when_it_changes(key) != "live":
            what = "The model's code" if key == "model.version" else key
            raise UserError(f"{what} cannot change during a run. Start a new run with it.")


def with_live_change(config: Config, step: int, values: Mapping[str, Any]) -> Config:
    _require_live(values)
    if values.get("train.steps", step) < step:
        raise UserError(f"train.steps must be at least {step:,}: that many are done.")
    return config.changed(step, values) if values else config
