"""The menus that are opened by the keys that work in every pane."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from engine.config import Config, DataSettings
from engine.config.files import catalogue
from engine.config.places import BUILT_IN
from engine.config.root import ABOUT_TOKENS
from engine.course.judging import changed_settings
from engine.course.lessons import Lesson
from engine.runs.choice import best_step
from engine.runs.folder import RunFolder
from engine.runs.lock import request_stop
from engine.runs.status import Headline
from tui_app.playground.dialogs import Browser, Choice, Menu
from tui_app.playground.experiments import Experiment, from_lesson, from_preset
from tui_app.playground.keys import LISTED, key_name
from tui_app.playground.kinds import DATA_KINDS
from tui_app.playground.values import shown
from tui_app.playground.workspace import Workspace

Load = Callable[[Experiment], None]


def experiment_choices(lessons: Sequence[Lesson], load: Load) -> list[Choice]:
    def load_lesson(lesson: Lesson) -> None:
        load(from_lesson(lesson))

    def load_preset(name: str) -> None:
        load(from_preset(BUILT_IN + name))

    choices = []
    for preset in catalogue():
        about = f"(downloads) {preset.description}" if preset.needs_download else preset.description
        open_it = partial(load_preset, preset.name)
        choices.append(Choice(preset.name, about, open_it, preset.purpose, preset.time))
    for number, lesson in enumerate(lessons, 1):
        choices.append(Choice(f"lesson {number}", lesson.title, partial(load_lesson, lesson), "Lessons"))
    return choices


def experiments_menu(lessons: Sequence[Lesson], load: Load) -> Menu:
    choices = experiment_choices(lessons, load)
    return Browser("Open a preset or a lesson", choices, "Times are rough, for two CPU cores.")


def palette(press: Callable[[str], None], lessons: Sequence[Lesson], load: Load) -> Menu:
    """Return the command palette, which lists every global key, preset and lesson."""
    commands = [Choice(key_name(k), k.description, partial(press, k.key.partition(",")[0])) for k in LISTED]
    return Menu("Commands", commands + experiment_choices(lessons, load))


def kind_menu(path: Path, config: Config, use: Load, fit: Callable[[Path], None]) -> Menu:
    """Ask what a file holds. Every choice but "fit" keeps the model, tokenizer and training settings."""

    def choose(kind: str) -> None:
        values = {f"data.{name}": value for name, value in DataSettings().model_dump().items()}
        values |= {key: config.get(key) for key in ABOUT_TOKENS}
        values |= {"data.source": str(path.resolve()), "data.kind": kind, "changes": []}
        if kind != config.data.kind:
            values |= DATA_KINDS[config.data.kind].reset_for_other_kinds
        use(Experiment(path.resolve().stem, config.with_values(values)))

    kinds = ["labelled", "lines", "text", "pairs"] if config.finetune else ["lines", "text", "pairs"]
    choices = [Choice("fit", "work it out, and find a model in a minute", partial(fit, path.resolve()))]
    choices += [Choice(kind, DATA_KINDS[kind].description, partial(choose, kind)) for kind in kinds]
    about = "Every choice but fit keeps the current settings. If a run is open, you can train it further."
    return Menu(f"What is in {path.resolve().name}?", choices, about)


def start_menu(fresh: Experiment, run: RunFolder, load: Load) -> Menu:
    """Ask whether new data should train a new model or fine-tune the open run."""
    values: dict[str, Any] = {"finetune.base": str(run.path.resolve())}
    trained = run.config()
    if trained.data.kind == fresh.config.data.kind:
        # With another split, the model might be validated on examples that it was trained on.
        values |= {key: trained.get(key) for key in ("data.split", "data.fractions")}
    further = replace(fresh, config=fresh.config.with_values(values))
    choices = [
        Choice("a new model", "the same settings, with nothing learned yet", partial(load, fresh)),
        Choice("fine-tune this one", f"start from the weights of {run.path.name}", partial(load, further)),
    ]
    return Menu(f"Which model should learn {fresh.name}?", choices, f"Either way, {run.path} is kept.")


def checkpoint_menu(workspace: Workspace) -> Menu:
    history = workspace.require_run()
    best, now = best_step(history.run) or 0, workspace.preferences.checkpoint
    meanings = {
        "auto": "the latest, unless the best is clearly better",
        "latest": f"step {workspace.step:,}, where the run is now",
        "best": f"step {best:,}, {_where_it_was_best(history.status.headline)}",
    }
    choices = [
        Choice(name, text, partial(workspace.prefer, checkpoint=name)) for name, text in meanings.items()
    ]
    return Menu("Sample, score and inspect which checkpoint?", choices, f"It is now {now}.")


def restart_menu(workspace: Workspace) -> Menu | None:
    """Ask which settings a restart should use. Return None if there is only one answer.

    There are two if the settings were changed during the run, or if a lesson reopened the learner's own run.
    """
    history, experiment = workspace.history, workspace.experiment
    if history is None:
        return None
    if experiment.lesson and experiment.run_dir and changed_settings(experiment.config, workspace.config):
        first_name, first = "as in the lesson", experiment.config
    elif history.config.changes:
        first_name, first = "as it began", history.config.with_values({"changes": []})
    else:
        return None

    def choice(name: str, config: Config, other: Config) -> Choice:
        values = ", ".join(f"{key} = {shown(config, key)}" for key in other.differences(config))
        return Choice(name, values, partial(workspace.start, config))

    choices = [choice(first_name, first, workspace.config), choice("as it is now", workspace.config, first)]
    return Menu("Start again with which settings?", choices, "This run is kept.")


def _where_it_was_best(headline: Headline) -> str:
    return f"where validation {headline.metric} was {'highest' if headline.higher_is_better else 'lowest'}"


def fork_menu(workspace: Workspace) -> Menu:
    headline = workspace.require_run().status.headline
    choices = [
        Choice("latest", "where the run is now", partial(workspace.fork, "latest")),
        Choice("best", _where_it_was_best(headline), partial(workspace.fork, "best")),
    ]
    return Menu("Fork a new run from which checkpoint?", choices)


def stop_menu(workspace: Workspace) -> Menu:
    run = workspace.require_run().run

    def stop() -> None:
        request_stop(run)
        workspace.notify("Asked it to save and stop. Space then continues it here.")

    choices = [Choice("stop it", "it saves first", stop), Choice("leave it", "go on watching", lambda: None)]
    about = "Stopping it also ends any queue of runs that it belongs to."
    return Menu(f"Another process is training {run.path.name}", choices, about)


def scoring_menu(run: RunFolder, score: Callable[[], None]) -> Menu:
    choices = [
        Choice("yes", "score it, and record that in the run", score),
        Choice("no", "not yet", lambda: None),
    ]
    about = (
        "Choose settings by the validation score. Each look at the test split makes it a less fair test. "
        f"Times scored so far: {run.test_score_count()}."
    )
    return Menu("Score the test split?", choices, about)
