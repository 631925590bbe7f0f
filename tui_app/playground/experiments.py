"""What the playground can open: lessons, presets, TOML files and runs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os.path import expanduser
from pathlib import Path

from engine.config import Config
from engine.config.files import catalogue, find_preset, load_config, parse_assignments
from engine.config.places import BUILT_IN, built_in_preset
from engine.course.judging import changed_settings
from engine.course.lessons import Lesson, is_lesson, load_lesson, load_lessons
from engine.course.progress import ProgressFile
from engine.errors import UserError
from engine.experiment.request import requested_config
from engine.pretrained import is_hub_model
from engine.runs.folder import RunFolder, find_runs, is_export
from engine.sweeps.compare import stored_variants
from presets import toml_files


@dataclass(frozen=True)
class Experiment:
    """The settings that the playground has open, with the lesson or the run that they came from."""

    name: str
    config: Config
    description: str = ""
    lesson: Lesson | None = None
    run_dir: Path | None = None  # This existing run is opened, if there is one.
    runs_root: Path | None = None  # The runs in this folder are listed, and new ones go there.
    pane: str | None = None  # This pane is shown first.


def from_lesson(lesson: Lesson) -> Experiment:
    return Experiment(lesson.name, lesson.config(), lesson=lesson, run_dir=_run_to_reopen(lesson))


def from_preset(name: str) -> Experiment:
    path = find_preset(name)
    if is_lesson(path):
        return from_lesson(load_lesson(path))
    description = next(
        (preset.description for preset in catalogue() if preset.name == name.removeprefix(BUILT_IN)), ""
    )
    return Experiment(path.stem, load_config(name), description)


def from_run(path: Path) -> Experiment:
    config = RunFolder.open(path).config()
    name = path.resolve().name
    return Experiment(name.rstrip("0123456789").removesuffix("-") or name, config, run_dir=path)


def resolve(target: str | None, assignments: Sequence[str]) -> tuple[Experiment, list[Lesson]]:
    """Return the experiment to open first, and the lessons that the keys n and p step through."""
    path = None if target is None or built_in_preset(target, folders_too=True) else target
    if path and is_hub_model(path):  # A hub model opens in Chat, ready to be fine-tuned.
        experiment, lessons = resolve(f"{BUILT_IN}chat-lora", [f"finetune.base={target}", *assignments])
        return replace(experiment, description=f"{target}, ready to be tuned.", pane="chat"), lessons
    folder = Path(expanduser(path)) if path else None
    if folder and (RunFolder(folder).exists() or is_export(folder)):
        if assignments:
            raise UserError(f"--set does not apply to a run here. Press e, or use: nplm-tui resume {target}")
        return from_run(folder), load_lessons()
    if folder and folder.is_dir() and not toml_files(folder) and find_runs(folder):
        experiment = _with_assignments(_settings_for(folder), assignments)
        return replace(experiment, runs_root=folder, pane="runs"), load_lessons()
    if folder and folder.is_dir():
        lessons, target = load_lessons(folder.resolve()), None
    else:
        lessons = load_lessons()
    experiment = from_lesson(_where_left_off(lessons)) if target is None else from_preset(target)
    if experiment.lesson:  # The course's copy of the lesson also knows its chapter.
        same = (each for each in lessons if each.path == experiment.lesson.path)
        experiment = replace(experiment, lesson=next(same, experiment.lesson))
    return _with_assignments(experiment, assignments), lessons


def _settings_for(runs_root: Path) -> Experiment:
    """Return settings for a new run here: those of the sweep's first run, or else the mlp preset."""
    with suppress(UserError, OSError):  # The Runs pane reports a damaged run.
        if runs := [run for variant in stored_variants(runs_root) for run in variant.runs]:
            return Experiment(runs_root.resolve().name.partition("-sweep-")[0], runs[0].config())
    return from_preset(f"{BUILT_IN}mlp")


def _with_assignments(experiment: Experiment, assignments: Sequence[str]) -> Experiment:
    asked = parse_assignments(assignments)
    config = requested_config(experiment.config, asked)
    return replace(experiment, config=config, run_dir=None if asked else experiment.run_dir)


def _where_left_off(lessons: Sequence[Lesson]) -> Lesson:
    with suppress(UserError, OSError):  # The playground reports a damaged progress file after it starts.
        place = ProgressFile(lessons[0].path.parent).read().place
        return next((lesson for lesson in lessons if lesson.name == place), lessons[0])
    return lessons[0]


def _run_to_reopen(lesson: Lesson) -> Path | None:
    """Return an unfinished run of the lesson, or else the run that met its goal, or else the last attempt.

    A lesson without a goal reopens only an unfinished run that has the lesson's own settings.
    """
    if lesson.kind != "run":
        return None
    with suppress(UserError, OSError):
        record = ProgressFile(lesson.path.parent).read().of(lesson)
        runs = [RunFolder(Path(path)) for path in (record.winning_run, record.run) if path]
        own = lesson.config()
        runs = [
            run for run in runs if run.exists() and run.config().get("model.code") == own.get("model.code")
        ]
        stopped = [run for run in runs if run.status().status == "stopped"]
        if lesson.goal:
            return next((run.path for run in (*stopped, *runs)), None)
        return next((run.path for run in stopped if not changed_settings(own, run.config())), None)
    return None
