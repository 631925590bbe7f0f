"""Everything that training writes into its run folder. Each write first checks whose folder that is."""

import math
import time
from contextlib import suppress
from dataclasses import astuple
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.config import Config
from engine.config.migration import FORMAT_VERSION
from engine.errors import UserError
from engine.runs.checkpoint import Checkpoint, Header, read_header, save_checkpoint
from engine.runs.claim import Claim
from engine.runs.folder import Which
from engine.runs.log import RunLog
from engine.runs.status import RunStatus
from engine.training.loop import Trainer


class Saver:
    def __init__(self, claim: Claim, trainer: Trainer, saved: RunStatus | None) -> None:
        objective = trainer.objective
        self._claim, self._run, self._trainer = claim, claim.run, trainer
        self._log = RunLog(claim.run, len(objective.series))
        self.status = saved or RunStatus(parameters=objective.parameter_count(), series=objective.series)
        if saved is None or saved.format < FORMAT_VERSION:
            known: dict[str, Any] = {"baselines": objective.baselines(), "yardstick": objective.yardstick()}
            known["tokens_per_example"] = objective.plan.lengths.mean
            self.status = self.status.model_copy(update=known | {"format": FORMAT_VERSION})
        self.train_seconds = self.status.train_seconds
        self._saved_at = time.monotonic()
        self._best_loss = math.inf
        claim.follow()
        with suppress(UserError):  # a missing or damaged best is simply replaced
            best = read_header(self._run.checkpoint_file("best")).sample_loss
            self._best_loss = math.inf if best is None else best

    @property
    def unsaved_seconds(self) -> float:
        return time.monotonic() - self._saved_at

    def rewind_logs(self) -> list[dict[str, Any]]:
        return self._claim.write(lambda: self._log.rewind(self._trainer.step))

    def log_steps(self, lrs: list[float], losses: NDArray[np.float32]) -> None:
        self._claim.write(lambda: self._log.add_steps(lrs, losses))

    def log_scores(self, entry: dict[str, Any]) -> None:
        self._claim.write(lambda: self._log.add_entry(entry))

    def log_progress(self, updates: dict[str, float]) -> None:
        self._claim.write(
            lambda: self._log.add_progress(self._trainer.step, round(self.train_seconds, 4), updates)
        )

    def write_config(self, config: Config) -> None:
        self._claim.write(lambda: self._run.write_config(config))

    def save(self, config: Config, state: str, metrics: dict[str, float] | None = None) -> None:
        self.status = self._write("latest", config, {"status": state, "metrics": metrics or {}})
        self._saved_at = time.monotonic()
        self.announce()

    def save_if_best(self, config: Config, loss: float) -> None:
        if loss < self._best_loss:
            self._write("best", config, {"status": "stopped", "metrics": {}}, loss)
            self._best_loss = loss

    def save_elsewhere(self, config: Config) -> None:
        """When the folder is gone. The logs went with it, and become gaps."""
        self._claim.replace_lost_folder()
        self.write_config(config)
        self.rewind_logs()
        self.save(config, "stopped")

    def announce(self, **changes: Any) -> None:
        """Says what became of the run since its latest checkpoint."""
        self.status = self.status.model_copy(update=changes)
        self._claim.write(lambda: self._run.write_status(self.status))

    def _write(
        self, which: Which, config: Config, outcome: dict[str, Any], sample_loss: float | None = None
    ) -> RunStatus:
        objective, step = self._trainer.objective, self._trainer.step
        progress = {"step": step, "total_steps": config.at(step).total_steps, "diverged_at": None}
        cost = {"train_seconds": round(self.train_seconds, 3), "device": objective.runtime.device}
        size = {"parameters": objective.parameter_count()}  # a table of counts grows as it learns
        header = Header(
            status=self.status.model_copy(update=outcome | progress | cost | size),
            config=config,
            tokenizer=objective.tokenizer.state(),
            data_digest=objective.plan.digest,
            manifest=objective.plan.manifest,
            runtime=astuple(objective.runtime),
            sample_loss=sample_loss,
            extras=objective.extras(),
            base=objective.plan.base,
        )
        left_out = objective.left_out()
        weights = {name: each for name, each in objective.state_dict().items() if name not in left_out}
        tensors = weights, self._trainer.optimizer.state
        self._claim.write(self._log.flush)
        self._claim.write(
            lambda: save_checkpoint(Checkpoint(self._run.checkpoint_file(which), header, *tensors))
        )
        return header.status
