"""Training one run: the loop's steps, with logging, validation and checkpoints around them."""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import astuple
from typing import Any, TypeVar

import numpy as np
from filelock import BaseFileLock

from engine.config.root import SETTINGS
from engine.config.sampling import SamplingSettings
from engine.errors import UserError
from engine.events import Notice, Progress, RunState, Working
from engine.runs.checkpoint import Checkpoint, Header, read_header, save_checkpoint
from engine.runs.folder import RunFolder, Which
from engine.runs.log import RunLog
from engine.runs.status import RunStatus
from engine.sampling.generate import Speaker, generate
from engine.training.bursts import Bursts
from engine.training.objective import Job
from engine.training.schedules import learning_rate
from engine.training.setup import require_fit
from engine.training.trainer import Trainer
from engine.training.validation import next_validation, sample_tokens

Result = TypeVar("Result")
DIVERGED = 100  # times the loss of guessing
STOP_SCORING_SECONDS = 0.4


class DivergedError(Exception):
    def __init__(self, step: int) -> None:
        self.step = step


class Session:
    """Holds the run's lock until closed. Its jobs can be dropped at any yield, and started again."""

    def __init__(self, run: RunFolder, lock: BaseFileLock, trainer: Trainer, saved: RunStatus | None) -> None:
        self.run = run
        self.trainer = trainer
        self.objective = objective = trainer.objective
        self.config = objective.config
        self._lock = lock
        self._saved = saved or RunStatus(
            parameters=objective.parameter_count(),
            series=objective.series,
            baselines=objective.baselines(),
            yardstick=objective.yardstick(),
        )
        self._seconds = self._saved.train_seconds
        self._saved_at = time.monotonic()
        self._sound = True  # False once the weights in memory must not be saved
        self._bursts = Bursts()
        self._log = RunLog(run, len(objective.series))
        self._entry = next(reversed(self._log.rewind(self.step)), None)
        self._best_loss = math.inf
        with suppress(UserError):  # a missing or damaged best is simply replaced
            best = read_header(run.checkpoint_file("best")).sample_loss
            self._best_loss = math.inf if best is None else best
        self._follow_config()
        run.write_config(self.config)
        if saved is None:
            self._save("stopped")

    @property
    def step(self) -> int:
        return self.trainer.step

    @property
    def usable(self) -> bool:
        return self._sound

    def state(self) -> RunState:
        return RunState(self.run.path, self._saved)

    def speaker(self) -> Speaker:
        return Speaker(self.objective.model, self.objective.tokenizer, self.step)

    def train(self, until: float = math.inf) -> Job[None]:
        """To the end of the run, which it scores and saves, or only to step `until`."""
        if self._saved.status == "finished" and self.step >= self._total:
            yield self.state()
            return
        if self._saved.status != "training":
            self._write_status(status="training", diverged_at=None)
            yield self.state()
        try:
            yield from self._train(until)
        except DivergedError as error:
            self._diverge(error.step)
            yield self.state()

    def adjust(self, values: Mapping[str, Any]) -> Notice | None:
        """Change live settings from this step on."""
        current = self.config.at(self.step)
        values = current.differences(current.with_values(values))
        if not values:
            return None
        for key in values:
            if SETTINGS[key].when != "live":
                raise UserError(f"{key} cannot change during a run. Start a new run with it.")
        if values.get("train.steps", self.step) < self.step:
            raise UserError(f"train.steps must be at least {self.step:,}: that many are done.")
        changed = self.config.changed(self.step, values)
        objective = self.objective
        length = math.ceil(objective.tokens_per_example)
        require_fit(changed.at(self.step), objective.runtime, len(objective.tokenizer), length)
        self.config = changed
        self._follow_config()
        self._bursts = Bursts()
        if self._saved.status == "training":
            self.pause()
        else:
            over = self._saved.status == "finished" and self.step >= self._total
            self._save("finished" if over else "stopped", self._saved.metrics)
        self.run.write_config(self.config)
        listed = ", ".join(f"{key} = {value}" for key, value in values.items())
        return Notice(f"From step {self.step:,}: {listed}.")

    def pause(self) -> None:
        """Save now. The splits are scored too if that is quick, since someone is waiting."""
        if not self._sound or self._saved.status != "training":
            return
        try:
            self._require_sound()
            metrics = finish(self.objective.final_metrics(), STOP_SCORING_SECONDS) or {}
            self._require_finite(metrics)
            self._save("stopped", metrics)
        except DivergedError as error:
            self._diverge(error.step)

    def close(self) -> None:
        try:
            self.pause()
        finally:
            self._lock.release()

    def _train(self, until: float) -> Job[None]:
        while True:
            scored = self._entry is not None and self._entry["step"] == self.step
            if not scored and next_validation(self._current, self.step) == self.step:
                yield from self._validate()
            if self.step >= self._total:
                break
            if self.step >= until:
                return
            yield self._advance(int(min(until, self._next_stop())))
            if time.monotonic() - self._saved_at >= self.config.train.checkpoint_seconds:
                self._checkpoint()
        if time.monotonic() - self._saved_at > 5:  # scoring a large split takes a while too
            self._checkpoint()
        metrics = yield from self.objective.final_metrics()
        self._require_finite(metrics)
        self._save("finished", metrics)
        yield self.state()

    def _follow_config(self) -> None:
        self._current = self.config.at(self.step)
        self._total = self._current.total_steps
        self.trainer.settings = self._current.train

    def _next_stop(self) -> int:
        changes = (change.step for change in self.config.changes if change.step > self.step)
        return min(next_validation(self._current, self.step + 1), *changes, self._total)

    def _advance(self, stop: int) -> Progress:
        first, train = self.step, self._current.train
        rates = [learning_rate(train, step) for step in range(first, min(stop, first + self._bursts.size))]
        self._sound = False  # an error part-way leaves weights that belong to no step
        with self._bursts.timing(len(rates)):
            losses = self.trainer.lead(rates)
        self._seconds += self._bursts.last_seconds
        bad = np.flatnonzero(~(losses[:, 0] < self._ceiling))
        good = bad[0] if len(bad) else len(rates)
        self._log.add_steps(rates[: good + 1], losses[: good + 1])
        if len(bad):
            raise DivergedError(first + int(good) + 1)
        self._sound = True
        if any(change.step == self.step for change in self.config.changes):
            self._follow_config()
        val_loss = self._entry["metrics"]["val_loss"] if self._entry else None
        speed = self._bursts.steps_per_second
        return Progress(
            self.run.path, self.step, self._total, float(losses[:, 0].mean()), rates[-1], speed, val_loss
        )

    def _validate(self) -> Job[None]:
        scores = yield from self.objective.score("val", sample_tokens(self.objective))
        self._require_finite(scores)
        samples = []
        if self.objective.series == ("loss",):
            running = self.objective.tokenizer.boundary is None
            settings = SamplingSettings(n=1 if running else 6, max_tokens=60 if running else 24, seed=0)
            for event in generate(self.speaker(), settings):
                samples = [sample.text for sample in getattr(event, "samples", ())]
                yield Working("sampling")
        if scores["loss"] < self._best_loss:
            self._save_file("best", self._status("stopped", {}), scores["loss"])
            self._best_loss = scores["loss"]
        metrics = {f"val_{name}": value for name, value in scores.items()}
        self._entry = {"step": self.step, "metrics": metrics, "samples": samples}
        self._log.add_entry(self._entry)

    @property
    def _ceiling(self) -> float:
        return DIVERGED * max(1.0, self.objective.guessing_loss())

    def _require_finite(self, metrics: Mapping[str, float]) -> None:
        if not all(value < self._ceiling for name, value in metrics.items() if name.endswith("loss")):
            raise DivergedError(self.step)

    def _require_sound(self) -> None:
        """The last step may have ruined the weights without any loss showing it yet."""
        finite = all(bool(weight.sum().isfinite()) for weight in self.objective.parameters())
        self._require_finite({"loss": self.trainer.next_loss() if finite else math.inf})

    def _checkpoint(self) -> None:
        self._require_sound()
        self._save("training")

    def _diverge(self, step: int) -> None:
        self._sound = False
        self._write_status(status="diverged", diverged_at=step)

    def _status(self, state: str, metrics: dict[str, float]) -> RunStatus:
        now = {"status": state, "step": self.step, "total_steps": self._total, "metrics": metrics}
        cost = {"train_seconds": round(self._seconds, 3), "device": self.objective.runtime.device}
        return self._saved.model_copy(update=now | cost | {"diverged_at": None})

    def _save(self, state: str, metrics: dict[str, float] | None = None) -> None:
        status = self._status(state, metrics or {})
        self._log.flush()
        self._save_file("latest", status)
        self._saved, self._saved_at = status, time.monotonic()
        self._write_status()

    def _save_file(self, which: Which, status: RunStatus, sample_loss: float | None = None) -> None:
        objective = self.objective
        header = Header(
            status=status,
            config=self.config,
            tokenizer=objective.tokenizer.state(),
            data_digest=objective.digest,
            runtime=astuple(objective.runtime),
            sample_loss=sample_loss,
            extras=objective.extras(),
        )
        path = self.run.checkpoint_file(which)
        save_checkpoint(Checkpoint(path, header, objective.state_dict(), self.trainer.optimizer.state))

    def _write_status(self, **changes: Any) -> None:
        self._saved = self._saved.model_copy(update=changes)
        self.run.write_status(self._saved)


def finish(job: Job[Result], seconds: float = math.inf) -> Result | None:
    """A job's result, with its events ignored. None if it takes longer than `seconds`."""
    deadline = time.monotonic() + seconds
    try:
        while time.monotonic() < deadline:
            next(job)
    except StopIteration as end:
        result: Result = end.value
        return result
    return None
