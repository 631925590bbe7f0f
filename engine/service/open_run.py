"""The playground's open run: its folder, its training session, and the model to sample from or inspect."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.errors import UserError
from engine.events import Notice, Unsaved
from engine.experiment.loaded import LiveRun, LoadedRun, base_chat_model, untuned_chat_model
from engine.experiment.opening import open_session
from engine.experiment.request import discarded_on_failure
from engine.experiment.session import Session
from engine.job import Job
from engine.runs.choice import Choice, choose_checkpoint
from engine.runs.continuing import fork
from engine.runs.folder import RunFolder, StopRequestedError, Which, reserve_folder
from engine.runs.lock import RunLostError
from engine.sampling.conversation import chat_model
from engine.sampling.generate import Sampler
from engine.service.replies import RunState

PACED_BURSTS_PER_SECOND = 20  # A run is "paced" when the user limits its steps per second.


class OpenRun:
    def __init__(self, runs_root: Path) -> None:
        self.runs_root = runs_root
        self.is_opening = False
        self._steps_per_second: float | None = None
        self._checkpoint_choice: Choice = "auto"
        self._run: RunFolder | None = None
        self._session: Session | None = None  # It is set while this process holds the run's lock.
        self._goal: float | None = None  # the step to train up to; None while paused
        self._training: Job[None] | None = None
        self._due = 0.0  # when a paced run takes its next steps
        self._loaded: tuple[object, LoadedRun] | None = None  # cached, as each keystroke needs the model
        self._base: tuple[str, Sampler] | None = None  # the model before fine-tuning, which is slow to load

    @property
    def state(self) -> RunState:
        run, session = self._run, self._session
        vocab_size = len(session.task.tokenizer) if session else 0
        return RunState(run.path if run else None, self._goal == math.inf, bool(session), vocab_size)

    def start(self, config: Config, name: str, paused: bool) -> Job[None]:
        yield from self.open(None)
        run = RunFolder.create(config, reserve_folder(name, self.runs_root))
        with discarded_on_failure(run):
            yield from self._session_for(run)
        if not paused:
            yield from self.train(None)

    def open(self, path: Path | None) -> Job[None]:
        self._run = self._loaded = self._base = None
        self.close()
        self._run = RunFolder.open(path) if path else None
        yield from ()

    def fork(self, which: Which) -> Job[None]:
        run = self._require_run()
        yield from self.pause()
        yield from self.open(fork(run, which, root=self.runs_root).path)

    def train(self, steps: int | None) -> Job[None]:
        session = yield from self._session_for(self._require_run())
        session.run.stop_file.unlink(missing_ok=True)  # Ignore a stop request made while it was paused.
        # If single steps are requested faster than they are taken, the requests add up.
        promised = self._goal if self._goal is not None and self._goal < math.inf else session.step
        self._goal = math.inf if steps is None else promised + steps
        self._training, self._due = None, 0.0

    def adjust(self, values: Mapping[str, Any]) -> Job[None]:
        session = yield from self._session_for(self._require_run())
        self._training = None
        if notice := session.adjust(values):
            yield notice

    def pause(self) -> Job[None]:
        self._goal = self._training = None
        if self._session:
            self._session.pause()
            yield from self._session.locate()

    def close(self) -> None:
        self._goal = self._training = self._loaded = None
        try:
            if self._session:
                self._session.close()
        finally:
            self._session = None  # This comes last, because quitting waits until the session is gone.

    def prefer(self, steps_per_second: float | None, checkpoint: Choice) -> None:
        self._steps_per_second, self._checkpoint_choice = steps_per_second, checkpoint
        self._training, self._due = None, 0.0

    def loaded(self) -> Job[LoadedRun]:
        """Return the model that is training in memory, or the checkpoint that the user prefers."""
        run, session, choice = self._require_run(), self._session, self._checkpoint_choice
        which, earlier = choose_checkpoint(run, "latest" if choice == "auto" and self._goal else choice)
        path = run.checkpoint_file(which)
        live = session if which == "latest" and session and session.usable else None
        source = live or (path, path.exists() and path.stat().st_mtime_ns)
        if self._loaded is None or self._loaded[0] != source:
            self._loaded = source, LiveRun(live) if live else LoadedRun(run, which)
        loaded = self._loaded[1]
        if earlier:
            yield earlier
        return loaded

    def chat_models(self, with_base: bool, untuned: str) -> Job[list[Sampler]]:
        """Return the run's model and, if asked, its pretrained base; or only the model named `untuned`."""
        loaded = None if untuned else (yield from self.loaded())
        chat_models = [chat_model(loaded.sampler, "This model")] if loaded else []
        if untuned or with_base:
            if self._base is None or self._base[0] != untuned:
                loading = base_chat_model(loaded) if loaded else untuned_chat_model(untuned)
                self._base = untuned, (yield from loading)
            chat_models.append(self._base[1])
        return chat_models

    def idle_seconds(self) -> float | None:
        """Return the time until the next training step is due, or None while the run is paused."""
        return None if self._goal is None else max(0.0, self._due - time.monotonic())

    def train_a_little(self) -> Job[None]:
        session, goal = self._session, self._goal
        if session is None or goal is None or (self._training is None and self.idle_seconds()):
            return
        if self._training is None:
            if pace := self._steps_per_second:
                steps = max(1, round(pace / PACED_BURSTS_PER_SECOND))
                goal = min(goal, session.step + steps)
                self._due = time.monotonic() + steps / pace
            self._training = (event for event in session.train(goal) if not isinstance(event, Unsaved))
        try:
            event = next(self._training, None)
        except RunLostError:
            self.close()  # This saves the steps in another folder, and raises an error that names it.
            raise
        except StopRequestedError as stopped:
            self.close()
            yield Notice(f"{stopped} Space continues it.")
            return
        except Exception:
            # Memory or disk has run out. Save what can be saved; the run reopens from its checkpoint.
            with suppress(Exception):
                self.close()
            raise
        if event:
            yield event
        elif session.status.status in ("finished", "diverged"):
            self.close()
        elif session.step >= (self._goal or 0):
            yield from self.pause()
        else:
            self._training = None

    def _require_run(self) -> RunFolder:
        if self._run is None:
            raise UserError("There is no run yet. Press space to train one.")
        return self._run

    def _session_for(self, run: RunFolder) -> Job[Session]:
        if self._session and not self._session.usable:
            self.close()
        if self._session is None:
            self.is_opening = True
            try:
                self._session = yield from open_session(run)
            finally:
                self.is_opening = False
            self._run = run
        return self._session
