"""Writes a training run's checkpoints, logs and status. Every write goes through the run's lock."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.config import Config
from engine.config.migration import FORMAT_VERSION
from engine.errors import UserError
from engine.memory import free_memory
from engine.runs.checkpoint import Checkpoint, Header, read_header, save_checkpoint
from engine.runs.folder import Which
from engine.runs.lock import RunLock
from engine.runs.log import RunLog
from engine.runs.status import RunStatus
from engine.training.loop import Trainer

USUAL_SECONDS, LONGEST_SECONDS = 20.0, 600.0  # These bound the time between saves.
# The wait before the next save is this multiple of the last save's duration. BEST_ is for a new best.
WAIT_FACTOR, BEST_WAIT_FACTOR = 50, 100


class Saver:
    def __init__(self, run_lock: RunLock, trainer: Trainer, saved: RunStatus | None) -> None:
        task = trainer.task
        self._run_lock, self._run, self._trainer = run_lock, run_lock.run, trainer
        self._log = RunLog(run_lock.run, len(task.series))
        # `headline` is the task's main metric, and `series` names the numbers that are logged at each step.
        self.status = saved or RunStatus(
            parameters=task.parameter_count(), headline=task.headline, series=task.series
        )
        if saved is None or saved.format < FORMAT_VERSION:
            about_task: dict[str, Any] = {"baselines": task.baselines(), "yardstick": task.comparison_key()}
            about_task["tokens_per_example"] = task.plan.lengths.mean
            self.status = self.status.model_copy(update=about_task | {"format": FORMAT_VERSION})
        self.train_seconds = self.status.train_seconds
        self._saved_at = self._written_at = time.monotonic()
        self._writing_seconds = 0.0  # How long the last save took.
        self._best_loss = math.inf
        self._held_best: Checkpoint | None = None  # A new best is written late, as most are soon beaten.
        run_lock.follow()  # If the run's folder has been moved or renamed, this finds its new path.
        with suppress(UserError):  # A missing or damaged best checkpoint is simply replaced.
            # `sample_loss` is the checkpoint's validation score, negated if a higher score is better.
            best = read_header(self._run.checkpoint_file("best")).sample_loss
            self._best_loss = math.inf if best is None else best

    def is_due(self, seconds: float | None) -> bool:
        """Return whether it is time to save. Unless `seconds` is set, a large model is saved less often."""
        if seconds is None:
            seconds = min(max(USUAL_SECONDS, WAIT_FACTOR * self._writing_seconds), LONGEST_SECONDS)
        return time.monotonic() - self._saved_at >= seconds

    def rewind_logs(self) -> list[dict[str, Any]]:
        return self._run_lock.write(lambda: self._log.rewind(self._trainer.step))

    def log_steps(self, lrs: list[float], losses: NDArray[np.float32]) -> None:
        self._run_lock.write(lambda: self._log.add_steps(lrs, losses))

    def log_scores(self, entry: dict[str, Any]) -> None:
        self._run_lock.write(lambda: self._log.add_entry(entry))

    def log_progress(self, updates: dict[str, float]) -> None:
        self._run_lock.write(
            lambda: self._log.add_progress(self._trainer.step, round(self.train_seconds, 4), updates)
        )

    def write_config(self, config: Config) -> None:
        self._run_lock.write(lambda: self._run.write_config(config))

    def save(self, config: Config, state: str, metrics: dict[str, float] | None = None) -> None:
        latest = self._checkpoint("latest", config, {"status": state, "metrics": metrics or {}})
        with self._timing_the_write():
            self.write_best()  # Write this first, so that a kill cannot lose an earlier best score.
            self._write("latest", latest)
            self.status, self._saved_at = latest.header.status, time.monotonic()
            self.write_status()

    def is_new_best(self, score: float) -> bool:
        return self.status.headline.as_loss(score) < self._best_loss

    def keep_if_best(self, config: Config, score: float) -> None:
        """Keep a new best checkpoint in memory to write later, or write it now if memory is short."""
        if not self.is_new_best(score):
            return
        self._best_loss = self.status.headline.as_loss(score)
        best = self._checkpoint("best", config, {"status": "stopped", "metrics": {}}, self._best_loss)
        self._held_best = best
        groups = best.weights, best.optimizer
        if 2 * sum(tensor.nbytes for group in groups for tensor in group.values()) > free_memory():
            try:
                self.write_best()
            finally:  # These tensors are not copies, so the next step will change them.
                self._held_best = None
            return
        weights, state = ({name: t.to("cpu", copy=True) for name, t in group.items()} for group in groups)
        self._held_best = replace(best, weights=weights, optimizer=state)

    def write_best_if_due(self) -> None:
        waited = time.monotonic() - self._written_at
        if self._held_best and waited >= BEST_WAIT_FACTOR * self._writing_seconds:
            with self._timing_the_write():
                self.write_best()

    def write_best(self) -> None:
        if self._held_best:
            self._write("best", self._held_best)
            self._held_best = None

    def save_elsewhere(self, config: Config) -> None:
        """Save to a new folder after the run's own has been deleted. The lost steps are gaps in its logs."""
        self._run_lock.replace_lost_folder()
        self.write_config(config)
        self.rewind_logs()
        self.save(config, "stopped")

    def write_status(self, **changes: Any) -> None:
        """Apply `changes` to the status, and write status.json without saving a checkpoint."""
        self.status = self.status.model_copy(update=changes)
        self._run_lock.write(lambda: self._run.write_status(self.status))

    def _checkpoint(
        self, which: Which, config: Config, outcome: dict[str, Any], sample_loss: float | None = None
    ) -> Checkpoint:
        task, step = self._trainer.task, self._trainer.step
        progress = {"step": step, "total_steps": config.at(step).total_steps, "diverged_at": None}
        cost = {"train_seconds": round(self.train_seconds, 3), "device": task.runtime.device}
        size = {"parameters": task.parameter_count()}  # A table of counts grows as it learns.
        header = Header(
            status=self.status.model_copy(update=outcome | progress | cost | size),
            config=config,
            tokenizer=task.tokenizer.state(),
            data_digest=task.plan.digest,
            manifest=task.plan.manifest,
            runtime=astuple(task.runtime),
            sample_loss=sample_loss,
            extras=task.extras(),
            base=task.plan.base,
        )
        left_out = task.left_out()
        weights = {name: each for name, each in task.state_dict().items() if name not in left_out}
        return Checkpoint(self._run.checkpoint_file(which), header, weights, self._trainer.optimizer.state)

    def _write(self, which: Which, checkpoint: Checkpoint) -> None:
        lock = self._run_lock
        lock.write(self._log.flush)
        lock.write(lambda: save_checkpoint(replace(checkpoint, path=lock.run.checkpoint_file(which))))

    @contextmanager
    def _timing_the_write(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self._written_at = time.monotonic()
        self._writing_seconds = self._written_at - started
