"""Decides when a run is validated and on how many tokens, detects divergence, and measures updates."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from engine.config import Config
from engine.tasks.base import Task
from engine.text import significant
from engine.training.loop import Trainer
from engine.training.optimizers import Optimizer

VALIDATIONS_PER_RUN = 20
MEASURES_PER_RUN, FIRST_MEASURED = 50, 4  # A measured step has its time and update ratios logged.
# These steps are validated too, because the loss changes fastest early, and small data overfits early.
EARLY_STEPS = [10, 20, 30, *(multiple * 10**n for n in range(2, 12) for multiple in (1, 3))]
TIMES_GUESSING, TIMES_FIRST_LOSS = 100, 10  # The loss ceiling, in multiples of a guess's or the first loss.
SAMPLED_ENTRIES = 4096  # To keep it cheap, an update ratio uses about this many entries of a matrix.


def interval(config: Config) -> int:
    return config.train.eval_every or max(1, config.total_steps // VALIDATIONS_PER_RUN)


def next_validation(config: Config, step: int) -> int:
    """Return the first step, from `step` on, after which the run is validated."""
    every = interval(config)
    early = (at for at in EARLY_STEPS if step <= at < 0.7 * every and not config.train.eval_every)
    return max(step, min(math.ceil(step / every) * every, *early, config.total_steps))


def next_measured_step(config: Config, step: int) -> int:
    """Return the first step, from `step` on, whose time and update ratios are logged."""
    every = max(1, config.total_steps // MEASURES_PER_RUN)
    power_of_two = 2 ** (step - 1).bit_length()  # These give even a long run some early measurements.
    return min(math.ceil(step / every) * every, max(FIRST_MEASURED, power_of_two))


def is_due(config: Config, current: Config, step: int) -> bool:
    """Return whether to validate at `step`. If the settings changed there, the old schedule counts too."""
    changed = any(change.step == step for change in config.changes)
    schedules = (config.at(step - 1), current) if changed else (current,)
    return any(next_validation(each, step) == step for each in schedules)


def validation_tokens(task: Task) -> int:
    """Return how many tokens to validate on: enough for low noise, yet a few percent of the training time."""
    config = task.config
    trained = interval(config) * config.train.batch_size * task.plan.lengths.mean
    cheap = 1e9 / max(1, task.parameter_count())
    return int(min(100_000, max(4096, cheap, trained / 10)))


class DivergedError(Exception):
    def __init__(self, step: int) -> None:
        self.step = step


class DivergenceCheck:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.ceiling = math.inf  # A loss above this counts as divergence.

    def calibrate(self, first_loss: float) -> None:
        """Set the loss ceiling relative to the first loss, which is high in wide models with classic init."""
        guessing = max(1.0, self._trainer.task.guessing_loss())
        self.ceiling = max(TIMES_GUESSING * guessing, TIMES_FIRST_LOSS * first_loss)

    def check_scores(self, metrics: Mapping[str, float]) -> None:
        """Raise DivergedError for a bad score, or for overflowing weights, which norm layers can hide."""
        task = self._trainer.task
        losses = [value for name, value in metrics.items() if name.endswith("loss")]
        norms = (weight.detach().float().norm() for weight in task.parameters())
        headline = [value for name, value in metrics.items() if name.endswith(task.headline.metric)]
        is_sound = all(loss < self.ceiling for loss in losses) and all(map(math.isfinite, headline))
        if not (is_sound and all(norm.isfinite() for norm in norms)):
            raise DivergedError(self._trainer.step)

    def check_last_step(self) -> None:
        """Check the current weights, which the last update may have ruined before any loss shows it."""
        trainer = self._trainer
        self.check_scores({"loss": trainer.forward_backward.loss_before(trainer.step, trainer.settings)})


def layer_name(parameter: str) -> str:
    return parameter.removeprefix("model.").removeprefix("net.").removesuffix(".weight")


def sample_weights(optimizer: Optimizer) -> dict[str, Tensor]:
    return {layer_name(name): _strided_sample(weight.detach()) for name, weight in optimizer.matrices.items()}


def update_ratios(before: dict[str, Tensor], after: dict[str, Tensor]) -> dict[str, float]:
    """Return each matrix's update-to-weight ratio. A matrix of zeros is left out."""
    if not before:
        return {}
    ratios = torch.stack([(after[name] - old).norm() / old.norm() for name, old in before.items()]).tolist()
    return {name: significant(r, 3) for name, r in zip(before, ratios, strict=True) if math.isfinite(r)}


def _strided_sample(weight: Tensor) -> Tensor:
    stride = max(1, weight.numel() // SAMPLED_ENTRIES)
    while math.gcd(stride, weight.shape[-1]) > 1:  # A common factor would sample only a few columns.
        stride += 1
    return weight.flatten()[::stride].to(torch.float32, copy=True)
