"""Telling when training has blown up."""

import math
from collections.abc import Mapping

from engine.training.loop import Trainer

TIMES_GUESSING, TIMES_FIRST_LOSS = 100, 10


class DivergedError(Exception):
    def __init__(self, step: int) -> None:
        self.step = step


class Guard:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.ceiling = math.inf  # for any loss

    def calibrate(self, first_loss: float) -> None:
        """A wide model with the classic initialisation starts far above guessing, and is not broken."""
        guessing = max(1.0, self._trainer.objective.guessing_loss())
        self.ceiling = max(TIMES_GUESSING * guessing, TIMES_FIRST_LOSS * first_loss)

    def check_scores(self, metrics: Mapping[str, float]) -> None:
        """Norm layers can turn overflowing weights into an innocent loss, so the weights are checked too."""
        losses = [value for name, value in metrics.items() if name.endswith("loss")]
        norms = (weight.detach().float().norm() for weight in self._trainer.objective.parameters())
        if not (all(loss < self.ceiling for loss in losses) and all(norm.isfinite() for norm in norms)):
            raise DivergedError(self._trainer.step)

    def check_last_step(self) -> None:
        """It may have ruined the weights without any loss showing it yet."""
        trainer = self._trainer
        self.check_scores({"loss": trainer.passes.loss_before(trainer.step, trainer.settings)})
