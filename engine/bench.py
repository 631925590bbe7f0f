"""The playground's open run, and how it is being trained."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from engine.config import Config
from engine.errors import UserError
from engine.events import Adjusted, RunState
from engine.runs.claim import RunLostError
from engine.runs.folder import RunFolder, Which, reserve_folder
from engine.runs.fork import fork
from engine.training.objective import Job
from engine.training.opening import open_session
from engine.training.session import Session, finish

PACED_BURSTS_PER_SECOND = 20


class Bench:
    def __init__(self, runs_root: Path) -> None:
        self.runs_root = runs_root
        self.run: RunFolder | None = None
        self.session: Session | None = None  # while this process is the run's writer
        self.opening = False
        self.pace: float | None = None
        self._goal: float | None = None  # the step to train up to; None while paused
        self._training: Job[None] | None = None
        self._due = 0.0

    @property
    def is_training(self) -> bool:
        return self._goal is not None

    def require_run(self) -> RunFolder:
        if self.run is None:
            raise UserError("There is no run yet. Press space to train one.")
        return self.run

    def start(self, config: Config, name: str, paused: bool) -> Job[None]:
        yield from self.open(None)
        run = RunFolder.create(config, reserve_folder(name, self.runs_root))
        try:
            yield from self._take(run)
        except BaseException:
            run.discard_if_unstarted()
            raise
        if not paused:
            yield from self.train(None)

    def open(self, path: Path | None) -> Job[None]:
        yield from self.close()
        self.run = None
        if path:
            run = RunFolder.open(path)
            state, self.run = RunState(path, run.status()), run
            yield state

    def fork(self, which: Which) -> Job[None]:
        run = self.require_run()
        yield from self.pause()
        copy = fork(run, which, root=self.runs_root)
        yield from self.open(copy.path)

    def train(self, steps: int | None) -> Job[None]:
        session = yield from self._take(self.require_run())
        # Single steps that are asked for faster than they are taken add up.
        promised = self._goal if self._goal is not None and self._goal < math.inf else session.step
        self._goal = math.inf if steps is None else promised + steps
        self._training, self._due = None, 0.0

    def adjust(self, values: Mapping[str, Any]) -> Job[None]:
        session = yield from self._take(self.require_run())
        self._training = None
        if notice := session.adjust(values):
            yield notice
        yield from session.locate()
        yield Adjusted()
        if self._goal is None:
            yield session.state()

    def pause(self) -> Job[None]:
        self._goal = self._training = None
        if self.session:
            self.session.pause()
            yield from self.session.locate()
            yield self.session.state()

    def close(self) -> Job[None]:
        """Saves the run and gives up its lock."""
        session, self.session = self.session, None
        self._goal = self._training = None
        if session:
            moves = []
            with suppress(RunLostError):
                moves = list(session.locate())
            session.close()
            yield from moves
            if session.run.exists():
                yield session.state()

    def idle_seconds(self) -> float | None:
        """How long until there is training to do. None: not until a command comes."""
        return None if self._goal is None else max(0.0, self._due - time.monotonic())

    def train_a_little(self) -> Job[None]:
        session, goal = self.session, self._goal
        if session is None or goal is None or (self._training is None and self.idle_seconds()):
            return
        if self._training is None:
            if self.pace:
                steps = max(1, round(self.pace / PACED_BURSTS_PER_SECOND))
                goal, self._due = min(goal, session.step + steps), time.monotonic() + steps / self.pace
            self._training = session.train(goal)
        try:
            event = next(self._training, None)
        except Exception:
            # Out of memory or disk. What can still be saved is, and the run reopens from its checkpoint.
            try:
                finish(self.close())
            except RunLostError:
                raise  # which says where the steps were saved
            except Exception:
                pass
            if session.run.exists():  # the next run takes a deleted one's name
                yield RunState(session.run.path, session.run.status())
            raise
        if isinstance(event, RunState) and event.status.status in ("finished", "diverged"):
            yield from self.close()
        elif event:
            yield event
        elif session.step >= (self._goal or 0):
            yield from self.pause()
        else:
            self._training = None

    def set_pace(self, steps_per_second: float | None) -> None:
        self.pace, self._training, self._due = steps_per_second, None, 0.0

    def _take(self, run: RunFolder) -> Job[Session]:
        if self.session and not self.session.usable:
            yield from self.close()
        if self.session is None:
            self.opening = True
            try:
                self.session = yield from open_session(run)
            finally:
                self.opening = False
            self.run = run
            yield self.session.state()
        return self.session
