"""The playground's state: the settings, the open run and its status. The panes draw this state."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from engine import events
from engine.config import Config
from engine.config.own import OwnSettings
from engine.config.root import when_it_changes
from engine.config.train import learning_rate
from engine.errors import UserError, explain
from engine.runs.continuing import steps_in
from engine.runs.folder import RunFolder, Which
from engine.runs.history import RunHistory
from engine.service import commands
from engine.service.replies import Done, Failed, Reply, RunState
from engine.service.thread import Engine
from engine.user_code.consent import trust_if_named
from tui_app.playground.experiments import Experiment
from tui_app.playground.kinds import DATA_KINDS, DataKind
from tui_app.playground.requests import Requests
from tui_app.playground.views.lesson import LessonState

BANNER_SECONDS = 7
BRIEF_SECONDS = 0.3  # Work that ends sooner than this is never shown, because it would only flicker.


@dataclass(frozen=True)
class Banner:
    text: str
    is_error: bool
    until: float  # the `time.monotonic()` at which this message disappears


class Workspace:
    """The engine owns the run. This class holds the run's last known state, and unanswered commands."""

    def __init__(self, engine: Engine, runs_root: Path, experiment: Experiment) -> None:
        self.engine, self.runs_root = engine, runs_root
        self.requests = Requests(engine)
        self.experiment = experiment
        self.config = experiment.config  # The form shows these settings, and the next run gets them.
        self.typed_config: Config | None = None  # `config`, plus the value that is being typed
        self.history: RunHistory | None = None  # the open run's settings, status and logs
        self.previous: RunHistory | None = None  # The previous run stays on the chart.
        self.edited_code: dict[str, Any] = {}  # settings that give the next run the edited model file
        # This is a model whose code the user has not yet agreed to run, and whether to train it if they do.
        self.untrusted: tuple[OwnSettings, bool] | None = None
        self.progress: events.Progress | None = None
        self.banner: Banner | None = None
        self.lesson_state = LessonState()
        self.preferences = commands.Prefer()
        self.last_trained: Path | None = None  # the folder of the last run that this process trained
        self.run_state = RunState()
        self._unanswered: dict[int, commands.Steering] = {}  # by id; Steering means start, pause, etc.
        self._steering_ids: set[int] = set()
        self._switched_at = 0  # Replies with a lower id are about an earlier run.
        # This is what the engine is busy with, and the time at which it began.
        self._working: tuple[events.Working, float] | None = None
        self._shown_notes: set[str] = set()  # The engine repeats its notices, but each is shown once.

    @property
    def training(self) -> bool:
        """Whether this process is training, counting the commands that the engine has yet to answer."""
        asked = (command.leaves_it_training for command in reversed(self._unanswered.values()))
        return next((each for each in asked if each is not None), self.run_state.is_training)

    @property
    def state(self) -> str:
        """One of ready, starting, training, following (another process), paused, finished and diverged."""
        if self.history is None:
            return "starting" if self.training else "ready"
        if self.training:
            return "training"
        status = self.history.status.status
        is_steering = any(not isinstance(each, commands.Open) for each in self._unanswered.values())
        if status == "training" and not (self.run_state.is_writer or is_steering):
            return "following"
        return status if status in ("finished", "diverged") else "paused"

    @property
    def pace(self) -> float | None:
        return self.preferences.steps_per_second

    @property
    def step(self) -> int:
        return self.history.step if self.history else 0

    @property
    def activity(self) -> events.Working | None:
        """What the engine is busy with, once that has lasted long enough to show."""
        busy = self.training or self.requests.busy
        lasting = self._working and time.monotonic() > self._working[1] + BRIEF_SECONDS
        return self._working[0] if self._working and busy and lasting else None

    @property
    def data_kind(self) -> DataKind:
        return DATA_KINDS[self.config.data.kind]

    @property
    def lr(self) -> float:
        """The learning rate of the next step, after the schedule is applied."""
        return learning_rate(self.config.train, min(self.step, self.config.train.steps - 1))

    @property
    def next_config(self) -> Config:
        """The settings that a new run would get."""
        return self._with_edited_code(self.config)

    @property
    def next_code(self) -> str | None:
        """The `model.code` of `next_config`, found without building that config, which is slow."""
        code: str | None = self.edited_code.get("model.code", self.config.get("model.code"))
        return code

    def notify(self, text: str, *, is_error: bool = False, stays: bool = False) -> None:
        """Show a message for a few seconds. With `is_error` or `stays`, show it until the next key."""
        seconds = math.inf if is_error or stays else BANNER_SECONDS
        self.banner = Banner(text, is_error, time.monotonic() + seconds)

    def load(self, experiment: Experiment) -> None:
        history = RunHistory(RunFolder.open(experiment.run_dir)) if experiment.run_dir else None
        self.requests.forget(commands.Command)
        self.experiment, self.config = experiment, experiment.config
        lesson = experiment.lesson
        self.prefer(
            steps_per_second=lesson and lesson.pace, checkpoint=lesson.checkpoint if lesson else "auto"
        )
        self.look_at(history)
        self.previous, self.edited_code = None, {}

    def look_at(self, history: RunHistory | None) -> None:
        """Switch to this run, or to none. The engine saves the run that was open."""
        # Any command makes the engine import torch, which would delay the first frame.
        if history or self._has_run:
            self._steer(commands.Open(history.run.path if history else None))
        self._show_run(history)

    def prefer(self, **changes: Any) -> None:
        before, self.preferences = self.preferences, replace(self.preferences, **changes)
        if self.preferences.checkpoint != before.checkpoint:
            self.requests.forget(commands.Question)
        if self.preferences != before:
            self.engine.send(self.preferences)

    def start(self, config: Config | None = None, *, paused: bool = False) -> None:
        self._prepare_next_run(config or self.config)
        self._steer(commands.Start(self.config, self._run_name, paused))
        self._show_run(None)

    def set_aside(self, config: Config) -> None:
        """Close the open run and take these settings. The space key will start a run with them."""
        self._prepare_next_run(config)
        self.look_at(None)

    def take_edited_code(self, values: dict[str, Any]) -> None:
        """Keep the edited code for the next run. An open run keeps the code that it started with."""
        self.edited_code = values
        if not self._has_run:
            self._prepare_next_run(self.config)

    def pause(self) -> None:
        self._steer(commands.Pause())

    def toggle(self) -> None:
        if self.training:
            self.pause()
        elif self.state == "finished":
            self.notify("This run has finished. u trains it further; x starts again; n is the next lesson.")
        else:
            self.train()

    def train(self, steps: int | None = None) -> None:
        self.require_control()
        if not self._has_run:
            self.start(paused=steps is not None)
            if steps is None:
                return
        self._steer(commands.Train(steps))

    def train_further(self, minutes: float | None = None) -> None:
        """Extend the run by half of its steps, or by as many steps as fit in `minutes`."""
        history = self.require_run()
        self.require_control()
        if not history.config.model.learns_by_gradient:
            raise UserError("Counting takes one step: there is nothing further to train.")
        more = steps_in(minutes, history.run, history.status) if minutes else self.config.train.steps // 2
        steps = self.config.train.steps + max(1, more)
        self.edit({"train.steps": steps})
        self.train()
        self.notify(f"Training on to step {steps:,}.")

    def fork(self, checkpoint: Which) -> None:
        original = self.require_run().run.path
        self._steer(commands.Fork(checkpoint))
        self.notify(
            f"Forked from the {checkpoint} checkpoint; {original} is kept. Change a setting, then space."
        )

    def needs_new_run(self, values: dict[str, Any]) -> bool:
        """Say whether changing these settings needs a new run."""
        keys = [key for key in values if not key.startswith("probe.")]
        if not keys or not self._has_run:
            return False
        if self.history is None or self.state == "following":
            return True
        if values.get("train.steps", self.step + 1) <= self.step:
            return True
        if self.state == "finished":
            return "train.steps" not in keys
        return any(when_it_changes(key) != "live" for key in keys)

    def edit(self, values: dict[str, Any]) -> None:
        """Change settings in the open run if that is safe, and otherwise for a new run."""
        values = {key: value for key, value in values.items() if value != self.config.get(key)}
        self.config = self.config.with_values(values)
        trust_if_named(values, self.config.model)
        if "model.type" in values:
            self.edited_code = {}
        if self.needs_new_run(values):
            kept = f"{self.history.run.path} is kept. " if self.history else ""
            if self.training:
                self.start()
                self.notify(f"{kept}A new run has started with this setting.")
            else:
                self.set_aside(self.config)
                self.notify(f"{kept}Space starts a new run with this setting.")
        elif self.history and (live := {k: v for k, v in values.items() if when_it_changes(k) == "live"}):
            self._steer(commands.Adjust(live))

    def require_run(self) -> RunHistory:
        if self.history is None:
            raise UserError("There is no run yet. Space starts one.")
        return self.history

    def poll(self) -> bool:
        """Read the engine's events and the run's files. Return whether there is anything new to draw."""
        drained = self.engine.drain()
        changed = bool(drained)
        self.requests.is_throttled = self.state in ("training", "following")
        if self.banner and time.monotonic() > self.banner.until:
            self.banner, changed = None, True
        try:
            for reply in drained:
                self._receive(reply)
            if self.previous and self.previous.status.status == "training":  # Its last save is still to come.
                with suppress(UserError, OSError):
                    self.previous.refresh()
            if self.history and self.history.refresh():
                changed = True
                if self.state == "following":
                    self._take_run_settings(self.history)
        except (UserError, OSError) as error:  # The run's folder was deleted, damaged or moved.
            if self.training:  # The engine is about to report what happened.
                return changed
            self.look_at(None)
            if not (self.banner and self.banner.is_error):
                self.notify(explain(error) or "", is_error=True)
            return True
        return changed

    @property
    def _has_run(self) -> bool:
        return bool(self.history) or any(isinstance(c, commands.Start) for c in self._unanswered.values())

    @property
    def _run_name(self) -> str:
        """The name for a new run. A user's model that replaces a preset's is named after its own file."""
        model = self.config.model
        if isinstance(model, OwnSettings) and not isinstance(self.experiment.config.model, OwnSettings):
            return model.file.stem
        return self.experiment.name

    def _with_edited_code(self, config: Config) -> Config:
        return config.with_values(self.edited_code) if self.edited_code else config

    def _prepare_next_run(self, config: Config) -> None:
        self.config, self.edited_code = self._with_edited_code(config), {}
        if self.history and self.history.step:
            self.previous = self.history

    def _steer(self, command: commands.Steering) -> None:
        number = self.engine.send(command)
        if isinstance(command, commands.Switching):
            self.run_state, self._unanswered, self._switched_at = RunState(), {}, number
            self._shown_notes.clear()
        self._unanswered[number] = command
        self._steering_ids.add(number)

    def _receive(self, reply: Reply) -> None:
        self.requests.receive(reply)
        about_the_run = reply.id in self._steering_ids and reply.id >= self._switched_at
        match reply.event:
            case events.Working() as working:
                self._working = (working, self._working[1] if self._working else time.monotonic())
            case Done():
                self._working = None
            case events.Progress() as progress if about_the_run:
                self._working, self.progress = None, progress
            case RunState() as state:
                self.last_trained = state.run_dir if state.is_writer else self.last_trained
                if about_the_run:
                    self._take_run_state(state, reply.id)
            case Failed(untrusted=OwnSettings() as model):
                # A pane repeats its request, so ask the user only once whether to run the model's code.
                if about_the_run or model.digest not in self._shown_notes:
                    self._shown_notes.add(model.digest)
                    self.untrusted = model, about_the_run
            # A pane shows the failures of its own requests.
            case Failed(message) if reply.id in self._steering_ids:
                self.notify(message, is_error=True)
            case events.RunMoved(run_dir):
                self.notify(f"The run was moved to {run_dir}, and goes on there.")
            case events.EarlierCheckpoint(text) if text not in self._shown_notes:
                self._shown_notes.add(text)
                self.notify(f"{text} y picks a checkpoint.")
            case events.Notice(text) if text not in self._shown_notes:
                self.notify(text)
            case events.DataNotes(notes) if new := [note for note in notes if note not in self._shown_notes]:
                self._shown_notes.update(new)
                self.notify(" ".join(new), stays=True)

    def _take_run_state(self, state: RunState, number: int) -> None:
        self.run_state = state
        self._unanswered = {later: command for later, command in self._unanswered.items() if later > number}
        if self.history and self.history.run.path == state.run_dir:
            self.history.refresh()
            self._take_run_settings(self.history)
        else:  # The run is new, forked or moved, or it could not be opened.
            self._show_run(RunHistory(RunFolder.open(state.run_dir)) if state.run_dir else None)

    def _show_run(self, history: RunHistory | None) -> None:
        self.requests.forget(commands.Question)
        self.history, self.progress = history, None
        if history:
            self._take_run_settings(history)

    def _take_run_settings(self, history: RunHistory) -> None:
        self.config = history.config.at(history.step).model_copy(update={"probe": self.config.probe})
        # Apply unanswered changes too, or a key such as + would start from an old value.
        for command in self._unanswered.values():
            if isinstance(command, commands.Adjust):
                self.config = self.config.with_values(command.values)

    def require_control(self) -> None:
        if self.state == "following":
            raise UserError("Another process is training this run. Space stops it; k forks a copy.")
