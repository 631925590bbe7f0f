"""What the playground is looking at: the settings, the open run and its state. Panes only draw this."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine import commands, events
from engine.config import Config
from engine.config.root import SETTINGS
from engine.errors import UserError, explain
from engine.lessons import Lesson
from engine.runs.choice import Choice
from engine.runs.folder import RunFolder, Which
from engine.runs.history import RunHistory
from engine.training.schedules import learning_rate
from engine.worker import Engine
from tui_app.playground.jobs import COMMAND_FOR, Jobs, is_final

NOTICE_SECONDS = 7
BRIEF_SECONDS = 0.3


@dataclass(frozen=True)
class Experiment:
    name: str
    config: Config
    description: str = ""
    lesson: Lesson | None = None
    run_dir: Path | None = None  # a run to open


@dataclass(frozen=True)
class Notice:
    text: str
    is_error: bool
    until: float


class Session:
    def __init__(self, engine: Engine, runs_root: Path, experiment: Experiment) -> None:
        self.engine, self.runs_root = engine, runs_root
        self.jobs = Jobs(engine.send)
        self.experiment = experiment
        self.config = experiment.config  # what the form shows, and the next run gets
        self.history: RunHistory | None = None
        self.progress: events.Progress | None = None
        self.notice: Notice | None = None
        self.pace: float | None = None
        self.checkpoint: Choice = "auto"
        self.trained: list[Path] = []
        self._working: tuple[events.Working, float] | None = None  # and since when
        self._seen: set[Path] = set()
        self._notes_seen: set[str] = set()
        self._adjusting: list[dict[str, Any]] = []  # sent to the engine, which has yet to answer
        self._wants_new_run = False
        self._wants_training = False
        self._ended = False  # the engine's latest word was "finished" or "diverged"
        self._steered = False  # so that whoever writes the run is this process

    @property
    def training(self) -> bool:
        """By this process."""
        return self._wants_training and not self._ended

    @property
    def state(self) -> str:
        """ready, starting, training, following, paused, finished or diverged."""
        if self.history is None:
            return "starting" if self.training else "ready"
        if self.training:
            return "training"
        status = self.history.status.status
        if status == "training" and (self._ended or not self._steered):
            return "following"
        return status if status in ("finished", "diverged") else "paused"

    @property
    def step(self) -> int:
        return self.history.step if self.history else 0

    @property
    def activity(self) -> events.Working | None:
        """What the engine is busy with, unless that is so brief that it would only flicker."""
        busy = self.training or self.jobs.busy
        lasting = self._working and time.monotonic() > self._working[1] + BRIEF_SECONDS
        return self._working[0] if self._working and busy and lasting else None

    @property
    def is_labelling(self) -> bool:
        return self.config.data.kind == "labelled"

    @property
    def rate(self) -> float:
        """The learning rate of the next step, schedule and all."""
        return learning_rate(self.config.train, min(self.step, self.config.train.steps - 1))

    def say(self, text: str, *, is_error: bool = False) -> None:
        """An error stays until the next key."""
        self.notice = Notice(text, is_error, float("inf") if is_error else time.monotonic() + NOTICE_SECONDS)

    def load(self, experiment: Experiment) -> None:
        history = RunHistory(RunFolder.open(experiment.run_dir)) if experiment.run_dir else None
        self.jobs.forget(*COMMAND_FOR.values())
        self.experiment, self.config = experiment, experiment.config
        self.set_pace(experiment.lesson.pace if experiment.lesson else None)
        self.use_checkpoint(experiment.lesson.checkpoint if experiment.lesson else "auto")
        self.look_at(history)

    def look_at(self, history: RunHistory | None) -> None:
        """Leave the open run, which the engine saves, for this one."""
        # Any command has the engine import torch, which would hold up the first frame.
        if history or self.history or self._wants_new_run:
            self.engine.send(commands.Open(history.run.path if history else None))
        self._leave_run()
        self._wants_new_run = False
        if history:
            self._adopt(history)

    def set_pace(self, steps_per_second: float | None) -> None:
        if self.pace != steps_per_second:
            self.pace = steps_per_second
            self.engine.send(commands.Pace(steps_per_second))

    def use_checkpoint(self, choice: Choice) -> None:
        if self.checkpoint != choice:
            self.checkpoint = choice
            self.jobs.forget(*commands.ABOUT_THE_OPEN_RUN)
            self.engine.send(commands.UseCheckpoint(choice))

    def start(self, config: Config | None = None, *, paused: bool = False) -> None:
        self._leave_run()
        self._seen = {path for path in self._seen if path.exists()}  # a deleted run's name is used again
        self.config, self._notes_seen = config or self.config, set()
        self._wants_new_run, self._wants_training, self._steered = True, not paused, True
        self.engine.send(commands.Start(self.config, self.experiment.name, paused))

    def pause(self) -> None:
        self._wants_training = False
        self.engine.send(commands.Pause())

    def toggle(self) -> None:
        if self.training:
            self.pause()
        elif self.state == "finished":
            self.say("This run has finished. u trains it further; x starts again; n is the next lesson.")
        else:
            self.train()

    def train(self, steps: int | None = None) -> None:
        self._require_control()
        if self.history is None and not self._wants_new_run:
            self.start(paused=steps is not None)
            if steps is None:
                return
        self._wants_training, self._steered, self._ended = steps is None, True, False
        self.engine.send(commands.Train(steps))

    def train_further(self) -> None:
        """By half as many steps again."""
        history = self.require_run()
        self._require_control()
        if history.config.model.type == "bigram":
            raise UserError("Counting takes one step: there is nothing further to train.")
        steps = self.config.train.steps + max(1, self.config.train.steps // 2)
        self.edit({"train.steps": steps})
        self.train()
        self.say(f"Training on to step {steps:,}.")

    def fork(self, checkpoint: Which) -> None:
        original = self.require_run().run.path
        self._wants_new_run = True
        self.engine.send(commands.Fork(checkpoint))
        self.say(
            f"Forked from the {checkpoint} checkpoint; {original} is kept. Change a setting, then space."
        )

    def needs_new_run(self, values: dict[str, Any]) -> bool:
        """Whether `edit` would leave the open run."""
        keys = [key for key in values if not key.startswith("probe.")]
        if not keys or (self.history is None and not self._wants_new_run):
            return False
        if self.history is None or self.state == "following":
            return True
        if values.get("train.steps", self.step + 1) <= self.step:
            return True
        if self.state == "finished":
            return "train.steps" not in keys
        return any(SETTINGS[key].when != "live" for key in keys)

    def edit(self, values: dict[str, Any]) -> None:
        """Change settings: in the open run where that is safe, otherwise for a new one."""
        values = {key: value for key, value in values.items() if value != self.config.get(key)}
        self.config = self.config.with_values(values)
        if self.needs_new_run(values):
            kept = f"{self.history.run.path} is kept. " if self.history else ""
            if self.training:
                self.start()
                self.say(f"{kept}A new run has started with this setting.")
            else:
                self.look_at(None)
                self.say(f"{kept}Space starts a new run with this setting.")
        elif self.history and (live := {k: v for k, v in values.items() if SETTINGS[k].when == "live"}):
            self._wants_training = self.training
            self._adjusting.append(live)
            self.engine.send(commands.Adjust(live))

    def require_run(self) -> RunHistory:
        if self.history is None:
            raise UserError("There is no run yet. Space starts one.")
        return self.history

    def poll(self) -> bool:
        """Take in the engine's events and the run's files, and say whether there is anything new to draw."""
        drained = self.engine.drain()
        changed = bool(drained)
        if self.notice and time.monotonic() > self.notice.until:
            self.notice, changed = None, True
        try:
            for event in drained:
                self._receive(event)
            if self.history and self.history.refresh():
                changed = True
                if self.state == "following":
                    self._take_run_settings(self.history)
        except (UserError, OSError) as error:  # the folder was deleted or damaged under us
            if self.training:  # or moved: the engine is about to say which
                return changed
            self.look_at(None)
            if not (self.notice and self.notice.is_error):
                self.say(explain(error) or "", is_error=True)
            return True
        return changed

    def _receive(self, event: events.Event) -> None:
        if isinstance(event, events.Working):
            self._working = (event, self._working[1] if self._working else time.monotonic())
        elif isinstance(event, events.Progress) or is_final(event):
            self._working = None
        if self.jobs.receive(event):
            return
        if isinstance(event, events.Notice):
            self.say(event.text)
        elif isinstance(event, events.DataNotes):
            self._show_notes(event.notes)
        elif isinstance(event, events.Adjusted):
            del self._adjusting[:1]
        elif isinstance(event, events.RunMoved):
            self._follow_move(event)
        elif isinstance(event, events.Failed):
            self._fail(event)
        elif isinstance(event, events.RunState):
            self._follow_state(event)
        elif isinstance(event, events.Progress) and self.history and event.run_dir == self.history.run.path:
            self.progress = event
            if event.run_dir not in self.trained:
                self.trained.append(event.run_dir)

    def _show_notes(self, notes: tuple[str, ...]) -> None:
        """Every probe reads the data again, so each note is shown once a run."""
        if new := [note for note in notes if note not in self._notes_seen]:
            self._notes_seen.update(new)
            self.notice = Notice(" ".join(new), False, float("inf"))

    def _follow_move(self, event: events.RunMoved) -> None:
        self._seen.add(event.run_dir)
        self.trained = [event.run_dir if path == event.moved_from else path for path in self.trained]
        if self.history and self.history.run.path == event.moved_from:
            self._adopt(RunHistory(RunFolder.open(event.run_dir)))
            self.say(f"The run was moved to {event.run_dir}, and goes on there.")

    def _fail(self, event: events.Failed) -> None:
        if event.command == "Adjust":
            del self._adjusting[:1]
        self.say(event.message, is_error=True)
        if self._wants_new_run and self.history is None and event.command not in ("Start", "Fork"):
            return  # it was about the run before
        if event.command in ("Start", "Train"):
            self._wants_training = self._steered = False
        if self.history:
            self._take_run_settings(self.history)
        else:
            self._wants_new_run = False

    def _follow_state(self, event: events.RunState) -> None:
        is_new = event.run_dir not in self._seen
        self._seen.add(event.run_dir)
        if is_new and self._wants_new_run:
            if self.history:  # a fork
                self._leave_run()
            self.trained.append(event.run_dir)
            self._adopt(RunHistory(RunFolder.open(event.run_dir)))
        elif self.history and event.run_dir == self.history.run.path:
            self.history.refresh()
            self._take_run_settings(self.history)
        else:
            return
        self._ended = event.status.status in ("finished", "diverged")

    def _adopt(self, history: RunHistory) -> None:
        self.history = history
        self._seen.add(history.run.path)
        self._take_run_settings(history)

    def _take_run_settings(self, history: RunHistory) -> None:
        self.config = history.config.at(history.step).model_copy(update={"probe": self.config.probe})
        for values in self._adjusting:  # or the next key would step from a value that is out of date
            self.config = self.config.with_values(values)

    def _leave_run(self) -> None:
        self.jobs.forget(*commands.ABOUT_THE_OPEN_RUN)
        self.history = self.progress = None
        self._adjusting = []
        self._wants_training = self._ended = self._steered = False

    def _require_control(self) -> None:
        if self.state == "following":
            raise UserError("Another process is training this run. k forks a copy that you can steer.")
