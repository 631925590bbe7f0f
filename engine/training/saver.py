"""Writing a trainer's state into its run folder: the two checkpoints, and status.json."""

import math
import time
from contextlib import suppress
from dataclasses import astuple
from typing import Any

from engine.config import Config
from engine.errors import UserError
from engine.runs.checkpoint import Checkpoint, Header, read_header, save_checkpoint
from engine.runs.folder import RunFolder, Which
from engine.runs.log import RunLog
from engine.runs.status import RunStatus
from engine.training.trainer import Trainer


class Saver:
    def __init__(self, run: RunFolder, trainer: Trainer, saved: RunStatus | None) -> None:
        objective = trainer.objective
        self._run, self._trainer = run, trainer
        self.log = RunLog(run, len(objective.series))
        self.status = saved or RunStatus(
            parameters=objective.parameter_count(),
            series=objective.series,
            baselines=objective.baselines(),
            yardstick=objective.yardstick(),
        )
        self.train_seconds = self.status.train_seconds
        self._saved_at = time.monotonic()
        self._best_loss = math.inf
        with suppress(UserError):  # a missing or damaged best is simply replaced
            best = read_header(run.checkpoint_file("best")).sample_loss
            self._best_loss = math.inf if best is None else best

    @property
    def unsaved_seconds(self) -> float:
        return time.monotonic() - self._saved_at

    def save(self, config: Config, state: str, metrics: dict[str, float] | None = None) -> None:
        self.status = self._write("latest", config, {"status": state, "metrics": metrics or {}})
        self._saved_at = time.monotonic()
        self.announce()

    def save_if_best(self, config: Config, loss: float) -> None:
        if loss < self._best_loss:
            self._write("best", config, {"status": "stopped", "metrics": {}}, loss)
            self._best_loss = loss

    def announce(self, **changes: Any) -> None:
        """Says what became of the run since its latest checkpoint."""
        self.status = self.status.model_copy(update=changes)
        self._run.write_status(self.status)

    def _write(
        self, which: Which, config: Config, outcome: dict[str, Any], sample_loss: float | None = None
    ) -> RunStatus:
        objective, step = self._trainer.objective, self._trainer.step
        progress = {"step": step, "total_steps": config.at(step).total_steps, "diverged_at": None}
        cost = {"train_seconds": round(self.train_seconds, 3), "device": objective.runtime.device}
        header = Header(
            status=self.status.model_copy(update=outcome | progress | cost),
            config=config,
            tokenizer=objective.tokenizer.state(),
            data_digest=objective.digest,
            runtime=astuple(objective.runtime),
            sample_loss=sample_loss,
            extras=objective.extras(),
        )
        self.log.flush()
        path = self._run.checkpoint_file(which)
        save_checkpoint(Checkpoint(path, header, objective.state_dict(), self._trainer.optimizer.state))
        return header.status
