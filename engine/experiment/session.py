"""Trains one run. `Trainer` takes the steps, and this file adds logging, validation and checkpoints."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from engine.config import Config, TrainSettings
from engine.config.train import learning_rate, lr_share
from engine.events import Notice, Progress, RunMoved, Unsaved
from engine.experiment.monitoring import (
    DivergedError,
    DivergenceCheck,
    is_due,
    next_measured_step,
    next_validation,
    sample_weights,
    update_ratios,
    validation_tokens,
)
from engine.experiment.saver import Saver
from engine.job import Job, finish, within
from engine.runs.checkpoint import read_checkpoint, read_header
from engine.runs.continuing import with_live_change
from engine.runs.folder import StopRequestedError
from engine.runs.lock import RunLock, RunLostError
from engine.runs.status import RunStatus
from engine.runtime.plan import require_memory_to_change
from engine.training.loop import Trainer

# These limit the time spent on scoring a run that was stopped or has diverged.
STOP_SCORING_SECONDS, DIVERGED_SCORING_SECONDS = 0.4, 10.0


class Session:
    """Trains a run, and holds its lock until closed. Its jobs can be cancelled at any yield and restarted."""

    def __init__(self, run_lock: RunLock, trainer: Trainer, saved: RunStatus | None) -> None:
        self.run = run_lock.run
        self.trainer = trainer
        self.task = trainer.task
        self.usable = True  # This turns False once the weights in memory must not be saved.
        self._run_lock = run_lock
        self._reported_path = run_lock.run.path
        self._divergence = DivergenceCheck(trainer)
        self._saver = Saver(run_lock, trainer, saved)
        entries = self._saver.rewind_logs()
        self._last_validation = entries[-1] if entries else None
        if self.step or entries:
            self._divergence.calibrate(entries[0]["metrics"].get("val_loss", 0.0) if entries else 0.0)
        self._require_trainable(trainer.current)
        self._saver.write_config(self.config)
        if saved is None:
            self._saver.save(self.config, "stopped")
        else:
            self._saver.write_status()

    @property
    def step(self) -> int:
        return self.trainer.step

    @property
    def config(self) -> Config:
        return self.trainer.config

    @property
    def status(self) -> RunStatus:
        """The status as of the latest checkpoint."""
        return self._saver.status

    @property
    def latest_scores(self) -> dict[str, float]:
        """The most recent metrics on the validation sample."""
        return dict(self._last_validation["metrics"]) if self._last_validation else {}

    @property
    def train_seconds(self) -> float:
        return self._saver.train_seconds

    def train(self, until: float = math.inf) -> Job[None]:
        """Train to the end of the run, then score and save it. With `until`, return at that step instead."""
        yield from self.locate()
        if self._finished:
            return
        if not self._training:
            self._saver.write_status(status="training", diverged_at=None)
        yield Unsaved(True)
        try:
            yield from self._train(until)
        except DivergedError as error:
            yield from self._diverge(error.step, DIVERGED_SCORING_SECONDS)
        yield Unsaved(self._training)

    def locate(self) -> Job[None]:
        """Yield RunMoved if the run's folder has been moved."""
        self._run_lock.follow()
        if self.run.path != self._reported_path:
            moved_from, self._reported_path = self._reported_path, self.run.path
            yield RunMoved(self.run.path, moved_from)

    def adjust(self, values: Mapping[str, Any]) -> Notice | None:
        """Change settings such as the learning rate, starting at the current step."""
        values = self.trainer.current.differences(self.trainer.current.with_values(values))
        if not values:
            return None
        changed = with_live_change(self.config, self.step, values)
        before = self.trainer.current.train  # `current` is the config that applies at this step.
        self._require_trainable(changed.at(self.step))
        self.trainer.set_config(changed)
        if self._training:
            self.pause()
        else:
            state = "finished" if self._finished else "stopped"
            self._saver.save(self.config, state, self.status.metrics)
        if self.usable:
            self._saver.write_config(self.config)
        listed = ", ".join(f"{key} = {value}" for key, value in values.items())
        return Notice(f"From step {self.step:,}: {listed}.{self._rate_note(before)}")

    def _rate_note(self, before: TrainSettings) -> str:
        """Warn if making the run longer has stretched its schedule, and so raised the learning rate."""
        now = self.trainer.current.train
        if now.steps <= before.steps or lr_share(now, self.step) < 2 * lr_share(before, self.step):
            return ""
        return (
            f" The schedule takes the rate back up to {learning_rate(now, self.step):.2g}, so the loss may"
            " rise before it falls. The best checkpoint is kept."
        )

    def pause(self) -> None:
        """Save now. The splits are scored too if that is quick, since the user is waiting."""
        if not self.usable or not self._training:
            return
        try:
            self._divergence.check_last_step()
            metrics = finish(within(STOP_SCORING_SECONDS, self.task.final_metrics())) or {}
            self._divergence.check_scores(metrics)
            self._saver.save(self.config, "stopped", metrics)
        except DivergedError as error:
            finish(self._diverge(error.step, STOP_SCORING_SECONDS))

    def close(self) -> None:
        try:
            self.pause()
        except RunLostError as error:
            if self.step > self.status.step:
                self._saver.save_elsewhere(self.config)
                raise RunLostError(f"{error} Step {self.step:,} is saved in {self.run.path}") from None
        finally:
            self._run_lock.release()

    @property
    def _total(self) -> int:
        return self.trainer.current.total_steps

    @property
    def _training(self) -> bool:
        return self.status.status == "training"

    @property
    def _finished(self) -> bool:
        return self.status.status == "finished" and self.step >= self._total

    def _require_trainable(self, config: Config) -> None:
        self.trainer.forward_backward.require_whole_batches(config.train)
        require_memory_to_change(self.task.plan, self.task, self.config.train, config.train)

    def _train(self, until: float) -> Job[None]:
        while True:
            if self._needs_validation():
                yield from self._validate()
            if self.step >= self._total:
                break
            if self.step >= until:
                self._saver.write_best()
                return
            if self.run.stop_file.exists():
                self.pause()
                raise StopRequestedError(f"{self.run.path} was stopped on request, at step {self.step:,}.")
            progress = self._advance(until)
            yield from self.locate()
            yield progress
            self._save_if_due()
        metrics = yield from self.task.final_metrics()
        self._divergence.check_scores(metrics)
        self._saver.save(self.config, "finished", metrics)

    @property
    def _is_scored(self) -> bool:
        return self._last_validation is not None and self._last_validation["step"] == self.step

    def _needs_validation(self) -> bool:
        if self._is_scored:  # The process may have died between logging this score and saving `best`.
            return self._saver.is_new_best(self.latest_scores[self.task.headline.key])
        return is_due(self.config, self.trainer.current, self.step)

    def _advance(self, until: float) -> Progress:
        """Take some steps and log them. Raise DivergedError if a loss passes the ceiling."""
        trainer, first = self.trainer, self.step
        stop = int(min(until, next_validation(trainer.current, first + 1), self._total))
        measured = next_measured_step(trainer.current, first + 1)
        before = sample_weights(trainer.optimizer) if measured == first + 1 else None
        # A measured step is taken alone, so that the weights can be compared before and after it.
        stop = min(stop, measured if before is not None else measured - 1)
        self.usable = False  # An error during a step would leave the weights half updated.
        timer = trainer.timer
        lrs, losses = trainer.take_some_steps(partial(learning_rate, trainer.settings), stop)
        self._saver.train_seconds += timer.last_seconds
        bad = np.flatnonzero(~(losses[:, 0] < self._divergence.ceiling))
        good = bad[0] if len(bad) else len(lrs)
        self.usable = not len(bad)
        try:
            self._saver.log_steps(lrs[: good + 1], losses[: good + 1])
        except OSError:
            self.usable = False  # A checkpoint must not be ahead of its log.
            raise
        if len(bad):
            raise DivergedError(first + int(good) + 1)
        if before is not None:
            self._saver.log_progress(update_ratios(before, sample_weights(trainer.optimizer)))
        headline, speed = self.task.headline, timer.steps_per_second
        score = self.latest_scores.get(headline.key)
        loss = float(losses[:, 0].mean())
        return Progress(self.run.path, self.step, self._total, loss, lrs[-1], speed, score, headline.metric)

    def _validate(self) -> Job[None]:
        yield from self.task.calibrate()
        scores = yield from self.task.score("val", validation_tokens(self.task))
        self._divergence.check_scores(scores)
        if self.step == 0:
            self._divergence.calibrate(scores.get("loss", 0.0))
        samples = list((yield from self.task.samples(self.step)))
        self._saver.keep_if_best(self.config, scores[self.task.headline.metric])
        metrics = {f"val_{name}": value for name, value in scores.items()}
        if self.trainer.settings.score_train:
            on_train = yield from self.task.score("train", validation_tokens(self.task))
            charted = ("loss", "accuracy", self.task.headline.metric)
            metrics |= {f"train_{name}": on_train[name] for name in charted if name in on_train}
        entry = {"step": self.step, "metrics": metrics, "samples": samples}
        if not self._is_scored:
            self._saver.log_scores(entry)
        self._last_validation = entry

    def _save_if_due(self) -> None:
        if self._saver.is_due(self.config.train.checkpoint_seconds):
            self._divergence.check_last_step()
            self._saver.save(self.config, "training")
        self._saver.write_best_if_due()

    def _diverge(self, step: int, scoring_seconds: float) -> Job[None]:
        """Mark the run as diverged, and report the scores of its last good checkpoint."""
        self.usable = False
        self._saver.write_best()
        self._run_lock.write(self.run.promote_newer_best)
        latest = self.run.checkpoint_file()
        self._saver.status = read_header(latest).status
        self._saver.write_status(status="diverged", diverged_at=step)
        if not self.status.metrics:
            read_checkpoint(latest).load_into(self.task, left_out=self.task.left_out())
            metrics = yield from within(scoring_seconds, self.task.final_metrics())
            if metrics and all(map(math.isfinite, metrics.values())):
                self._saver.write_status(metrics=metrics)
